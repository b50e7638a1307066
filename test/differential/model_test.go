package differential_test

import (
	"database/sql/driver"
	"errors"
	"slices"
)

// model applies the pool's documented differences to a sequential run on plain database/sql:
//
//   - A raw SQL transaction left open on a sql.Conn is rolled back after Close.
//   - A raw SQL transaction is rolled back when the session key changes.
//   - After either rollback, the next raw COMMIT fails unsent, unless a BEGIN or ROLLBACK comes first.
//   - A transaction whose Commit failed does not reach the next borrower.
//   - A failed Commit, or a panic in a driver.Valuer, may close the connection.
type model struct {
	caller *caller

	sessionKey    string
	isTxOnConn    bool // a sql.Conn ran the last raw BEGIN
	refusesCommit bool
}

// stepObservation holds the facts of the pool's run that decide between permitted outcomes.
type stepObservation struct {
	reusedDriverConn bool // sql.DB did not call Connect during the step
	closedSession    bool // a failed Commit or a panic closed the connection
}

var errCommitRefused = errors.New("COMMIT refused because its transaction was rolled back")

func (m *model) runStep(s step, observed stepObservation) {
	c := m.caller
	session, _ := c.server.GetSession(c.getLastConnID())
	// A wrapper that hides IsValid and ResetSession makes two consecutive sql.Conns look like one.
	isSameConn := (s.Scope == onConn || s.Scope == onUnclosedConn) && c.config.Wrapper.hidesBorrowerChange() && observed.reusedDriverConn
	changesKey := c.config.Hooks == sessionKeyHook && s.Tenant != m.sessionKey
	if session.InTx && m.isTxOnConn && !isSameConn || session.InTx && changesKey {
		c.server.AbortTx(c.getLastConnID())
		m.refusesCommit = true
	}
	m.sessionKey = s.Tenant

	c.runStep(s)

	if s.Scope == onUnclosedConn { // The next step gets another session.
		m.isTxOnConn, m.refusesCommit = false, false
	}
	if s.Scope == inFailingTx {
		c.server.AbortTx(c.getLastConnID())
	}
	if observed.closedSession {
		m.closeSession()
	}
}

// interceptStatement returns the error that the pool returns instead of sending query, if any.
func (m *model) interceptStatement(s scope, query string) error {
	switch {
	case isBeginSQL(query):
		m.isTxOnConn, m.refusesCommit = s == onConn, false
	case query == rollbackSQL:
		m.refusesCommit = false
	case query == commitSQL && m.refusesCommit:
		m.refusesCommit = false
		return errCommitRefused
	}
	return nil
}

func (m *model) closeSession() {
	m.refusesCommit = false
	if conn, err := m.caller.db.Conn(m.caller.mutableContext); err == nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // It returns that error.
	}
}

// tenantLoss is which calls on a sql.Conn may run with no tenant. No call may run as another tenant.
type tenantLoss int

const (
	inNoCall tenantLoss = iota
	inCallsThatOmitIt
	inAllCalls
)

// getTenantLoss lists the cases in which the pool cannot use the context given to
// sql.DB.Conn, and returns no error for that. It must be called before sql.DB.Conn.
func (c *caller) getTenantLoss(s step) tenantLoss {
	if c.wrapper == nil || !slices.ContainsFunc(s.Statements, func(s statement) bool { return s.OmitsTenant }) {
		return inNoCall
	}
	wrapper := c.config.Wrapper
	// The pool cannot distinguish this sql.Conn from the next, so each call uses its own context.
	isAmbiguous := wrapper.IsPresent && (wrapper.hidesBorrowerChange() || !c.wrapper.hasShownBorrowerChange.Load())
	switch {
	case (wrapper.ConnectsOnGoroutine || c.config.Nesting == hooksOnInner) && c.canWaitInSQLDB():
		// The pool with the hooks cannot detect that the caller waited, so the first call's context decides.
		return inAllCalls
	case c.config.Hooks == driverResetHook && (isAmbiguous || c.canWaitInSQLDB()):
		// The pool cannot tell that ResetSession reads the context, and does not repeat it on a stateful session.
		return inAllCalls
	case isAmbiguous:
		return inCallsThatOmitIt
	}
	return inNoCall
}
