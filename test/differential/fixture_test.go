package differential_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

const (
	// roundTripTime is not zero, so that the pool's background calls overlap the next statement.
	roundTripTime = time.Millisecond
	lateReplyTime = 1500 * time.Millisecond
)

// fixture is a stateful fake server, with the state that the callers of one run share.
type fixture struct {
	config      config
	server      *fake.Server
	callerCount int

	isNextReplyLate atomic.Bool
	failsNextCommit atomic.Bool
	lastStatementID atomic.Int64

	mu             sync.Mutex
	allowedTenants map[string][]string // by fake.Execution.SQL
	violations     []string
}

func newFixture(c config) *fixture {
	f := &fixture{
		config:         c,
		callerCount:    1,
		server:         fake.NewStateful(c.Interfaces),
		allowedTenants: map[string][]string{},
	}
	delayedOps := []fake.Op{fake.Ping, fake.Prepare, fake.CloseStmt, fake.Exec, fake.Query, fake.Begin, fake.Rollback}
	for _, op := range delayedOps {
		f.server.SetFault(op, f.delayReply)
	}
	f.server.SetFault(fake.Commit, f.handleCommit)
	f.server.SetFault(fake.Connect, func(fake.Call) error {
		time.Sleep(3 * roundTripTime)
		return nil
	})
	if c.Hooks == driverResetHook {
		f.server.SetFault(fake.Reset, f.setTenantInReset)
	}
	return f
}

// setTenantInReset follows pgx, whose ResetSession rejects a connection that is in a transaction.
func (f *fixture) setTenantInReset(call fake.Call) error {
	if session, _ := f.server.GetSession(call.Conn); session.InTx {
		return driver.ErrBadConn
	}
	f.server.SetVariable(call.Conn, tenantVariable, getTenant(call.Ctx))
	return nil
}

func (f *fixture) delayReply(fake.Call) error {
	if f.isNextReplyLate.Swap(false) {
		time.Sleep(lateReplyTime)
	}
	time.Sleep(roundTripTime)
	return nil
}

var (
	errSerializationFailure = fake.SQLError("40001")
	errCommitInterrupted    = errors.New("ORA-01013: user requested cancel of current operation")
)

// handleCommit fails if failsNextCommit is set. PostgreSQL has then rolled the
// transaction back. On the other servers it stays open.
func (f *fixture) handleCommit(call fake.Call) error {
	switch {
	case !f.failsNextCommit.Swap(false):
		return f.delayReply(call)
	case f.config.DriverName == "postgres" || f.config.DriverName == "pgx":
		f.server.AbortTx(call.Conn)
		return errSerializationFailure
	}
	return errCommitInterrupted
}

// canWaitInSQLDB reports whether sql.DB.Conn can wait under SetMaxOpenConns. The pool then does not get its context.
func (f *fixture) canWaitInSQLDB() bool {
	return f.config.Setters.MaxOpen > 0 && f.callerCount > f.config.Setters.MaxOpen
}

func (f *fixture) addViolation(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.violations = append(f.violations, fmt.Sprintf(format, args...))
}

func (f *fixture) allowTenants(query string, tenants []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.allowedTenants[query] = tenants
}

// getProgramExecutions omits the statements of the hooks and of the pool.
func (f *fixture) getProgramExecutions() (executions []fake.Execution) {
	for _, execution := range f.server.GetExecutions() {
		if execution.SQL == strings.ToLower(execution.SQL) {
			executions = append(executions, execution)
		}
	}
	return executions
}

// getLastConnID returns the connection that ran the program's last statement, or 0.
func (f *fixture) getLastConnID() int {
	executions := f.getProgramExecutions()
	if len(executions) == 0 {
		return 0
	}
	return executions[len(executions)-1].Conn
}

// closeAndCheck closes db, and records a violation for each leak, misuse of the
// driver, and statement that ran as a tenant other than its caller's.
func (f *fixture) closeAndCheck(db pooledDB) {
	synctest.Sleep(time.Minute)
	if err := db.Close(); err != nil {
		f.addViolation("sql.DB.Close returned %v", err)
	}
	synctest.Sleep(time.Minute)
	if count := f.server.GetState().Sockets; !f.config.Wrapper.HidesClose && count > 0 {
		f.addViolation("%d connections are open after sql.DB.Close", count)
	}
	_ = db.pool.Close() // Needed only if the wrapper hides Close.
	synctest.Sleep(time.Minute)
	if state := f.server.GetState(); state.Sockets+len(state.Misuse) > 0 {
		f.addViolation("the server's state after Connector.Close is %+v", state)
	}
	f.checkTenants()
}

func (f *fixture) checkTenants() {
	for _, call := range f.server.GetCalls(fake.Connect) {
		if tenant := getTenant(call.Ctx); tenant != "" {
			f.addViolation("the context of dial %d has tenant %q", call.Conn, tenant)
		}
	}
	if f.config.Hooks == noHooks {
		return
	}
	for _, execution := range f.server.GetExecutions() {
		allowed, hasID := f.allowedTenants[execution.SQL]
		if actual := execution.Session.Variables[tenantVariable]; hasID && !slices.Contains(allowed, actual) {
			f.addViolation("%q ran as tenant %q, expected one of %q", execution.SQL, actual, allowed)
		}
	}
}

// failOnViolations reports the violations, with the programs and the statements that the server received.
func (f *fixture) failOnViolations(t *rapid.T, programs ...program) {
	if len(f.violations) == 0 {
		return
	}
	var report strings.Builder
	fmt.Fprintf(&report, "%s\nconfig: %s", strings.Join(f.violations, "\n"), formatFields(f.config))
	for i, p := range programs {
		fmt.Fprintf(&report, "\nprogram %d:%s", i, p)
	}
	report.WriteString("\nserver log:")
	for _, execution := range f.server.GetExecutions() {
		fmt.Fprintf(&report, "\n    connection %d: %s", execution.Conn, execution.SQL)
	}
	t.Fatal(&report)
}

type tenantKey struct{}

func getTenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// mutableContext is a request context that a web framework reuses for many requests.
type mutableContext struct {
	context.Context
	tenant atomic.Value
}

func (c *mutableContext) Value(key any) any {
	if key == (tenantKey{}) {
		return c.tenant.Load()
	}
	return c.Context.Value(key)
}
