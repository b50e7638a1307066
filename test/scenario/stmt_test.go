package scenario_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func (f *fixture) prepareStmt(query string) *sql.Stmt {
	f.Helper()
	stmt, err := f.db.Prepare(query)
	require.NoError(f, err)
	f.Cleanup(func() { _ = stmt.Close() })
	return stmt
}

func (f *fixture) runStmt(stmt *sql.Stmt, args ...any) {
	f.Helper()
	assert.NoError(f, stmt.QueryRow(args...).Scan(new(int), new(string)))
}

// runStmtOnConns runs a statement once on each of n connections.
func (f *fixture) runStmtOnConns(n int, stmt *sql.Stmt) {
	for range n {
		rows, err := stmt.Query()
		require.NoError(f, err)
		require.NoError(f, rows.Err())
		defer rows.Close()
	}
}

func TestStatementIsPreparedOncePerConnection(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Query, delayBy(ms))
		f.openPool(pool.WithMaxSize(4))
		stmt := f.prepareStmt("select ?")
		var wg sync.WaitGroup
		for range 32 {
			wg.Go(func() {
				for i := range 10 {
					f.runStmt(stmt, i)
					tx, _ := f.db.Begin()
					f.runStmt(tx.Stmt(stmt), i)
					assert.NoError(f, tx.Commit())
				}
			})
		}
		wg.Wait()
		assert.Equal(f, 4, f.server.CountCalls(fake.Prepare))
		assert.EqualValues(f, 4, f.getStats().StatementMisses)
		assert.EqualValues(f, 641-4, f.getStats().StatementHits)
	})
}

func TestStatementStaysCachedUnlessExecMayLeaveRowsUnread(t *testing.T) {
	type testCase struct {
		query    string
		arg      any
		usesExec bool
		// leavesRows is set if SQLite would leave the statement active, which an unknown driver also might.
		leavesRows bool
	}
	for _, driver := range []string{"", "sqlite", "postgres", "pgx", "mysql", "oracle"} {
		t.Run(driver, func(t *testing.T) {
			runCases(t, map[string]testCase{
				"a query":                {"select ?", 1, false, false},
				"a write":                {"/* why */ INSERT into t values (?);", time.Now(), true, false},
				"RETURNING, read":        {"insert into t values (?) returning id", 1, false, false},
				"RETURNING, left unread": {"insert into t values (?) returning id", 1, true, true},
				"a query, left unread":   {"select ?", 1, true, true},
				"two statements":         {"select ?; select 2", 1, false, false},
				"a procedure":            {"call p(?)", 1, true, false},
				"an array":               {"select ?", []int{1}, false, false},
				"an output":              {"update t set a = ?", sql.Out{Dest: new(string)}, true, false},
				"a LOB":                  {"update t set a = ?", strings.Repeat("x", 40_000), true, false},
			}, func(f *fixture, c testCase) {
				f.openPool(withDriver(driver))
				stmt := f.prepareStmt(c.query)
				for range 3 {
					if c.usesExec {
						require.NoError(f, getError(stmt.Exec(c.arg)))
					} else {
						f.runStmt(stmt, c.arg)
					}
				}
				lob, _ := c.arg.(string) // On go-ora, a statement holds its temporary LOBs until it is closed.
				if c.leavesRows && (driver == "" || driver == "sqlite") || driver == "oracle" && lob != "" {
					assert.Zero(f, f.server.GetState().Stmts)
				} else {
					assert.Equal(f, 1, f.server.CountCalls(fake.Prepare))
				}
			})
		})
	}
}

func TestStatementWithPrepareSideEffectsIsNeverCached(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.prepareStmt("-- load\nCOPY t FROM STDIN")
		f.prepareStmt("pragma foreign_keys = on")
		assert.Zero(f, f.server.GetState().Stmts)
	})
}

func TestTxStatementCloseReachesDriverImmediately(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		tx, _ := f.db.Begin()
		stmt, err := tx.Prepare("select 1")
		require.NoError(f, err)
		f.runStmt(stmt)
		require.NoError(f, stmt.Close())
		assert.Zero(f, f.server.GetState().Stmts)
		require.NoError(f, tx.Commit())
	})
}

func TestEachArgumentSignatureGetsItsOwnStatement(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		stmt := f.prepareStmt("select ?")
		for range 3 {
			for _, arg := range []any{1, "1", nil, sql.Named("a", 1)} {
				f.runStmt(stmt, arg)
			}
		}
		assert.Equal(f, 4, f.server.CountCalls(fake.Prepare))
	})
}

func TestFullCacheEvictsLeastRecentlyUsedStatement(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithStatementCache(2))
		first := f.prepareStmt("select 1")
		f.prepareStmt("select 2")
		f.runStmt(first)
		f.prepareStmt("select 3")
		closed := f.server.GetCalls(fake.CloseStmt)
		require.Len(f, closed, 1)
		assert.Equal(f, "select 2", closed[0].SQL)
		assert.EqualValues(f, 1, f.getStats().StatementEvictions)
	})
}

func TestCacheSizeZeroCachesNoStatement(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithStatementCache(0))
		f.runStmt(f.prepareStmt("select 1"))
		assert.Zero(f, f.server.GetState().Stmts)
	})
}

func TestUnusedStatementIsEvictedAfterTimeout(t *testing.T) {
	type testCase struct {
		executionCount int
		evictionTime   time.Duration
		isConnBusy     bool
	}
	runCases(t, map[string]testCase{
		"cold, idle": {1, 10 * time.Second, false}, "cold, busy": {1, 10 * time.Second, true},
		"hot, idle": {2, 10 * time.Minute, false}, "hot, busy": {2, 10 * time.Minute, true},
	}, func(f *fixture, c testCase) {
		f.openPool()
		stmt := f.prepareStmt("select 2")
		for range c.executionCount {
			f.runStmt(stmt)
		}
		for range c.evictionTime / (500 * ms) {
			require.Equal(f, 1, f.server.GetState().Stmts)
			if f.advanceTime(500 * ms); c.isConnBusy {
				f.mustQuery()
			}
		}
		assert.Zero(f, f.server.GetState().Stmts)
		assert.Equal(f, 1, f.getStats().Idle)
	})
}

func TestCachedStatementIsPreparedAgainOnlyAfterInvalidation(t *testing.T) {
	type testCase struct {
		action       func(*fixture, *sql.Stmt)
		prepareCount int
	}
	newExecAction := func(query string) func(*fixture, *sql.Stmt) {
		return func(f *fixture, _ *sql.Stmt) { f.mustExec(query) }
	}
	newFailingAction := func(err error) func(*fixture, *sql.Stmt) {
		return func(f *fixture, stmt *sql.Stmt) {
			f.server.FailCalls(fake.Query, err)
			defer f.server.SetFault(fake.Query, nil)
			require.Equal(f, err, stmt.QueryRow().Err())
		}
	}
	runCases(t, map[string]testCase{
		"a write":            {newExecAction("update t set a = 1"), 0},
		"a tenant":           {newExecAction("set app.tenant = 'a'"), 0},
		"USE":                {newExecAction("USE other"), 0},
		"the search path":    {newExecAction("set search_path to other"), 0},
		"ALTER SESSION":      {newExecAction("alter session set current_schema = other"), 0},
		"DDL":                {newExecAction("alter table t add b int"), 3},
		"DISCARD":            {newExecAction("discard all"), 1},
		"a procedure":        {newExecAction("call p()"), 0},
		"a temp table":       {newExecAction("create temp table u (a int)"), 0},
		"TRUNCATE":           {newExecAction("truncate table u"), 0},
		"DROP":               {newExecAction("drop table u"), 3}, // A cached statement could block it.
		"ALTER in a literal": {newExecAction("select '; alter'"), 0},
		"bad input":          {newFailingAction(fake.SQLError("22P02")), 0},
		"Prepare of another query": {func(f *fixture, _ *sql.Stmt) {
			conn := f.borrowConn()
			_, _ = conn.Prepare("select 2")
			_ = conn.Close()
		}, 1},
		"Prepare of the same query": {func(f *fixture, _ *sql.Stmt) { f.prepareStmt("select * from t") }, 3},
		"a constraint":              {newFailingAction(errConstraint), 0},
		"a stale plan":              {newFailingAction(errStale), 3},
		"an unknown error":          {newFailingAction(errors.New("unclassified error")), 0},
		"the driver's conn": {func(f *fixture, _ *sql.Stmt) {
			conn := f.borrowConn()
			f.getConnID(conn)
			_ = conn.Close()
		}, 0},
		"DDL, at its commit": {func(f *fixture, stmt *sql.Stmt) {
			tx, _ := f.db.Begin()
			require.NoError(f, getError(tx.Exec("alter table t add b int")))
			f.runStmtOnConns(2, stmt)
			require.NoError(f, tx.Commit())
		}, 5},
	}, func(f *fixture, c testCase) {
		f.openPool()
		stmt := f.prepareStmt("select * from t")
		f.runStmtOnConns(3, stmt)
		c.action(f, stmt)
		f.runStmtOnConns(3, stmt)
		assert.Equal(f, c.prepareCount, f.server.CountCalls(fake.Prepare)-3)
		assert.Equal(f, 3, f.server.GetState().Stmts)
	})
}

func TestHookThatChangesNameResolutionEmptiesCache(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
			if tenant := ctx.Value(tenantKey{}); tenant != nil {
				return s.Exec(ctx, "select set_config('search_path', ?, false)", tenant)
			}
			return nil
		}))
		stmt := f.prepareStmt("select * from t")
		ctx := context.WithValue(f.Context(), tenantKey{}, "a")
		require.NoError(f, stmt.QueryRowContext(ctx).Scan(new(int), new(string)))
		assert.Equal(f, 2, f.server.CountCalls(fake.Prepare))
	})
}

func TestDuplicateStatementNameErrorDisablesCache(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Prepare, func(fake.Call) error {
			if f.server.GetState().Stmts > 0 {
				return fake.SQLError("42P05")
			}
			return nil
		})
		f.openWarmPool(2, pool.WithReuseOrder(pool.FIFO))
		for range 3 {
			f.runStmt(f.prepareStmt("select 1"))
		}
		assert.Zero(f, f.server.GetState().Stmts)
		assert.Equal(f, 1, f.logs.CountOccurrences("set WithStatementCache(0)"))
	})
}

func TestStatementCloseDoesNotDelayCallerPastItsDeadline(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		stmt := f.prepareStmt("select 1")
		f.server.SetFault(fake.Query, func(call fake.Call) error { <-call.Ctx.Done(); return errStale })
		f.server.SetFault(fake.CloseStmt, f.blockUntilReleased)
		assert.Equal(f, 100*ms, measureDuration(func() {
			assert.Error(f, stmt.QueryRowContext(f.contextWithTimeout(100*ms)).Err())
		}))
		assert.Equal(f, 1, f.getStats().Checking)
	})
}

func TestConnIsNotUsedAfterFatalStatementCloseError(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		stmt := f.prepareStmt("select 2")
		f.runStmtOnConns(2, stmt)
		held := f.borrowConn()
		f.prepareStmt("select 2")
		require.NoError(f, held.Close())
		f.server.FailCalls(fake.CloseStmt, os.ErrDeadlineExceeded)
		f.runStmt(stmt)
		for _, call := range f.server.GetCalls(fake.Query)[2:] {
			assert.Equal(f, 2, call.Conn)
		}
	})
}

func TestUndersizedCacheIsLoggedOnce(t *testing.T) {
	runCases(t, map[string]int{"too small": 1, "large enough": 2}, func(f *fixture, size int) {
		f.openPool(pool.WithStatementCache(size))
		stmts := []*sql.Stmt{f.prepareStmt("select 1"), f.prepareStmt("select 2")}
		for i := range 2500 {
			f.runStmt(stmts[i%2])
		}
		assert.Equal(f, 2-size, f.logs.CountOccurrences("increase WithStatementCache"))
	})
}

func TestStatementInUseDuringDeallocateIsNotCached(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		stmt := f.prepareStmt("select * from t")
		tx, _ := f.db.Begin()
		f.runStmt(tx.Stmt(stmt))
		require.NoError(f, getError(tx.Exec("deallocate all")))
		require.NoError(f, tx.Commit())
		assert.Zero(f, f.server.GetState().Stmts)
	})
}

func TestStaleStatementIsNotClosedWhileRowsAreOpen(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.prepareStmt("select 1")
		tx, _ := f.db.Begin()
		rows, err := tx.Query("select 2")
		require.NoError(f, err)
		f.mustExec("alter table t add b int")
		require.NoError(f, getError(tx.Exec("update u")))
		assert.Equal(f, 1, f.server.GetState().Stmts)
		require.NoError(f, errors.Join(rows.Close(), tx.Commit()))
		assert.Zero(f, f.server.GetState().Stmts)
	})
}

func TestAdHocCallWithCachedQueryEvictsItOnlyOnStaleError(t *testing.T) {
	runWithInterfaceSet(t, fake.SkipsArgs, func(f *fixture) {
		f.openPool()
		f.prepareStmt("update t set a = ?")
		f.mustExec("update t set a = ?", 1)
		assert.Equal(f, 1, f.server.GetState().Stmts, "closing the ad hoc statement keeps the cached one")

		stmt := f.prepareStmt("update t")
		f.server.FailCalls(fake.Exec, errStale)
		require.Error(f, getError(f.db.Exec("update t")))
		f.runStmt(stmt)
		assert.Equal(f, 4, f.server.CountCalls(fake.Prepare), "the stale error invalidates the query")
	})
}
