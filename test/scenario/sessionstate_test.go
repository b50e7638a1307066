package scenario_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
	"github.com/pool/pool/internal/testutil/oracletest"
)

// openStateful opens a pool on a server whose sessions have state.
func (f *fixture) openStateful(opts ...pool.Option) {
	f.server = fake.NewStateful(fake.Full)
	f.openPool(append(opts, withDriver("postgres"))...)
}

func TestRawTxInSeparateCallsRollsBackUnderAnyWrapper(t *testing.T) {
	runCases(t, map[string]fakewrapper.Config{
		"Connect on a goroutine": {ConnectsOnGoroutine: true},
		"calls on a goroutine":   {CallsOnGoroutine: true},
		"100 frames":             {ExtraFrames: 100},
	}, func(f *fixture, config fakewrapper.Config) {
		f.openStateful()
		f.wrapDB(config)
		for _, query := range []string{
			"begin", "insert into items values (1)", "rollback", "begin", "insert into items values (2)", "commit",
		} {
			require.NoError(f, getError(f.db.Exec(query)))
		}
		assert.Equal(f, []string{"items(2)"}, f.server.GetCommittedRows())
		assert.Equal(f, 1, f.server.CountCalls(fake.Connect))
	})
}

func TestRequestedReadOnlyModeRefusesEveryWrite(t *testing.T) {
	for _, query := range []string{
		"SET default_transaction_read_only = on", "BEGIN READ ONLY", "SET SESSION TRANSACTION READ ONLY",
	} {
		runWithFixture(t, func(f *fixture) {
			f.openStateful()
			f.mustExec(query)
			for range 5 {
				assert.ErrorIs(f, getError(f.db.Exec("insert into items values (1)")), fake.ErrReadOnly, query)
				f.advanceTime(time.Second)
			}
		})
	}
}

func TestFailoverIsDetectedAfterReadOnlyModeEnds(t *testing.T) {
	runCases(t, map[string][]string{
		"session":     {"SET default_transaction_read_only = on", "SET default_transaction_read_only = off"},
		"transaction": {"BEGIN READ ONLY", "COMMIT"},
	}, func(f *fixture, queries []string) {
		f.openPool(withDriver("postgres"))
		for _, query := range queries {
			f.mustExec(query)
		}
		f.server.FailCalls(fake.Exec, errReadOnly)
		require.Error(f, getError(f.db.Exec("update t")))
		assert.Equal(f, 2, f.mustQuery())
	})
}

func TestDefaultTimeoutsKeepOnlySessionsWithState(t *testing.T) {
	for query, isKept := range map[string]bool{
		"set search_path = other": true, "select pg_advisory_lock(1)": true, "listen jobs": true,
		"create temp table t (a int)":   true,
		"set local search_path = other": true, "call p(@x)": true, "commit": true, "/*!40101 set names utf8 */": true,
		"create table t (a int)": false, "select 1 /* a /* b */ ; set a = 1 */": false,
		"select pg_advisory_xact_lock(1)": false, "update t set a = 1": false,
	} {
		runWithFixture(t, func(f *fixture) {
			f.openPool(withDriver("postgres"), pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
				return s.Exec(ctx, "set role app")
			}))
			f.mustExec(query)
			f.advanceTime(11 * time.Minute)
			assert.Equal(f, isKept, f.mustQuery() == 1, query)
		})
	}
}

func TestCommitAfterThePoolsRollbackFailsUnsent(t *testing.T) {
	for between, isRefused := range map[string]bool{"select 1": true, "begin": false, "rollback": false} {
		runWithFixture(t, func(f *fixture) {
			f.openStateful()
			f.runOnConn("begin", "insert into items values (1)")
			f.mustExec(between)
			f.advanceTime(time.Hour)
			execCount := f.server.CountCalls(fake.Exec)
			if _, err := f.db.Exec("commit"); isRefused {
				assert.ErrorContains(f, err, "rolled back")
				assert.Equal(f, execCount, f.server.CountCalls(fake.Exec))
			} else {
				assert.NoError(f, err, between)
			}
			assert.Empty(f, f.server.GetCommittedRows())
			f.mustExec("commit")
		})
	}
}

func TestOpenStatementIsNotPreparedAgainAfterUse(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("mysql"))
		stmt := f.prepareStmt("select 1")
		f.mustExec("use other")
		for i := range 5 {
			f.prepareStmt(fmt.Sprint("select 2, ", i))
		}
		f.advanceTime(time.Hour)
		prepareCount := f.server.CountCalls(fake.Prepare)
		f.runStmt(stmt)
		assert.Equal(f, prepareCount, f.server.CountCalls(fake.Prepare))
	})
}

// pgx caches an ad hoc query by its SQL, so a repeated SQL string means reused parameter types.
func TestAdHocQueryBesideCachedStatementOnPgxVariesUntilUseIsSteady(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		const query = "insert into t values (?)"
		f.openPool(withDriver("pgx"))
		sentQueries := map[string]bool{}
		for range 2 {
			f.prepareStmt(query)
			for range 10 {
				f.mustExec(query, 1)
			}
		}
		for _, call := range f.server.GetCalls(fake.Exec) {
			sentQueries[call.SQL] = true
		}
		assert.Len(f, sentQueries, 2*4)
	})
}

func TestFailedCommitIsRolledBackUnlessTheServerHasDoneSo(t *testing.T) {
	for driverName, expectedRows := range map[string][]string{
		"mysql": {"items(2)"}, "sqlite": {"items(2)"}, "oracle": {"items(2)"}, "postgres": nil,
	} {
		runWithFixture(t, func(f *fixture) {
			f.server = fake.NewStateful(fake.Full)
			f.openPool(withDriver(driverName))
			f.server.FailCalls(fake.Commit, errUnclassified)
			tx, err := f.db.Begin()
			require.NoError(f, errors.Join(err, getError(tx.Exec("insert into items values (1)"))))
			require.Same(f, errUnclassified, tx.Commit())
			if expectedRows == nil {
				assert.Equal(f, []int{1, 0}, []int{f.server.CountCalls(fake.Exec), f.server.CountCalls(fake.Rollback)})
				return
			}
			f.mustExec("insert into items values (2)")
			assert.Equal(f, expectedRows, f.server.GetCommittedRows(), driverName)
			assert.Equal(f, 1, f.server.CountCalls(fake.Connect))
		})
	}
}

func TestOracleFailedCommitIsRolledBackBeforeTheNextStatement(t *testing.T) {
	f := openOraclePool(t)
	tx, err := f.db.BeginTx(f.ctx, nil)
	require.NoError(t, err)
	f.server.Inject(oracletest.FailOnceWith(1013))
	requireOracleCode(t, 1013, tx.Commit())
	counts := f.server.Counts()
	assert.Equal(t, []int{1, 1}, []int{counts.Rollbacks, counts.Logins})
}
