package scenario_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func withBorrowHookSQL(query string) pool.Option {
	return pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error { return s.Exec(ctx, query) })
}

func TestAutoPrepareCachesStatementsOnlyOnDriversThatBenefit(t *testing.T) {
	for _, c := range []struct {
		driver      string
		interfaces  fake.InterfaceSet
		cachedCount int
	}{
		{"postgres", fake.Full, 2}, {"postgres", fake.NoContext, 2}, {"oracle", fake.NoValidator, 2},
		{"sqlite", fake.NoPing, 2},
		{"mysql", fake.SkipsArgs, 2}, {"mysql", fake.Full, 0}, // fake.Full is MySQL with interpolateParams.
		{"pgx", fake.Full, 0}, {"sqlserver", fake.Minimal, 0}, {"clickhouse", fake.Full, 0}, {"sqlmock", fake.Full, 0},
		{"", fake.Full, 0}, {"", fake.SkipsArgs, 0},
	} {
		t.Run(fmt.Sprint(c.driver, " ", c.interfaces), func(t *testing.T) {
			runWithInterfaceSet(t, c.interfaces, func(f *fixture) {
				f.openPool(pool.WithAutoPrepare(), withDriver(c.driver))
				for i := range 5 {
					var echo string
					require.NoError(f, f.db.QueryRow("select ?", i).Scan(new(int), &echo))
					assert.Contains(f, echo, fmt.Sprint("int64 ", i))
					f.mustExec("update t set a = ?", i)
				}
				assert.Equal(f, c.cachedCount, f.server.GetState().Stmts)
				if c.cachedCount > 0 {
					assert.Equal(f, c.cachedCount, f.server.CountCalls(fake.Prepare))
				}

				f.mustQuery()
				f.mustExec("call p(?)", 1)
				assert.Zero(
					f, f.server.GetState().Stmts,
					"neither statement is cached, and the procedure may have changed name resolution",
				)
			})
		})
	}
}

func TestAutoPrepareDoesNotCacheStatementsUnsafeToReuse(t *testing.T) {
	runWithInterfaceSet(t, fake.SkipsArgs, func(f *fixture) {
		f.openPool(pool.WithAutoPrepare(), withDriver("mysql"))
		for query, arg := range map[string]any{
			"insert into t values (?, 'now')": 1, "update t set a = ? where b < 'Yesterday'": 1,
			"update t set a = ? + @n": 1,
			"select ?":                1, "update t set a = ?; delete from t": 1, "update t set a = ?": []int{1},
		} {
			f.mustExec(query, arg)
			assert.Zero(f, f.server.GetState().Stmts, query)
		}
	})
}

func TestAutoPreparedStatementIsPreparedAgainAfterInvalidation(t *testing.T) {
	const update = "update t set a = ?"
	newExecAction := func(query string) func(*fixture) { return func(f *fixture) { f.mustExec(query) } }
	runCases(t, map[string]func(*fixture){
		"any DDL":         newExecAction("create table u (a int)"),
		"the search path": newExecAction("set search_path = other"),
		"SELECT INTO":     newExecAction("select * into temp t from u"),
		"an error that a stale plan can cause": func(f *fixture) {
			f.server.FailCalls(fake.Exec, fake.SQLError("42804"))
			require.Error(f, getError(f.db.Exec(update, 1)))
			f.server.SetFault(fake.Exec, nil)
		},
		"an age of one minute, even in use": func(f *fixture) {
			for range 59 {
				f.advanceTime(time.Second)
				f.mustExec(update, 1)
			}
			require.Equal(f, 1, f.server.CountCalls(fake.Prepare))
			f.advanceTime(time.Second)
		},
	}, func(f *fixture, invalidate func(*fixture)) {
		f.openPool(pool.WithAutoPrepare(), withDriver("postgres"))
		f.mustExec(update, 1)
		invalidate(f)
		f.mustExec(update, 1)
		assert.Equal(f, 2, f.server.CountCalls(fake.Prepare))
	})
}

func TestAutoPrepareCachesAtMost32Statements(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithAutoPrepare(), withDriver("postgres"))
		for i := range 100 {
			f.mustExec(fmt.Sprint("update t", i, " set a = ?"), 1)
		}
		assert.Equal(f, 32, f.server.GetState().Stmts)
	})
}
