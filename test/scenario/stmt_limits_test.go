package scenario_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// These tests check that the statement cache changes no result, and bound its resource use and latency.

// preparer is a sql.DB, sql.Tx or sql.Conn.
type preparer interface {
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

func TestEveryPrepareReachesTheDriver(t *testing.T) {
	for _, wrapperName := range []string{"", "forwards all", "hides IsValid", "hides both"} {
		t.Run(wrapperName, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				f.openUnderWrapper(wrapperName, withDriver("postgres"))
				const query = "insert into t values ('now')"
				use := func(p preparer) {
					stmt, err := p.PrepareContext(f.Context(), query)
					require.NoError(f, err)
					require.NoError(f, errors.Join(getError(stmt.Exec()), getError(stmt.Exec()), stmt.Close()))
				}
				for range 3 {
					use(f.db)
					tx, _ := f.db.Begin()
					use(tx)
					require.NoError(f, tx.Commit())
					conn, _ := f.db.Conn(f.Context())
					use(conn)
					require.NoError(f, conn.Close())
				}
				assert.Equal(f, 9, f.server.CountCalls(fake.Prepare))
				assert.Equal(f, 1, f.server.GetState().Stmts)
			})
		})
	}
}

func TestClickHouseBatchStatementIsNeverCached(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("clickhouse"), pool.WithStatementCache(10), pool.WithAutoPrepare())
		stmt := f.prepareStmt("insert into t")
		assert.Zero(f, f.server.GetState().Stmts)
		for range 2 {
			tx, _ := f.db.Begin()
			require.NoError(f, errors.Join(getError(tx.Stmt(stmt).Exec()), tx.Commit()))
		}
		assert.Equal(f, 3, f.server.CountCalls(fake.Prepare))
	})
}

func TestClosedStatementsDoNotAccumulateInCache(t *testing.T) {
	deadlines := map[string]time.Duration{"without a deadline": 0, "with one": time.Hour}
	runCases(t, deadlines, func(f *fixture, deadline time.Duration) {
		f.openPool(withDriver("mysql"))
		ctx := f.Context()
		if deadline > 0 {
			ctx = f.contextWithTimeout(deadline)
		}
		for i := range 1000 {
			stmt, err := f.db.PrepareContext(ctx, fmt.Sprint("update t", i))
			require.NoError(f, errors.Join(err, getError(stmt.ExecContext(ctx)), stmt.Close()))
			require.LessOrEqual(f, f.server.GetState().Stmts, 4)
		}
		f.advanceTime(10 * time.Second)
		assert.Zero(f, f.server.GetState().Stmts)
		assert.Equal(f, []int{1, 1000}, []int{f.server.CountCalls(fake.Connect), f.server.CountCalls(fake.Prepare)})
	})
}

func (f *fixture) prepareHotStmts(n int) []*sql.Stmt {
	stmts := make([]*sql.Stmt, n)
	for i := range stmts {
		stmts[i] = f.prepareStmt(fmt.Sprint("select ", i))
	}
	for range 2 {
		for _, stmt := range stmts {
			f.runStmt(stmt)
		}
	}
	return stmts
}

func TestDefaultStatementCacheCapacityDependsOnDriver(t *testing.T) {
	for driver, expected := range map[string]int{"postgres": 512, "oracle": 200} {
		runWithFixture(t, func(f *fixture) {
			f.openPool(withDriver(driver))
			stmts := f.prepareHotStmts(600)
			assert.Equal(f, expected, f.server.GetState().Stmts)
			initialCount := f.server.CountCalls(fake.Prepare)
			for _, stmt := range stmts[600-expected:] {
				f.runStmt(stmt)
			}
			assert.Equal(f, initialCount, f.server.CountCalls(fake.Prepare))
		})
	}
}

func TestClosingEvictedStatementsDelaysNoCallerPastItsDeadline(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		const roundTrip = 30 * ms
		f.openPool(withDriver("postgres"), pool.WithMaxSize(1))
		stmts := f.prepareHotStmts(300)
		for _, op := range []fake.Op{fake.Prepare, fake.CloseStmt, fake.Exec, fake.Query} {
			f.server.SetFault(op, func(fake.Call) error { time.Sleep(roundTrip); return nil })
		}
		assert.Equal(f, roundTrip, measureDuration(func() {
			require.NoError(f, getError(f.db.ExecContext(f.contextWithTimeout(200*ms), "alter table t")))
		}))
		for _, stmt := range stmts[100:120] {
			assert.Less(f, measureDuration(func() {
				require.NoError(f, stmt.QueryRowContext(f.contextWithTimeout(200*ms)).Scan(new(int), new(string)))
			}), 200*ms)
		}
		f.advanceTime(10 * time.Second)
		assert.Equal(f, 20, f.server.GetState().Stmts)
		f.server.SetFault(fake.CloseStmt, nil)
		assert.Equal(f, 1, f.server.CountCalls(fake.Connect))
	})
}

func TestServerStatementLimitErrorEmptiesAllCaches(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("mysql"))
		f.runStmtOnConns(3, f.prepareStmt("select 1"))
		f.server.SetFault(fake.Prepare, func(fake.Call) error {
			if f.server.GetState().Stmts >= 3 {
				return errors.New("Error 1461 (42000): Can't create more than max_prepared_stmt_count statements")
			}
			return nil
		})
		f.runStmt(f.prepareStmt("select 2"))
		assert.Equal(f, 1, f.server.GetState().Stmts)
	})
}

func TestStatementWithRemovedArgumentIsCachedOnlyForSingleSQLStmt(t *testing.T) {
	stmtCounts := map[string]int{"one sql.Stmt: cached, as under database/sql": 1, "two sql.Stmts: not cached": 2}
	runCases(t, stmtCounts, func(f *fixture, stmtCount int) {
		f.openPool(withDriver("godror"))
		var stmt *sql.Stmt
		for range stmtCount {
			stmt = f.prepareStmt("select 1")
		}
		f.runStmt(stmt, fake.StatementHint{})
		assert.Equal(f, 2-stmtCount, f.server.GetState().Stmts)
	})
}

func TestPgxCallDoesNotShareQueryWithCachedStatement(t *testing.T) {
	const query = "update t"
	runCases(t, map[string]func(*fixture){
		"ad hoc call": func(f *fixture) { f.mustExec(query) },
		"tx.Prepare": func(f *fixture) {
			tx, _ := f.db.Begin()
			require.NoError(f, errors.Join(getError(tx.Prepare(query)), tx.Commit()))
		},
	}, func(f *fixture, use func(*fixture)) {
		f.openPool(withDriver("pgx"))
		require.NoError(f, f.prepareStmt(query).Close())
		use(f)
		assert.Equal(f, query+" ", f.server.GetCalls(fake.Prepare, fake.Exec)[1].SQL)
		f.advanceTime(time.Minute)
		use(f)
		assert.Equal(f, query, f.server.GetCalls(fake.Prepare, fake.Exec)[2].SQL, "once the statement is evicted")
	})
}

func TestHookThatChangesSessionEmptiesCacheUnlessServerReplans(t *testing.T) {
	for driver, prepareCount := range map[string]int{"mysql": 4, "postgres": 1} {
		runWithFixture(t, func(f *fixture) {
			f.openPool(withDriver(driver), withBorrowHookSQL("set @tenant = 1"))
			stmt := f.prepareStmt("select 1")
			for range 3 {
				f.runStmt(stmt)
			}
			assert.Equal(f, prepareCount, f.server.CountCalls(fake.Prepare), driver)
		})
	}
}

func TestResultIsReadEagerlyOnlyOnUnknownDriver(t *testing.T) {
	for driver, readCount := range map[string]int{"": 1, "postgres": 0} {
		runWithFixture(t, func(f *fixture) {
			f.openPool(withDriver(driver))
			f.mustExec("update t")
			assert.Equal(f, readCount, f.server.CountCalls(fake.Result))
		})
	}
}

func TestEvictedStatementsDoNotAccumulateWhileCallersWait(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Exec, delayBy(ms))
		f.openPool(withDriver("postgres"), pool.WithMaxSize(1), pool.WithStatementCache(0))
		stmts := []*sql.Stmt{f.prepareStmt("update a"), f.prepareStmt("update b"), f.prepareStmt("update c")}
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() {
				tx, err := f.db.BeginTx(f.contextWithTimeout(time.Hour), nil)
				assert.NoError(f, err)
				assert.Zero(f, f.server.GetState().Stmts)
				for _, stmt := range stmts {
					assert.NoError(f, getError(tx.Stmt(stmt).Exec()))
				}
				assert.NoError(f, tx.Commit())
			})
		}
		wg.Wait()
	})
}

func TestCursorLimitErrorDuringExecEmptiesCache(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("oracle"))
		f.prepareHotStmts(2)
		f.server.FailCalls(fake.Exec, errors.New("ORA-01000: maximum open cursors exceeded"))
		require.Error(f, getError(f.db.Exec("update t")))
		assert.Zero(f, f.server.GetState().Stmts)
	})
}

func TestOpenConnectorDetectsDriverFromRegisteredName(t *testing.T) {
	server, name := fake.New(fake.Full), "clickhouse-"+newDriverName()
	sql.Register(name, server)
	c, err := pool.OpenConnector(name, "")
	require.NoError(t, err)
	db := sql.OpenDB(c)
	defer db.Close()
	require.NoError(t, getError(db.Prepare("insert into t")))
	assert.Zero(t, server.GetState().Stmts)
}

func TestDefaultCacheGrowsToHoldEveryOpenStatement(t *testing.T) {
	for _, stmtCount := range []int{1000, 10_000} {
		runWithFixture(t, func(f *fixture) {
			f.openPool(withDriver("postgres"))
			stmts := make([]*sql.Stmt, stmtCount)
			for i := range stmts {
				stmts[i] = f.prepareStmt(fmt.Sprint("select ", i))
			}
			var missCounts []int64
			for range 5 {
				for _, stmt := range stmts {
					f.runStmt(stmt)
				}
				missCounts = append(missCounts, f.getStats().StatementMisses)
			}
			assert.Equal(f, missCounts[3], missCounts[4], "misses after each pass: %v", missCounts)
			assert.Zero(f, f.logs.CountOccurrences("WithStatementCache"))
			f.Log(missCounts)
		})
	}
}
