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
)

// runUnderEachWrapper runs test once for each wrapper and each entry of leftoverLimits. The open argument opens the fixture's DB with them.
func runUnderEachWrapper(t *testing.T, test func(f *fixture, open func(...pool.Option))) {
	for name := range wrappers {
		for _, limits := range leftoverLimits {
			t.Run(fmt.Sprint(name, " ", limits), func(t *testing.T) {
				runWithFixture(t, func(f *fixture) {
					test(f, func(opts ...pool.Option) {
						f.openUnderWrapper(name, opts...)
						f.db.SetMaxOpenConns(limits.open)
						f.db.SetMaxIdleConns(limits.idle)
					})
				})
			})
		}
	}
}

func (f *fixture) openUnderWrapper(wrapper string, opts ...pool.Option) {
	f.pool = pool.NewConnector(f.server, append(opts, discardLogs)...)
	f.db = openUnderWrapper(wrapper, f.pool)
}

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
	for name, hooks := range map[string]func() []pool.Option{"two hooks": newTenantHooks, "a key": newKeyedTenantOptions} {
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
		open()
		for range 5 {
			f.runConcurrentQueries(30)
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
		require.NoError(f, errors.Join(conn.PingContext(f.Context()), stmt.QueryRow().Scan(&sessions[0], new(string)), stmt.Close()))
		assert.NotEqual(f, sessions[0], f.mustQuery())
		require.NoError(f, conn.QueryRowContext(f.Context(), "select 1").Scan(&sessions[1], new(string)))
		require.NoError(f, conn.Raw(func(raw any) error { sessions[2] = f.getConnID(raw.(driver.Conn)); return nil }))
		assert.Equal(f, [3]int{sessions[0], sessions[0], sessions[0]}, sessions)
	})
}

func TestWrapperHooksReceiveContextPassedToDBConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("hides IsValid", newTenantHooks()...)
		require.NoError(f, errors.Join(f.db.Ping(), f.db.Ping())) // The second shows that the wrapper forwards ResetSession.
		for i, tenant := range []string{"a", "b"} {
			conn, err := f.db.Conn(withTenant(f.Context(), tenant))
			require.NoError(f, err)
			for range i + 1 {
				require.NoError(f, conn.QueryRowContext(f.Context(), "select 1").Scan(new(int), new(string)))
			}
			require.NoError(f, conn.Close())
		}
		assert.Equal(f, []string{"a", "b", "b"}, f.getQueryTenants())
	})
}

func TestUnusedSQLConnLeaksNoTenantToNextDBCall(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("hides both", newTenantHooks()...)
		conn, err := f.db.Conn(withTenant(f.Context(), "a"))
		require.NoError(f, errors.Join(err, conn.Close(), getError(f.runQuery(context.Background()))))
		assert.Equal(f, []string{"<nil>"}, f.getQueryTenants())
	})
}

func TestHooksReceiveBorrowContextWhenWrapperDropsCallContexts(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newTenantHooks()...)
		db := closeOnCleanup(f, sql.OpenDB(noContextWrapper{f.pool}))
		for _, tenant := range []string{"a", "b"} {
			require.NoError(f, db.QueryRowContext(withTenant(f.Context(), tenant), "select 1").Scan(new(int), new(string)))
		}
		assert.Equal(f, []string{"set a", "clear a", "set b", "clear b"}, f.getHookCalls())
	})
}

func TestTwoWrappersOnOnePoolEachReturnTheirConns(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("forwards all", pool.WithMaxSize(1))
		hidingDB := closeOnCleanup(f, openUnderWrapper("hides both", f.pool))
		for range 3 {
			require.NoError(f, errors.Join(f.db.Ping(), hidingDB.Ping()))
			assert.Zero(f, f.getStats().Active)
		}
	})
}

func TestLimitErrorNamesRemedyForConnsPinnedByClosedSQLConns(t *testing.T) {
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

// tenantSettingConn is a wrapper's connection that sets the tenant before each statement.
type tenantSettingConn struct{ baseConn }

func (c tenantSettingConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if _, err := c.ExecContext(ctx, "set app.tenant = "+getTenant(ctx), nil); err != nil {
		return nil, err
	}
	return c.baseConn.QueryContext(ctx, query, args)
}

// funcWrapper is a wrapper whose function wraps each connection.
type funcWrapper struct {
	*pool.Connector
	wrapConn func(context.Context, poolConn) driver.Conn
}

func (d funcWrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := d.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return d.wrapConn(ctx, conn.(poolConn)), nil
}

func TestWrapperSetStatementAndNextQueryShareOneBorrow(t *testing.T) {
	runCases(t, map[string]func(context.Context, poolConn) driver.Conn{
		"at each call": func(_ context.Context, h poolConn) driver.Conn { return tenantSettingConn{h} },
		"in Connect": func(ctx context.Context, h poolConn) driver.Conn {
			_, _ = h.ExecContext(ctx, "call become("+getTenant(ctx)+")", nil) // A failure shows in server.GetCalls.
			return h
		},
	}, func(f *fixture, wrapConn func(context.Context, poolConn) driver.Conn) {
		f.server.SetFault(fake.Exec, delayBy(ms))
		f.pool = pool.NewConnector(f.server, pool.WithMaxSize(1))
		f.db = sql.OpenDB(funcWrapper{f.pool, wrapConn})
		a, b := f.startQuery(withTenant(f.Context(), "a")), f.startQuery(withTenant(f.Context(), "b"))
		require.NoError(f, errors.Join(a(), b()))
		calls := f.server.GetCalls(fake.Exec, fake.Query)
		assert.Equal(f, []fake.Op{fake.Exec, fake.Query, fake.Exec, fake.Query}, []fake.Op{calls[0].Op, calls[1].Op, calls[2].Op, calls[3].Op})
		assert.Zero(f, f.getStats().Active)
	})
}

func TestSetStatementUnderWrapperPinsConnFor250ms(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openUnderWrapper("hides IsValid")
		f.mustExec("set time zone 'UTC'")
		f.advanceTime(250 * ms)
		assert.Zero(f, f.getStats().Active)
	})
}

func TestSQLConnRunsHooksOnceUnlessItsCallerMayHaveChanged(t *testing.T) {
	runCases(t, map[string]string{"forwards all": "forwards all", "hides IsValid": "hides IsValid", "hides both": "hides both"}, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper, newTenantHooks()...)
		require.NoError(f, errors.Join(f.db.Ping(), f.db.Ping())) // These show what the wrapper forwards.
		earlierCount := len(f.getHookCalls())
		ctx := withTenant(f.Context(), "a")
		conn, err := f.db.Conn(ctx)
		require.NoError(f, errors.Join(err, conn.PingContext(ctx), conn.PingContext(ctx)))
		defer conn.Close()
		expected := []string{"set a"}
		if wrapper == "hides both" {
			expected = []string{"set a", "clear a", "set a"}
		}
		assert.Equal(f, expected, f.getHookCalls()[earlierCount:])
	})
}

func TestErrSkipWithoutPrepareLeaksNoTenantToNextCall(t *testing.T) {
	runWithInterfaceSet(t, fake.SkipsArgs, func(f *fixture) {
		f.openPool(newTenantHooks()...)
		db := closeOnCleanup(f, sql.OpenDB(funcWrapper{f.pool, func(_ context.Context, h poolConn) driver.Conn { return prepareFailingConn{h} }}))
		require.Same(f, errUnclassified, getError(db.ExecContext(withTenant(f.Context(), "a"), "update t set a = ?", 1)))
		require.NoError(f, db.QueryRowContext(withTenant(f.Context(), "b"), "select 1").Scan(new(int), new(string)))
		assert.Equal(f, []string{"b"}, f.getQueryTenants())
	})
}

type prepareFailingConn struct{ baseConn }

func (prepareFailingConn) PrepareContext(context.Context, string) (driver.Stmt, error) {
	return nil, errUnclassified
}

func TestStatementIsPreparedOnceForATransactionUnderAWrapper(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture, open func(...pool.Option)) {
		open(withDriver("clickhouse"))
		stmt := f.prepareStmt("insert into t")
		tx, _ := f.db.Begin()
		batch := tx.Stmt(stmt)
		require.NoError(f, errors.Join(getError(batch.Exec()), getError(batch.Exec()), tx.Commit()))
		assert.Equal(f, []int{2, 0}, []int{f.server.CountCalls(fake.Prepare), f.getStats().Active})
	})
}

func TestUnusedSQLConnLeaksNoTenantToNextSQLConn(t *testing.T) {
	runCases(t, map[string]bool{"after its context is cancelled": true, "after the wrapper is seen to hide ResetSession": false}, func(f *fixture, isContextDone bool) {
		f.openUnderWrapper("hides both", newTenantHooks()...)
		if !isContextDone {
			require.NoError(f, errors.Join(f.db.Ping(), f.db.Ping()))
			used, _ := f.db.Conn(f.Context()) // This takes the idle handle, so the next sql.Conn gets a new one.
			defer used.Close()
		}
		ctx, cancel := context.WithCancel(withTenant(f.Context(), "a"))
		defer cancel()
		unused, err := f.db.Conn(ctx)
		require.NoError(f, errors.Join(err, unused.Close()))
		if isContextDone {
			cancel()
		}
		next, err := f.db.Conn(f.Context())
		require.NoError(f, errors.Join(err, next.QueryRowContext(f.Context(), "select 1").Scan(new(int), new(string)), next.Close()))
		assert.Equal(f, []string{"<nil>"}, f.getQueryTenants())
	})
}

func TestPoolRecoversWhenClosedSQLConnsPinEveryConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Ping, delayBy(ms))
		f.openUnderWrapper("hides IsValid", pool.WithMaxSize(10))
		f.db.SetMaxIdleConns(25)
		for range 20 {
			conn, err := f.db.Conn(f.Context())
			require.NoError(f, err)
			startAsync(func() error { return errors.Join(conn.PingContext(f.contextWithTimeout(time.Second)), conn.Close()) })
		}
		f.advanceTime(time.Second)
		require.Equal(f, 10, f.getStats().Active)
		for range 10 {
			_ = f.db.PingContext(f.contextWithTimeout(time.Second)) // Each failure makes sql.DB close one handle.
		}
		assert.Zero(f, f.countFailedQueries(20))
	})
}
