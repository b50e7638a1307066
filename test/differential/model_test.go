package differential_test

import (
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
)

// model applies the pool's documented differences to a sequential run on plain database/sql:
//
//   - A raw SQL transaction left open on a sql.Conn is rolled back after Close.
//   - A raw SQL transaction is rolled back when the session key changes.
//   - After either rollback, the next raw COMMIT fails unsent, if only queries and writes come first.
//   - A transaction whose Commit failed does not reach the next borrower.
//   - A failed Commit, or a panic in a driver.Valuer, may close the connection.
//   - After a USE or a change of schema, a sql.Stmt whose statement is not cached may fail unsent.
type model struct {
	caller        *caller
	pooledResults []callResult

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
	isSameConn := (s.Scope == onConn || s.Scope == onUnclosedConn) && c.config.Wrapper.HidesCallerChange() &&
		observed.reusedDriverConn
	changesKey := c.config.Hooks.hasKey() && s.Tenant != m.sessionKey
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
	refusesCommit := m.refusesCommit
	if !strings.HasPrefix(query, "select") && !strings.HasPrefix(query, "insert") && query != pingSQL {
		m.refusesCommit = false
	}
	if isBeginSQL(query) {
		m.isTxOnConn = s == onConn
	}
	if isCommitSQL(query) && refusesCommit {
		return errCommitRefused
	}
	return nil
}

// findRefusedPrepare returns the pool's error for the next call, if it rightly refused to prepare that again.
func (m *model) findRefusedPrepare() error {
	earlier := m.caller.results
	hasChangedNames := slices.ContainsFunc(earlier, func(r callResult) bool {
		return strings.HasPrefix(r.call, "use ") || strings.HasPrefix(r.call, "alter session set current_schema")
	})
	if !hasChangedNames || len(earlier) >= len(m.pooledResults) {
		return nil
	}
	if err := m.pooledResults[len(earlier)].err; isRefusedPrepare(err) {
		return err
	}
	return nil
}

func isRefusedPrepare(err error) bool {
	return err != nil && strings.Contains(err.Error(), "call Prepare again")
}

func (m *model) closeSession() {
	m.refusesCommit = false
	if conn, err := m.caller.db.Conn(m.caller.mutableContext); err == nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // It returns that error.
	}
}

// canLoseConnContext lists the cases in which the pool cannot use the context given to sql.DB.Conn, and
// returns no error for that. The statement s may then run with no tenant, but never as another.
func (c *caller) canLoseConnContext(s statement) bool {
	if c.config.Hooks == driverResetHook {
		// The pool cannot tell that ResetSession reads the context, so the context of the first call decides.
		return c.canWaitInSQLDB()
	}
	isWaitHidden := c.config.Wrapper.ConnectsOnGoroutine && c.canWaitInSQLDB()
	// With calls on a goroutine the pool does not know that a sql.Conn has waited, or that its borrow failed.
	return s.OmitsTenant && (isWaitHidden || c.config.Wrapper.CallsOnGoroutine || c.config.Wrapper.HidesCallerChange())
}

// canResetWithOpenersContext reports whether the pool can mistake sql.DB's background opener for a caller.
// Under database/sql too, the driver then gets no caller's context before the first statement.
func (c *caller) canResetWithOpenersContext() bool {
	return c.config.Hooks == driverResetHook && c.config.Wrapper.ConnectsOnGoroutine && c.canWaitInSQLDB()
}
