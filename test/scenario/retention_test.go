package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

func TestRetainedHandleIsReclaimedAndLoggedOnce(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper)
		expectedCount := 0
		if wrappers[wrapper].HidesIsValid {
			expectedCount = 1
		}
		for range 3 {
			assert.Equal(f, 1, f.mustQuery())
			f.advanceTime(reclaimDelay - ms)
			assert.Equal(f, expectedCount, f.getStats().Active)
			f.advanceTime(ms)
			assert.Zero(f, f.getStats().Active)
		}
		assert.Equal(f, expectedCount, f.logs.CountOccurrences("SetMaxIdleConns(0)"))
	})
}

func TestConnIsNotReclaimedFromCallerThatMayStillNeedIt(t *testing.T) {
	runCases(t, map[string]func(*fixture){
		"a sql.Conn": func(f *fixture) { require.NoError(f, f.queryOn(f.openConnAs(""), "")) },
		"open rows": func(f *fixture) {
			rows := leakRows(f)
			f.Cleanup(func() { _ = rows.Close() })
		},
		"a Tx": func(f *fixture) { require.NoError(f, getError(f.db.BeginTx(f.Context(), nil))) },
		"an unknown caller": func(f *fixture) {
			f.wrapDB(fakewrapper.Config{HidesIsValid: true, CallsOnGoroutine: true})
			f.mustQuery()
		},
	}, func(f *fixture, use func(*fixture)) {
		f.openUnderWrapper("hides both")
		f.mustQuery()
		f.advanceTime(reclaimDelay)
		use(f)
		f.advanceTime(time.Minute)
		assert.Equal(f, 1, f.getStats().Active)
	})
}

func TestStatementAfterReclaimFailsUnsent(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.wrapDB(fakewrapper.Config{BeforeStatement: func(ctx context.Context, conn driver.ExecerContext) error {
			defer time.Sleep(2 * reclaimDelay)
			return getError(conn.ExecContext(ctx, "select set_tenant(1)", nil))
		}})
		assert.ErrorIs(f, getError(f.runQuery(f.Context())), driver.ErrBadConn)
		assert.Zero(f, f.server.CountCalls(fake.Query))
	})
}

func TestFullPoolUnderSetMaxOpenConnsReturnsNoErrBadConn(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.server.SetFault(fake.Query, delayBy(30*ms))
		f.openUnderWrapper(wrapper, pool.WithMaxSize(2), pool.WithMaxWait(10*ms))
		f.db.SetMaxOpenConns(4)
		f.db.SetMaxIdleConns(4)
		var wg sync.WaitGroup
		for range 12 {
			wg.Go(func() {
				for range 20 {
					if err := queryOnConn(f.Context(), f.db); err != nil {
						assert.ErrorIs(f, err, pool.ErrLimitReached)
					}
				}
			})
		}
		wg.Wait()
		assert.NotZero(f, f.getStats().Timeouts)
	})
}

func TestRetainedHandleUnderSteadyLoadFollowsAFailover(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper, withDriver("postgres"))
		f.server.SetFault(fake.Exec, forConn(1, func(fake.Call) error { return errReadOnly }))
		require.ErrorIs(f, getError(f.db.Exec("update t")), errReadOnly)
		f.mustExec("update t")
	})
}

func TestHooksRunAgainForTheCallAfterASessionChange(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper, newKeyedTenantOptions()...)
		require.NoError(f, getError(f.db.ExecContext(withTenant(f.Context(), "a"), "set tenant ?", "b")))
		f.queryAsTenant("a")
		assert.Equal(f, []string{"set a", "tenant b", "set a"}, f.getHookCalls())
	})
}

func TestWrappersStatementAfterAWriteDoesNotMakeSQLDBRepeatIt(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openPool()
		config := wrappers[wrapper]
		config.AfterExec = func(ctx context.Context, conn driver.ExecerContext) error {
			f.pool.Refresh()
			return getError(conn.ExecContext(ctx, "reset role", nil))
		}
		f.wrapDB(config)
		f.mustExec("insert into t values (1)")
		assert.Equal(f, 2, f.server.CountCalls(fake.Exec))
	})
}

func TestRetainedHandleThatOnlyWritesStillFollowsARefresh(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("hides both")
		f.mustExec("update t")
		f.pool.Refresh()
		for range 32 {
			f.mustExec("update t")
		}
		assert.EqualValues(f, 1, f.getStats().Closes[pool.ClosedByRefresh])
	})
}

func TestEarlierCallersReturnHookDoesNotOverrunTheNextCallersDeadline(t *testing.T) {
	for _, pause := range []time.Duration{0, reclaimDelay + ms} {
		runWithFixture(t, func(f *fixture) {
			slowHook := func(context.Context, pool.Session) error {
				time.Sleep(3 * time.Second)
				return nil
			}
			f.openUnderWrapper("hides IsValid", pool.WithReturnHook(slowHook))
			f.mustQuery()
			f.advanceTime(pause)
			// After a second the cleanup counts as slow, and the caller gets a new connection.
			assert.NoError(f, getError(f.runQuery(f.contextWithTimeout(2*time.Second))))
		})
	}
}

func TestRefreshBetweenPrepareAndExecutionFailsNoCall(t *testing.T) {
	runWithInterfaceSet(t, fake.SkipsArgs, func(f *fixture) {
		f.openUnderWrapper("forwards all")
		f.server.SetFault(fake.Prepare, func(fake.Call) error {
			f.pool.Refresh()
			return nil
		})
		f.mustExec("update t set a = ?", 1)
	})
}

func TestWaiterIsServedWhileOtherCallersKeepReusingRetainedHandles(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.server.SetFault(fake.Query, delayBy(10*ms))
		f.openUnderWrapper(wrapper, pool.WithMaxSize(1))
		waitForLoop := startAsync(func() error {
			assert.Zero(f, f.countFailedQueries(1000))
			return nil
		})
		assert.NoError(f, errors.Join(getError(f.runQuery(f.contextWithTimeout(time.Second))), waitForLoop()))
	})
}
