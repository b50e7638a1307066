package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

var wrapperNames = map[string]string{
	"no wrapper": "", "forwards all": "forwards all", "hides IsValid": "hides IsValid", "hides both": "hides both",
}

type queryer interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func (f *fixture) queryOn(q queryer, tenant string) error {
	return q.QueryRowContext(withTenant(f.Context(), tenant), "select 1").Scan(new(int), new(string))
}

func (f *fixture) openConnAs(tenant string) *sql.Conn {
	conn, err := f.db.Conn(withTenant(f.Context(), tenant))
	require.NoError(f, err)
	f.Cleanup(func() { _ = conn.Close() }) // A refusal may have closed it.
	return conn
}

func TestSQLConnAndItsStatementFollowEachCallsTenant(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper, append(newKeyedTenantOptions(), pool.WithMaxSize(1))...)
		conn := f.openConnAs("a")
		stmt, err := conn.PrepareContext(withTenant(f.Context(), "a"), "select ?")
		require.NoError(f, err)
		for _, tenant := range []string{"a", "b", "c"} {
			require.NoError(f, f.queryOn(conn, tenant))
			row := stmt.QueryRowContext(withTenant(f.Context(), tenant+"2"), fake.Point{})
			require.NoError(f, row.Scan(new(int), new(string)))
		}
		assert.Equal(f, []string{"a", "a2", "b", "b2", "c", "c2"}, f.getQueryTenants())
	})
}

func TestCallThatCannotChangeItsKeyIsRefusedUnsent(t *testing.T) {
	type testCase struct {
		prepare          func(*fixture, *sql.Conn, context.Context) queryer
		tenant           string
		expectedText     string
		isDirectAccepted bool
		isInTx           bool
	}
	beginTx := func(f *fixture, conn *sql.Conn, ctx context.Context) queryer {
		tx, err := conn.BeginTx(ctx, nil)
		require.NoError(f, err)
		f.Cleanup(func() { _ = tx.Rollback() }) // The end of the test's context also rolls back.
		return tx
	}
	cases := map[string]testCase{
		"in a Tx": {prepare: beginTx, tenant: "b", expectedText: "its transaction's", isInTx: true},
		"after a SET": {prepare: func(f *fixture, conn *sql.Conn, ctx context.Context) queryer {
			require.NoError(f, getError(conn.ExecContext(ctx, "set a = 1")))
			return conn
		}, tenant: "b", expectedText: "session state"},
		"no key": {
			prepare:      func(_ *fixture, conn *sql.Conn, _ context.Context) queryer { return conn },
			expectedText: "no session key", isDirectAccepted: true,
		},
	}
	for name, wrapper := range wrapperNames {
		t.Run(name, func(t *testing.T) {
			runCases(t, cases, func(f *fixture, c testCase) {
				f.openUnderWrapper(wrapper, newKeyedTenantOptions()...)
				err := f.queryOn(c.prepare(f, f.openConnAs("a"), withTenant(f.Context(), "a")), c.tenant)
				if wrapper == "" && c.isDirectAccepted {
					assert.NoError(f, err)
					assert.Equal(f, []string{"a"}, f.getQueryTenants())
					return
				}
				assert.ErrorContains(f, err, c.expectedText)
				assert.Equal(f, wrapper != "" && !c.isInTx, errors.Is(err, driver.ErrBadConn))
				assert.Empty(f, f.getQueryTenants())
				assert.Zero(f, f.getStats().Closes, "a refusal keeps the connection")
			})
		})
	}
}

func TestCallWithAnotherKeyIsRefusedWhileRowsAreOpen(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newKeyedTenantOptions()...)
		conn := f.openConnAs("a")
		rows, err := conn.QueryContext(f.Context(), "select 1")
		require.NoError(f, err)
		assert.ErrorContains(f, f.queryOn(conn, "b"), "rows")
		require.NoError(f, errors.Join(rows.Close(), f.queryOn(conn, "b")))
		assert.Equal(f, []string{"a", "b"}, f.getQueryTenants())
	})
}

func TestSQLConnKeepsItsNewKeyAfterItsBorrowFails(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newKeyedTenantOptions()...)
		conn := f.openConnAs("a")
		f.server.FailCalls(fake.Exec, errConstraint)
		require.ErrorIs(f, f.queryOn(conn, "b"), errConstraint)
		f.server.SetFault(fake.Exec, nil)
		require.NoError(f, conn.QueryRowContext(f.Context(), "select 1").Scan(new(int), new(string)))
		assert.Equal(f, []string{"b"}, f.getQueryTenants())

		f.server.SetFault(fake.Exec, func(call fake.Call) error {
			return map[bool]error{true: errConstraint}[call.Args[0].Value == "c"]
		})
		require.ErrorIs(f, f.queryOn(conn, "c"), errConstraint)
		assert.NoError(f, f.queryOn(conn, "d"), "the failure of c's hook does not affect d")
	})
}

func TestWrapperThatHidesResetSessionNeverCrossesTenants(t *testing.T) {
	runCases(t, map[string]fakewrapper.Config{
		"caches statements":        {CachesStatements: true},
		"calls on a goroutine":     {CallsOnGoroutine: true, ConnectsOnGoroutine: true},
		"overrides only one query": {HidesContexts: true},
	}, func(f *fixture, config fakewrapper.Config) {
		config.HidesIsValid, config.HidesResetSession = true, true
		f.openPool(newKeyedTenantOptions()...)
		f.wrapDB(config)
		for _, tenant := range []string{"a", "b", "", "c"} {
			require.NoError(f, f.queryOn(f.db, tenant))
		}
		assert.Equal(f, []string{"a", "b", "", "c"}, f.getQueryTenants())
		if config.HidesContexts {
			err := getError(f.db.ExecContext(withTenant(f.Context(), "a"), "update t"))
			assert.ErrorContains(f, err, "without a context")
			assert.NotErrorIs(f, err, driver.ErrBadConn)
		}
	})
}

func TestDriverConnWithKeyNeedsWrapperThatForwardsResetSession(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper, newKeyedTenantOptions()...)
		err := f.openConnAs("a").Raw(func(raw any) error { return getError(pool.DriverConn(raw)) })
		assert.Equal(f, wrapper == "hides both", err != nil, err)
	})
}

func TestBorrowHookWithoutKeyFailsUnlessSQLDBCallsDirectly(t *testing.T) {
	runCases(t, wrapperNames, func(f *fixture, wrapper string) {
		f.openUnderWrapper(wrapper, newTenantHooks()...)
		assert.ErrorContains(f, getError(f.pool.Connect(f.Context())), "WithSessionKey")
		if err := f.queryOn(f.db, "a"); wrapper == "" {
			assert.NoError(f, err)
		} else {
			assert.ErrorContains(f, err, "WithSessionKey")
		}
		assert.Zero(f, f.getStats().Active)
	})
}

func TestSessionKeyWithReturnHookRunsBorrowHooksForEveryBorrow(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newKeyedTenantHooks()...)
		f.queryAsTenant("a")
		f.queryAsTenant("a")
		assert.Equal(f, []string{"set a", "clear a", "set a", "clear a"}, f.getHookCalls())
	})
}

func TestKeyChangeRollsBackAnyTransactionThatMayBeOpen(t *testing.T) {
	runCases(t, map[string]string{
		"BEGIN NOT DEFERRABLE": "BEGIN NOT DEFERRABLE", "a comment": "BEGIN -- rollback on error",
		"a procedure": "call start_work()", "a chain": "commit and chain",
	}, func(f *fixture, query string) {
		f.openPool(append(newKeyedTenantOptions(), pool.WithMaxSize(1))...)
		require.NoError(f, getError(f.db.ExecContext(withTenant(f.Context(), "a"), query)))
		f.queryAsTenant("b")
		var queries []string
		for _, call := range f.server.GetCalls(fake.Exec) {
			queries = append(queries, call.SQL)
		}
		assert.Equal(f, []string{"select set ?", query, "ROLLBACK", "select set ?"}, queries)
	})
}

func TestWrappersOwnStatementSharesTheBorrowOfItsCaller(t *testing.T) {
	setTenant := func(ctx context.Context, conn driver.ExecerContext) error {
		return getError(conn.ExecContext(ctx, "select set ?", []driver.NamedValue{{Ordinal: 1, Value: getTenant(ctx)}}))
	}
	for name, config := range wrappers {
		for _, limits := range leftoverLimits {
			t.Run(fmt.Sprint(name, " ", limits), func(t *testing.T) {
				runWithFixture(t, func(f *fixture) {
					f.server.SetFault(fake.Exec, delayBy(ms))
					f.server.SetFault(fake.Query, delayBy(ms))
					f.openPool(pool.WithMaxSize(4))
					config.BeforeStatement = setTenant
					f.wrapDB(config)
					f.db.SetMaxOpenConns(limits.open)
					f.db.SetMaxIdleConns(limits.idle)
					var wg sync.WaitGroup
					for tenant := range 8 {
						wg.Go(func() {
							for range 20 {
								assert.NoError(f, f.queryOn(f.db, fmt.Sprint(tenant)))
							}
						})
					}
					wg.Wait()
					var expected []string
					for _, call := range f.server.GetCalls(fake.Query) {
						expected = append(expected, getTenant(call.Ctx))
					}
					assert.Equal(f, expected, f.getQueryTenants())
				})
			})
		}
	}
}

func TestPoolInAPoolIsAnError(t *testing.T) {
	runCases(t, map[string]func(*pool.Connector) driver.Connector{
		"directly":       func(c *pool.Connector) driver.Connector { return c },
		"with a wrapper": func(c *pool.Connector) driver.Connector { return fakewrapper.Config{}.Wrap(c) },
		"with a wrapper that drops the context": func(c *pool.Connector) driver.Connector {
			wrapper := fakewrapper.Config{}.Wrap(c)
			return connectFunc(
				func(context.Context) (driver.Conn, error) { return wrapper.Connect(context.Background()) },
			)
		},
	}, func(f *fixture, wrap func(*pool.Connector) driver.Connector) {
		f.openPool()
		db := closeOnCleanup(f, sql.OpenDB(pool.NewConnector(wrap(f.pool), discardLogs)))
		assert.ErrorContains(f, db.PingContext(f.Context()), "the inner connector is itself a pool")
		assert.Zero(f, f.getStats().Active)
	})
}

func TestIsValidInsideRawLeavesTheSQLConnUsable(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		conn := f.openConnAs("")
		require.NoError(f, conn.Raw(func(raw any) error {
			raw.(driver.Validator).IsValid()
			return nil
		}))
		assert.NoError(f, f.queryOn(conn, ""))
		require.Error(f, conn.Raw(func(any) error { return driver.ErrBadConn }))
		assert.Equal(f, 2, f.mustQuery(), "the earlier IsValid does not hide the discard")
	})
}

func TestGoexitInUserCodeLeaksNoSlot(t *testing.T) {
	exitOnce := func() func() {
		hasExited := false
		return func() {
			if !hasExited {
				hasExited = true
				runtime.Goexit()
			}
		}
	}
	asHook := func(exit func()) pool.Hook {
		return func(context.Context, pool.Session) error {
			exit()
			return nil
		}
	}
	runCases(t, map[string]func(exit func()) pool.Option{
		"borrow hook": func(exit func()) pool.Option { return pool.WithBorrowHook(asHook(exit)) },
		"return hook": func(exit func()) pool.Option { return pool.WithReturnHook(asHook(exit)) },
		"Wait observer": func(exit func()) pool.Option {
			return pool.WithObserver(pool.Observer{Wait: func(pool.WaitEvent) { exit() }})
		},
		"Borrow observer": func(exit func()) pool.Option {
			return pool.WithObserver(pool.Observer{Borrow: func(pool.BorrowEvent) { exit() }})
		},
		"Return observer": func(exit func()) pool.Option {
			return pool.WithObserver(pool.Observer{Return: func(pool.ReturnEvent) { exit() }})
		},
	}, func(f *fixture, newOption func(func()) pool.Option) {
		f.openPool(pool.WithMaxSize(1), newOption(exitOnce()))
		var wg sync.WaitGroup
		wg.Go(func() {
			_, _ = f.db.Exec("update t")
			f.Error("the goroutine did not exit")
		})
		wg.Wait()
		assert.Zero(f, f.getStats().Active)
		assert.Equal(f, 2, f.mustQuery())
	})
}
