package scenario_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestForgottenRawTxCapturesFewWritesOfConcurrentCallers(t *testing.T) {
	const burstCount, callerCount = 50, 8
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.server = fake.NewStateful(fake.Full)
		f.server.SetFault(fake.Exec, delayBy(ms))
		f.openUnderWrapper(wrapper, withDriver("postgres"))
		f.mustExec("begin")
		for range burstCount {
			var wg sync.WaitGroup
			for range callerCount {
				wg.Go(func() { assert.NoError(f, getError(f.db.Exec("insert into items values (1)"))) })
			}
			wg.Wait()
		}
		lostCount := burstCount*callerCount - len(f.server.GetCommittedRows())
		assert.LessOrEqual(f, lostCount, callerCount, "only the first burst may run in the transaction")
		assert.ErrorContains(f, getError(f.db.Exec("commit")), "COMMIT was not sent")
	})
}

func TestExemptionEndsOnlyWithThreeLaterBorrowsAtOnce(t *testing.T) {
	type testCase struct {
		earlierCount, laterCount int
		isKept                   bool
	}
	runCases(t, map[string]testCase{
		"two later": {0, 2, true}, "three earlier, two later": {3, 2, true}, "three later": {0, 3, false},
	}, func(f *fixture, c testCase) {
		f.openPool(withDriver("postgres"))
		defer closeConns(f.borrowConns(c.earlierCount))
		f.mustExec("set a = 1")
		statefulConn := f.mustQuery()
		later := f.borrowConns(c.laterCount)
		closeConns(later[1:])
		closeConns(later[:1])
		f.advanceTime(time.Hour)
		assert.Equal(f, c.isKept, f.mustQuery() == statefulConn)
	})
}

func TestConnsExpireInSaturatedPoolWhoseCallersEachSendSet(t *testing.T) {
	const maxSize = 4
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Exec, func(call fake.Call) error {
			return delayBy(5*time.Second + time.Duration(call.Conn%maxSize)*ms)(call)
		})
		f.openPool(withDriver("postgres"), pool.WithMaxSize(maxSize))
		var wg sync.WaitGroup
		for range 2 * maxSize {
			wg.Go(func() {
				for range 200 { // This takes 33 minutes.
					assert.NoError(f, getError(f.db.Exec("set a = 1")))
				}
			})
		}
		wg.Wait()
		assert.EqualValues(f, maxSize, f.getStats().Closes[pool.ClosedForAge])
	})
}

func TestRawTxSurvivesUntilItEnds(t *testing.T) {
	interruptions := map[string]func(*fixture){
		"Refresh":  func(f *fixture) { f.pool.Refresh() },
		"rotation": func(f *fixture) { require.NoError(f, f.pool.RotateConnector(f.Context(), f.server)) },
		"rotation during a check": func(f *fixture) {
			f.server.SetFault(fake.Ping, delayBy(3*time.Second))
			f.advanceTime(2 * time.Second)
			waitForQuery := f.startQuery(withTenant(f.Context(), "a"))
			require.NoError(f, errors.Join(f.pool.RotateConnector(f.Context(), f.server), waitForQuery()))
		},
		"Ping with no tenant": func(f *fixture) { require.NoError(f, f.db.Ping()) },
		"another tenant":      func(f *fixture) { f.queryAsTenant("b") },
	}
	for name, wrapper := range wrapperNames {
		for _, begin := range []string{"begin", "set autocommit = 0"} {
			t.Run(fmt.Sprint(name, ", ", begin), func(t *testing.T) {
				runCases(t, interruptions, func(f *fixture, interrupt func(*fixture)) {
					f.server = fake.NewStateful(fake.Full)
					f.openUnderWrapper(wrapper, append(newKeyedTenantOptions(), withDriver("postgres"))...)
					exec := func(query string) error {
						return getError(f.db.ExecContext(withTenant(f.Context(), "a"), query))
					}
					require.NoError(f, errors.Join(exec(begin), exec("insert into items values (1)")))
					interrupt(f)
					require.NoError(f, errors.Join(exec("insert into items values (2)"), exec("rollback")))
					assert.Empty(f, f.server.GetCommittedRows())

					f.advanceTime(reclaimDelay)
					_, isOpen := f.server.GetSession(1)
					assert.Equal(f, strings.Contains(f.Name(), "tenant"), isOpen, "only a retired connection closes")
				})
			})
		}
	}
}

func TestAnotherKeyTakesStatefulConnOnlyIfNoOtherCanBeOpened(t *testing.T) {
	type testCase struct {
		maxSize      int
		dialFault    func(*fixture) fake.Fault
		expectedConn int
	}
	runCases(t, map[string]testCase{
		"a free slot": {2, func(*fixture) fake.Fault { return delayBy(ms) }, 2},
		"max size":    {1, func(*fixture) fake.Fault { return nil }, 1},
		"dials hang":  {2, func(f *fixture) fake.Fault { return f.blockUntilReleased }, 1},
		"dials fail":  {2, func(*fixture) fake.Fault { return func(fake.Call) error { return errTooManySessions } }, 1},
	}, func(f *fixture, c testCase) {
		f.openPool(append(newKeyedTenantOptions(), pool.WithMaxSize(c.maxSize))...)
		require.NoError(f, getError(f.db.ExecContext(withTenant(f.Context(), "a"), "set a = 1")))
		f.server.SetFault(fake.Connect, c.dialFault(f))
		conn, err := f.runQuery(withTenant(f.contextWithTimeout(3*time.Second), "b"))
		require.NoError(f, err)
		assert.Equal(f, c.expectedConn, conn)
	})
}

func TestSetLocalInTxIsStateUnlessTheServerEndsItWithTheTx(t *testing.T) {
	runCases(t, map[string]string{"postgres": "postgres", "mysql": "mysql"}, func(f *fixture, driverName string) {
		f.openPool(withDriver(driverName))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		for _, query := range []string{"set transaction read write", "set local a = 1", "savepoint s", "release s"} {
			require.NoError(f, getError(tx.Exec(query)))
		}
		require.NoError(f, tx.Commit())
		f.advanceTime(31 * time.Minute)
		assert.Equal(f, driverName == "mysql", f.mustQuery() == 1)
	})
}

func TestOnlyALoneCommitIsRefusedAfterThePoolsRollback(t *testing.T) {
	for query, isRefused := range map[string]bool{
		"COMMIT -- if nothing failed": true, "/* a /* b */ */ end;": true, "commit prepared 'x'": false,
		"BEGIN NOT ATOMIC select 1; COMMIT; END": false, "CREATE PROCEDURE p() BEGIN select 1; COMMIT; END": false,
	} {
		runWithFixture(t, func(f *fixture) {
			f.openPool()
			f.runOnConn("BEGIN /*action='commit'*/")
			require.Equal(f, 1, f.countRollbacks())
			assert.Equal(f, isRefused, getError(f.db.Exec(query)) != nil, query)
		})
	}
}

func TestCommitOfSavepointOnTheNextSQLConnIsSent(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("sqlite"))
		f.runOnConn("savepoint a", "release a")
		f.runOnConn("savepoint b", "commit")
		calls := f.server.GetCalls(fake.Exec)
		assert.Equal(f, "commit", calls[len(calls)-1].SQL)
	})
}

func TestScriptsRunAfterScriptThatEndsItsTransactionWithEnd(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newTenantHooks()...)
		f.mustExec("BEGIN; create index i on t (a); END")
		f.mustExec("call p()")
		f.mustExec("begin; update t set a = 1; commit; select 1")
	})
}
