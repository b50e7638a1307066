package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// reusedContext is one pointer for many requests, as in gin and fasthttp.
type reusedContext struct{ context.Context }

func queryOnConn(ctx context.Context, db *sql.DB) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	return errors.Join(conn.QueryRowContext(ctx, "select 1").Scan(new(int), new(string)), conn.Close())
}

var tenantConfigs = map[string]func() []pool.Option{
	"borrow and return hooks": newKeyedTenantHooks, "borrow hook": newKeyedTenantOptions,
}

func TestReusedContextPointerRunsAsEachRequestsTenant(t *testing.T) {
	runCases(t, tenantConfigs, func(f *fixture, getOptions func() []pool.Option) {
		f.openUnderWrapper("hides both", getOptions()...)
		ctx := new(reusedContext)
		for _, tenant := range []string{"a", "b"} {
			ctx.Context = withTenant(f.Context(), tenant)
			require.NoError(f, queryOnConn(ctx, f.db))
			synctest.Wait() // database/sql reads the context on a goroutine of the rows.
		}
		assert.Equal(f, []string{"a", "b"}, f.getQueryTenants())
	})
}

func TestRollbackOfAnEarlierCallersRawTxRunsTheHooksAgain(t *testing.T) {
	for _, rollback := range []string{"rollback", "rollback to s", "commit"} {
		runWithFixture(t, func(f *fixture) {
			f.openPool(newTenantHooks()[0])
			require.NoError(f, getError(f.db.ExecContext(withTenant(f.Context(), "a"), "begin")))
			conn, err := f.db.Conn(withTenant(f.Context(), "b"))
			require.NoError(f, err)
			defer conn.Close()
			assert.ErrorContains(f, getError(conn.ExecContext(f.Context(), rollback+"; select 1")), "was not sent")
			require.NoError(f, getError(conn.ExecContext(f.Context(), rollback)))
			require.NoError(f, conn.QueryRowContext(f.Context(), "select 1").Scan(new(int), new(string)))
			calls := f.server.GetCalls(fake.Exec)
			assert.Equal(f, rollback, calls[len(calls)-2].SQL)
			assert.Equal(f, "b", calls[len(calls)-1].Args[0].Value)
		})
	}
}

func TestQueuedSQLConnWithoutItsContextGetsAnError(t *testing.T) {
	type testCase struct {
		opts                   []pool.Option
		hasTenant, expectsFail bool
	}
	runCases(t, map[string]testCase{
		"session key":              {newKeyedTenantOptions(), false, true},
		"hooks":                    {newTenantHooks(), false, true},
		"session key, with tenant": {newKeyedTenantOptions(), true, false},
		"hooks, with tenant":       {newTenantHooks(), true, false},
		"a hook that reads nothing": {
			[]pool.Option{pool.WithBorrowHook(func(context.Context, pool.Session) error { return nil })}, false,
			false,
		},
		"no hooks": {nil, false, false},
	}, func(f *fixture, c testCase) {
		f.openPool(c.opts...)
		f.db.SetMaxOpenConns(1)
		held, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		tenantCtx, callCtx := withTenant(f.Context(), "a"), f.Context()
		if c.hasTenant {
			callCtx = tenantCtx
		}
		var conn *sql.Conn
		getConnErr, getQueryErr := startAsync(func() (err error) {
			conn, err = f.db.Conn(tenantCtx)
			return err
		}), func() error { return conn.QueryRowContext(callCtx, "select 1").Scan(new(int), new(string)) }
		require.NoError(f, errors.Join(held.Close(), getConnErr()))
		defer conn.Close()
		if err := getQueryErr(); c.expectsFail {
			assert.ErrorContains(f, err, "SetMaxOpenConns")
			assert.Zero(f, f.server.CountCalls(fake.Query))
		} else {
			assert.NoError(f, err)
		}
	})
}

func TestPgxResetRunsBeforeTheFirstBorrow(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("pgx"))
		f.server.FailCalls(fake.Reset, errConstraint)
		require.ErrorIs(f, getError(f.runQuery(f.Context())), errConstraint)
		assert.Equal(f, []int{1, 0}, []int{f.server.CountCalls(fake.Connect), f.server.CountCalls(fake.Query)})

		f.server.SetFault(fake.Reset, nil)
		f.queryAsTenant("a")
		resets := f.server.GetCalls(fake.Reset)
		require.Len(f, resets, 2)
		assert.Equal(f, "a", resets[1].Ctx.Value(tenantKey{}))
	})
}

type (
	loginKey  struct{}
	loggerKey struct{}
	// loginConn is the connection of a driver that is defined in this package, like its context keys.
	loginConn struct{ ping func() error }
)

func (loginConn) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (loginConn) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
func (loginConn) Close() error                        { return nil }
func (c loginConn) Ping(context.Context) error        { return c.ping() }

func TestPerRequestLoginInContextIsRefused(t *testing.T) {
	pingCount := 0
	db := sql.OpenDB(pool.NewConnector(connectFunc(func(ctx context.Context) (driver.Conn, error) {
		_, _, _ = ctx.Value(loginKey{}), ctx.Value(loggerKey{}), ctx.Value(fake.Hint{})
		return loginConn{func() error { pingCount++; return nil }}, nil
	})))
	defer db.Close()
	for range 2 { // The first borrow opens the connection.
		assert.ErrorContains(
			t, db.PingContext(context.WithValue(t.Context(), loginKey{}, "scott")), fmt.Sprintf("%T", loginKey{}),
		)
	}
	assert.Zero(t, pingCount)
	for _, key := range []any{tenantKey{}, loggerKey{}, fake.Hint{}} {
		assert.NoError(t, db.PingContext(context.WithValue(t.Context(), key, "a")), "%T", key)
	}
}

func TestTracersContextKeyIsNotRefused(t *testing.T) {
	server := fake.New(fake.Full)
	db := sql.OpenDB(pool.NewConnector(connectFunc(func(ctx context.Context) (driver.Conn, error) {
		_ = ctx.Value(loginKey{})
		conn, err := server.Connect(ctx)
		return struct{ poolConn }{conn.(poolConn)}, err
	})))
	defer db.Close()
	assert.NoError(t, db.PingContext(context.WithValue(t.Context(), loginKey{}, "a span")))
}
