package differential_test

import (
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
	sql: rapid.SampledFrom([]string{
		selectSQL, selectSQL, beginSQL, rollbackSQL, insertSQL, commitSQL, pingSQL, "set statement_timeout = 5000",
		"savepoint s", "rollback to savepoint s", "abort",
	}),
	canOmitTenant: true,
}.newGenerator()

func checkIsolation(t *rapid.T, callerCount int) {
	c := drawConfig(t, borrowHook, sessionKeyHook, bothHooks, driverResetHook)
	if c.Hooks == driverResetHook {
		// If a wrapper hides ResetSession, database/sql never runs this hook.
		c.DriverName, c.Interfaces, c.Wrapper.HidesResetSession = "pgx", fake.NoValidator, false
	}
	programs := rapid.SliceOfN(tenantPrograms, callerCount, callerCount).Draw(t, "programs")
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
		c.wrapper, callers[i] = db.wrapper, c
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

// checkErrors records a violation for each error that the pool is not documented to return.
func (c *caller) checkErrors() {
	canFillPool := c.config.MaxSize > 0 && c.callerCount > c.config.MaxSize
	for _, result := range c.results {
		switch {
		case result.err == nil, result.isRefusedCommit():
		case errors.Is(result.err, errSerializationFailure), errors.Is(result.err, errCommitInterrupted):
		case canFillPool && errors.Is(result.err, pool.ErrLimitReached):
		case canFillPool && c.canWaitInSQLDB() && c.config.Wrapper.HidesIsValid && errors.Is(result.err, driver.ErrBadConn):
			// When sql.Conns pin every connection, ResetSession rejects the handles that timed
			// out. A caller waiting under SetMaxOpenConns can get one on each of its retries.
		case c.canWaitInSQLDB() && result.lacksTenant && strings.Contains(result.err.Error(), "SetMaxOpenConns"):
		default:
			c.addViolation("%q returned an unexpected error: %v", result.call, result.err)
		}
	}
}
