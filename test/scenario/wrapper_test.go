package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

// getQueryTenants returns, for each query so far, the tenant that a hook had last set on its connection.
func (f *fixture) getQueryTenants() (tenants []string) {
	tenantByConn := map[int]string{}
	for _, call := range f.server.GetCalls(fake.Exec, fake.Query) {
		switch {
		case call.Op == fake.Query:
			tenants = append(tenants, tenantByConn[call.Conn])
		case call.SQL == "select set ?":
			tenantByConn[call.Conn] = fmt.Sprint(call.Args[0].Value)
		case call.SQL == "select clear ?":
			delete(tenantByConn, call.Conn)
		}
	}
	return tenants
}

// newQueryFuncs returns four functions that run a query through a sql.DB, Stmt, Tx and Conn.
func (f *fixture) newQueryFuncs() []func(context.Context) error {
	stmt := f.prepareStmt("select 1")
	scan := func(row *sql.Row) error { return row.Scan(new(int), new(string)) }
	return []func(context.Context) error{
		func(ctx context.Context) error { return getError(f.runQuery(ctx)) },
		func(ctx context.Context) error { return scan(stmt.QueryRowContext(ctx)) },
		func(ctx context.Context) error {
			tx, err := f.db.BeginTx(ctx, nil)
			require.NoError(f, err)
			return errors.Join(scan(tx.Stmt(stmt).QueryRow()), tx.Commit())
		},
		func(ctx context.Context) error {
			conn, err := f.db.Conn(ctx)
			require.NoError(f, err)
			return errors.Join(scan(conn.QueryRowContext(ctx, "select 1")), conn.Close())
		},
	}
}

func TestWrapperRunsEachQueryAsItsCallersTenant(t *testing.T) {
	for name, hooks := range tenantConfigs {
		t.Run(name, func(t *testing.T) {
			runUnderEachWrapper(t, func(f *fixture, open func(...pool.Option)) {
				open(append(hooks(), pool.WithMaxSize(1))...)
				queryFuncs := f.newQueryFuncs()
				var expected []string
				for i := range 96 {
					// The indexes cover every ordered pair of query functions.
					require.NoError(f, queryFuncs[[]int{i / 2 % 4, i / 8 % 4}[i%2]](withTenant(f.Context(), i%10)))
					expected = append(expected, fmt.Sprint(i%10))
				}
				assert.Equal(f, expected, f.getQueryTenants())
				assert.Equal(f, 1, f.server.CountCalls(fake.Connect))
				assert.Equal(f, 1, f.server.CountCalls(fake.Prepare))
			})
		})
	}
}

func TestWrapperReusesConnsAcrossBursts(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture, open func(...pool.Option)) {
		f.server.SetFault(fake.Query, delayBy(10*ms))
		open(pool.WithMaxSize(10))
		for range 5 {
			f.runConcurrentQueries(30)
			f.advanceTime(reclaimDelay)
			assert.Zero(f, f.getStats().Active)
		}
		assert.LessOrEqual(f, f.server.CountCalls(fake.Connect), 10)
	})
}

func TestWrapperDoesNotPreventRefreshOrMaxLifetime(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture, open func(...pool.Option)) {
		open(pool.WithMaxLifetime(time.Hour), pool.WithMaxSize(1))
		assert.Equal(f, []int{1, 1}, []int{f.mustQuery(), f.mustQuery()})
		f.pool.Refresh()
		assert.Equal(f, 2, f.mustQuery())
		f.advanceTime(time.Hour)
		assert.Equal(f, 3, f.mustQuery())
	})
}

func TestWrapperKeepsSQLConnOnOneSession(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture, open func(...pool.Option)) {
		open(pool.WithReuseOrder(pool.FIFO), pool.WithInitialSize(3))
		require.NoError(f, f.pool.WaitReady(f.Context()))
		conn, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		defer conn.Close()
		stmt, err := conn.PrepareContext(f.Context(), "select 1")
		require.NoError(f, err)
		var sessions [3]int
		require.NoError(
			f,
			errors.Join(conn.PingContext(f.Context()), stmt.QueryRow().Scan(&sessions[0], new(string)), stmt.Close()),
		)
		assert.NotEqual(f, sessions[0], f.mustQuery())
		require.NoError(f, conn.QueryRowContext(f.Context(), "select 1").Scan(&sessions[1], new(string)))
		require.NoError(f, conn.Raw(func(raw any) error { sessions[2] = f.getConnID(raw.(driver.Conn)); return nil }))
		assert.Equal(f, [3]int{sessions[0], sessions[0], sessions[0]}, sessions)
	})
}

func TestUnusedSQLConnLeaksNoTenantToNextDBCall(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("hides both", newKeyedTenantHooks()...)
		conn, err := f.db.Conn(withTenant(f.Context(), "a"))
		require.NoError(f, errors.Join(err, conn.Close(), getError(f.runQuery(context.Background()))))
		assert.Equal(f, []string{"<nil>"}, f.getQueryTenants())
	})
}

func TestTwoWrappersOnOnePoolEachReturnTheirConns(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("forwards all", pool.WithMaxSize(1))
		hidingDB := closeOnCleanup(f, sql.OpenDB(wrappers["hides both"].Wrap(f.pool)))
		for range 3 {
			require.NoError(f, errors.Join(f.db.Ping(), hidingDB.Ping()))
			f.advanceTime(reclaimDelay)
			assert.Zero(f, f.getStats().Active)
		}
	})
}

func TestLimitErrorNamesRemedyForConnsRetainedByClosedSQLConns(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("hides IsValid", pool.WithMaxSize(1))
		conn, err := f.db.Conn(f.Context())
		require.NoError(f, errors.Join(err, conn.PingContext(f.Context())))
		waitForQuery := f.startQuery(f.contextWithTimeout(time.Second))
		require.NoError(f, conn.Close())
		assert.ErrorContains(f, waitForQuery(), "SetMaxIdleConns(0)")
		f.db.SetMaxIdleConns(0)
		assert.Equal(f, 1, f.mustQuery())
	})
}

func TestConnDiscardedBySQLDBUnderWrapperIsClosed(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture, open func(...pool.Option)) {
		open()
		conn, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		require.NoError(f, conn.PingContext(f.Context()))
		require.Error(f, conn.Raw(func(any) error { return driver.ErrBadConn }))
		assert.Equal(f, 2, f.mustQuery())

		f.server.SetFault(fake.Exec, func(fake.Call) error { panic("driver bug") })
		assert.Panics(f, func() { f.mustExec("update t") })
		assert.Equal(f, 3, f.mustQuery())
	})
}

func TestWrappersStatementInConnectSharesTheBorrowOfItsCaller(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Exec, delayBy(ms))
		f.openPool(pool.WithMaxSize(1))
		f.wrapDB(fakewrapper.Config{AfterConnect: func(ctx context.Context, conn driver.ExecerContext) error {
			args := []driver.NamedValue{{Ordinal: 1, Value: getTenant(ctx)}}
			return getError(conn.ExecContext(ctx, "select set ?", args))
		}})
		a, b := f.startQuery(withTenant(f.Context(), "a")), f.startQuery(withTenant(f.Context(), "b"))
		require.NoError(f, errors.Join(a(), b()))
		assert.Equal(f, []string{"a", "b"}, f.getQueryTenants())
	})
}

func TestSQLConnUnderWrapperRunsHooksOnce(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper, newKeyedTenantHooks()...)
		conn := f.openConnAs("a")
		require.NoError(f, errors.Join(f.queryOn(conn, "a"), f.queryOn(conn, "a")))
		assert.Equal(f, []string{"set a"}, f.getHookCalls())
	})
}

func TestWaitUnderWrapperThatDropsContextsEndsAtTheCallersDeadline(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		f.wrapDB(fakewrapper.Config{HidesContexts: true})
		f.mustExec("update t")
		defer f.borrowConn().Close()
		err := getError(f.db.ExecContext(f.contextWithTimeout(time.Second), "update t"))
		assert.ErrorIs(f, err, context.DeadlineExceeded)
	})
}

func TestStatementIsPreparedOnceForATransactionUnderAWrapper(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture, open func(...pool.Option)) {
		open(withDriver("clickhouse"))
		stmt := f.prepareStmt("insert into t")
		tx, _ := f.db.Begin()
		batch := tx.Stmt(stmt)
		require.NoError(f, getError(batch.Exec()))
		prepareCount := f.server.CountCalls(fake.Prepare)
		require.NoError(f, errors.Join(getError(batch.Exec()), tx.Commit()))
		f.advanceTime(reclaimDelay)
		assert.Equal(f, []int{prepareCount, 0}, []int{f.server.CountCalls(fake.Prepare), f.getStats().Active})
	})
}
