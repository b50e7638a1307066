package differential_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pool/pool"
)

// unreachedTimeout exceeds the virtual duration of any run.
const unreachedTimeout = 1000 * time.Hour

// caller runs the steps of one program on a sql.DB.
type caller struct {
	*fixture
	db    *sql.DB
	pool  *pool.Connector // nil for plain database/sql
	model *model          // nil for the pool

	mutableContext *mutableContext
	stmtsByQuery   map[string]*sql.Stmt // from sql.DB.PrepareContext
	unclosedConn   *sql.Conn
	results        []callResult
}

// callResult is the outcome of one call that a program made.
type callResult struct {
	call string
	err  error
	// lacksTenant is set for a call on a sql.Conn whose context has no tenant.
	lacksTenant bool
	isOnConn    bool // on a sql.Conn or sql.Tx
}

func (f *fixture) newCaller(db *sql.DB) *caller {
	return &caller{
		fixture:        f,
		db:             db,
		mutableContext: &mutableContext{Context: context.Background()},
		stmtsByQuery:   map[string]*sql.Stmt{},
	}
}

// executor is a sql.DB, sql.Conn or sql.Tx.
type executor interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

// request is a step in progress.
type request struct {
	step
	ctx      context.Context
	executor executor
	// tenants lists the step's tenant, and those of its later calls. A call with no tenant may run as any.
	tenants *[]string
}

// recordResult reports whether err is nil.
func (c *caller) recordResult(call string, err error) bool {
	c.results = append(c.results, callResult{call: call, err: err})
	return err == nil
}

func (c *caller) newStepContext(s step) context.Context {
	switch {
	case s.Context == reusedContext:
		c.mutableContext.tenant.Store(s.Tenant)
		return c.mutableContext
	case s.Tenant == "":
		return context.Background()
	}
	return context.WithValue(context.Background(), tenantKey{}, s.Tenant)
}

func (c *caller) runStep(s step) {
	r := request{step: s, ctx: c.newStepContext(s), executor: c.db, tenants: &[]string{s.Tenant}}
	if s.Context == deadlineContext {
		var cancel context.CancelFunc
		r.ctx, cancel = context.WithTimeout(r.ctx, unreachedTimeout)
		defer cancel()
	}
	switch s.Scope {
	case onDB, thenPanic, thenOpenConn:
		c.runStatements(r)
		if s.Scope == thenOpenConn {
			c.openUnusedConn()
		}
	case onConn, onUnclosedConn:
		c.runOnConn(r)
	default:
		c.runInTx(r)
	}
}

func (c *caller) runOnConn(r request) {
	conn, err := c.db.Conn(r.ctx)
	if !c.recordResult("DB.Conn", err) {
		return
	}
	r.executor = conn
	c.runStatements(r)
	if r.Scope == onUnclosedConn {
		c.unclosedConn = conn
	} else {
		c.recordResult("Conn.Close", conn.Close())
	}
}

// openUnusedConn sets unclosedConn to a sql.Conn on which no call is made.
func (c *caller) openUnusedConn() {
	var err error
	c.unclosedConn, err = c.db.Conn(context.Background())
	c.recordResult("DB.Conn", err)
}

func (c *caller) closeUnclosedConn() {
	if c.unclosedConn != nil {
		c.recordResult("Conn.Close", c.unclosedConn.Close())
	}
}

func (c *caller) runInTx(r request) {
	tx, err := c.db.BeginTx(r.ctx, &sql.TxOptions{ReadOnly: r.Scope == inReadOnlyTx})
	if !c.recordResult("DB.BeginTx", err) {
		return
	}
	if c.model != nil {
		c.model.refusesCommit = false
	}
	r.executor = tx
	c.runStatements(r)
	if r.Scope == inRolledBackTx {
		c.recordResult("Tx.Rollback", tx.Rollback())
		return
	}
	c.failsNextCommit.Store(r.Scope == inFailingTx)
	c.recordResult("Tx.Commit", tx.Commit())
}

func (c *caller) runStatements(r request) {
	for _, s := range r.Statements {
		c.runEvent(r, s)
		c.runStatement(r, s)
	}
}

func (c *caller) runEvent(r request, s statement) {
	switch s.Before {
	case noEvent:
	case idle2Seconds:
		time.Sleep(2 * time.Second)
	case idle11Minutes:
		time.Sleep(11 * time.Minute)
	case idle31Minutes:
		time.Sleep(31 * time.Minute)
	case busy32Minutes:
		for range 4 {
			c.runStatement(r, statement{SQL: selectSQL})
			time.Sleep(8 * time.Minute)
		}
	case idleThenLateReply:
		time.Sleep(2 * time.Second)
		c.isNextReplyLate.Store(true)
	case lateReply:
		c.isNextReplyLate.Store(true)
	case refresh:
		if c.pool != nil {
			c.pool.Refresh()
		}
	case pingWithNoTenant:
		if r.executor == c.db {
			c.recordResult("DB.Ping", c.db.Ping())
		}
	case pingFirst:
		c.runStatement(r, statement{SQL: pingSQL})
	case insertBatch:
		s.SQL = insertSQL
		for range 20 {
			c.runStatement(r, s)
		}
	}
}

func (c *caller) runStatement(r request, s statement) {
	ctx, allowedTenants := r.ctx, []string{r.Tenant}
	switch {
	case s.OtherTenant != "":
		ctx, allowedTenants = context.WithValue(ctx, tenantKey{}, s.OtherTenant), []string{s.OtherTenant}
		*r.tenants = append(*r.tenants, s.OtherTenant)
	case r.executor != c.db && (s.OmitsTenant || r.Tenant == ""):
		ctx, allowedTenants = context.Background(), slices.Clone(*r.tenants)
	}
	if r.Scope == onConn && c.canLoseConnContext(s) || c.canResetWithOpenersContext() {
		allowedTenants = append(allowedTenants, "")
	}
	if r.Context == deadlineContext {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, unreachedTimeout)
		defer cancel()
	}
	query, boundQuery := s.SQL, s.SQL
	var args []any
	if strings.Contains(query, "?") {
		id := c.lastStatementID.Add(1)
		boundQuery, args = strings.Replace(query, "?", fmt.Sprint(id), 1), []any{id}
		c.allowTenants(boundQuery, allowedTenants)
	}
	if s.IsInlined {
		query, args = boundQuery, nil
	}
	var err error
	if c.model != nil && s.IsPrepared {
		err = c.model.findRefusedPrepare()
	}
	if c.model != nil && err == nil {
		err = c.model.interceptStatement(r.Scope, query)
	}
	if err == nil {
		err = c.execute(ctx, r.executor, s, query, args...)
	}
	c.results = append(
		c.results, callResult{boundQuery, err, r.Scope == onConn && getTenant(ctx) == "", r.executor != c.db},
	)
}

// execute runs query by the method that s selects.
func (c *caller) execute(ctx context.Context, e executor, s statement, query string, args ...any) error {
	if query == pingSQL {
		if pinger, ok := e.(interface{ PingContext(context.Context) error }); ok {
			return pinger.PingContext(ctx)
		}
		return nil
	}
	if !s.IsPrepared {
		if s.IsQuery {
			return closeRows(e.QueryContext(ctx, query, args...))
		}
		_, err := e.ExecContext(ctx, query, args...)
		return err
	}
	stmt, err := c.prepare(ctx, e, query)
	if err != nil {
		return err
	}
	if e != c.db {
		defer stmt.Close()
	}
	if s.IsQuery {
		return closeRows(stmt.QueryContext(ctx, args...))
	}
	_, err = stmt.ExecContext(ctx, args...)
	return err
}

// prepare reuses the statements of the sql.DB in later steps, and in transactions.
func (c *caller) prepare(ctx context.Context, e executor, query string) (*sql.Stmt, error) {
	stmt, isPrepared := c.stmtsByQuery[query]
	if tx, ok := e.(*sql.Tx); ok && isPrepared {
		return tx.StmtContext(ctx, stmt), nil
	}
	if e == c.db && isPrepared {
		return stmt, nil
	}
	stmt, err := e.PrepareContext(ctx, query)
	if e == c.db && err == nil {
		c.stmtsByQuery[query] = stmt
	}
	return stmt, err
}

func closeRows(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	rows.Next()
	if err := rows.Close(); err != nil {
		return err
	}
	return rows.Err()
}

type panickingValuer struct{}

func (panickingValuer) Value() (driver.Value, error) { panic(panickingValuer{}) }

// runPanickingValuer passes a panickingValuer to the sql.DB, by the method of the step's last statement.
func (c *caller) runPanickingValuer(s step) {
	method := s.Statements[len(s.Statements)-1]
	if c.config.Setters.MaxOpen > 0 {
		// After a panic in any other method, sql.DB itself leaks one of its MaxOpen slots.
		method = statement{}
	}
	var err error
	defer func() {
		value := recover()
		if value != (panickingValuer{}) && !isRefusedPrepare(err) {
			c.addViolation("recovered %v, expected the panic of the Valuer", value)
		}
	}()
	err = c.execute(c.newStepContext(s), c.db, method, insertSQL, panickingValuer{})
}
