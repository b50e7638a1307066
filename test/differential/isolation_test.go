package differential_test

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestSequentialTenantsRunEachStatementAsItsCallersTenant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkIsolation(t, 1) })
}

func TestConcurrentTenantsRunEachStatementAsItsCallersTenant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkIsolation(t, rapid.IntRange(2, 5).Draw(t, "caller count")) })
}

var tenantPrograms = programSpace{
	scopes:  []scope{onDB, onConn, onConn, inCommittedTx, inRolledBackTx, inFailingTx},
	tenants: []string{"a", "b", "", "c"},
	sql: rapid.SampledFrom(append([]string{
		selectSQL, selectSQL, selectSQL, rollbackSQL, pingSQL, "set statement_timeout = 5000",
		"savepoint s", "rollback to savepoint s", "abort", stopAutocommitSQL,
	}, basicSQL...)),
	events:        append([]event{refresh, pingWithNoTenant}, commonEvents...),
	canOmitTenant: true,
}

func checkIsolation(t *rapid.T, callerCount int) {
	c := drawConfig(t, borrowHook, sessionKeyHook, bothHooks, sessionKeyAndReturnHook, driverResetHook, wrapperHook)
	space := tenantPrograms
	switch {
	case c.Hooks == driverResetHook:
		// If a wrapper hides ResetSession, database/sql never runs this hook.
		c.DriverName, c.Interfaces, c.Wrapper.HidesResetSession = "pgx", fake.NoValidator, false
	case c.Hooks == wrapperHook:
		c.Interfaces = fake.Full // The wrapper's statement needs ExecContext.
		space.tenants = []string{"a", "b", "c"}
		space.canOmitTenant = false
		space.canChangeTenant = true
	case c.Hooks.hasKey():
		space.canChangeTenant = true
	}
	if c.HasWrapper && c.Hooks.hasKey() {
		c.Wrapper.CallsOnGoroutine = drawRarely(t, "calls on a goroutine")
		c.Wrapper.CachesStatements = drawRarely(t, "caches statements")
		c.Wrapper.HidesContexts = drawRarely(t, "hides contexts")
		c.Wrapper.HidesIsValid = c.Wrapper.HidesIsValid || c.Wrapper.HidesContexts
	}
	programs := rapid.SliceOfN(space.newGenerator(), callerCount, callerCount).Draw(t, "programs")
	if c.Hooks == wrapperHook {
		for _, p := range programs {
			p.removePrepares() // The wrapper does not set the tenant for those.
		}
	}
	rapid.SyncTest(t, func(t *rapid.T) {
		f := newFixture(c)
		f.runConcurrently(programs)
		f.failOnViolations(t, programs...)
	})
}

// runConcurrently runs each program on its own goroutine, all on one pool.
func (f *fixture) runConcurrently(programs []program) []*caller {
	f.callerCount = len(programs)
	db := f.config.openPooledDB(f.server)
	defer f.closeAndCheck(db)
	callers := make([]*caller, len(programs))
	var wg sync.WaitGroup
	for i, p := range programs {
		c := f.newCaller(db.DB)
		c.pool = db.pool
		callers[i] = c
		wg.Go(func() {
			for _, s := range p {
				c.runStep(s)
			}
			c.checkErrors()
		})
	}
	wg.Wait()
	return callers
}

func (p program) removePrepares() {
	for _, s := range p {
		for i := range s.Statements {
			s.Statements[i].IsPrepared = false
		}
	}
}

// checkErrors records a violation for each error that the pool is not documented to return.
func (c *caller) checkErrors() {
	canFillPool := c.config.MaxSize > 0 && c.callerCount > c.config.MaxSize
	isConnClosed := false // database/sql closes a sql.Conn after an error that matches ErrBadConn.
	for _, result := range c.results {
		isConnClosed = isConnClosed && result.call != "DB.Conn"
		switch {
		case result.err == nil, result.isRefusedCommit(), c.isCommitForOtherKey(result):
		case errors.Is(result.err, errSerializationFailure), errors.Is(result.err, errCommitInterrupted):
		case canFillPool && errors.Is(result.err, pool.ErrLimitReached):
		case c.canWaitInSQLDB() && result.lacksTenant && strings.Contains(result.err.Error(), "SetMaxOpenConns"):
		case isConnClosed && errors.Is(result.err, sql.ErrConnDone):
		case c.isExpectedKeyRefusal(result), c.mayHideNewCaller() && errors.Is(result.err, driver.ErrBadConn):
			isConnClosed = errors.Is(result.err, driver.ErrBadConn)
		default:
			c.addViolation("%q returned an unexpected error: %v", result.call, result.err)
		}
	}
}

// isCommitForOtherKey reports whether a raw COMMIT was refused because the open transaction has another key.
// That applies to the sql.DB, and to a sql.Conn only if a wrapper hides it from the stack.
func (c *caller) isCommitForOtherKey(result callResult) bool {
	mayBeOnDB := !result.isOnConn || c.config.Wrapper.CallsOnGoroutine
	return c.config.Hooks.hasKey() && mayBeOnDB && isCommitSQL(result.call) &&
		strings.Contains(result.err.Error(), "has another session key")
}

// mayHideNewCaller reports whether a call on a handle whose borrow has ended can fail unsent: if it shows no
// new caller, or if SetMaxOpenConns gives sql.DB such a handle at each of its three attempts.
func (c *caller) mayHideNewCaller() bool {
	return c.config.Wrapper.HidesCallerChange() && (c.config.Wrapper.CallsOnGoroutine || c.canWaitInSQLDB())
}

// isExpectedKeyRefusal reports whether the call was refused because of its session key. A call on the sql.DB
// is retried until a new handle accepts it, unless SetMaxOpenConns keeps giving it retained ones.
func (c *caller) isExpectedKeyRefusal(result callResult) bool {
	message := result.err.Error()
	switch {
	case !c.config.Hooks.hasKey() || !strings.Contains(message, "the call was not sent"):
		return false
	case strings.Contains(message, "without a context"):
		return c.config.Wrapper.HidesContexts
	case strings.Contains(message, "has no session key") && !c.config.HasWrapper:
		return false
	case result.call == "DB.Ping", result.call == pingSQL && !result.isOnConn: // sql.DB does not retry a ping.
		return c.config.Wrapper.CallsOnGoroutine
	}
	return result.isOnConn || c.canWaitInSQLDB() && c.config.Wrapper.HidesCallerChange()
}
