package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// dbOpeners holds the ways to open a sql.DB over the pool, each of which calls Connect
// with a different stack. Their tests fail if a Go release renames a frame that the pool detects.
var dbOpeners = map[string]func(*fixture) *sql.DB{
	"OpenDB": func(f *fixture) *sql.DB { return f.db },
	"a wrapper": func(f *fixture) *sql.DB {
		return closeOnCleanup(f, sql.OpenDB(wrappers["forwards all"].Wrap(f.pool)))
	},
	"Register": func(f *fixture) *sql.DB {
		name := newDriverName()
		pool.Register(name, f.pool)
		db, err := sql.Open(name, "")
		require.NoError(f, err)
		return closeOnCleanup(f, db)
	},
}

func closeOnCleanup(f *fixture, db *sql.DB) *sql.DB {
	f.Cleanup(func() { _ = db.Close() })
	return db
}

func TestConnDiscardedBySQLDBIsClosed(t *testing.T) {
	runCases(t, dbOpeners, func(f *fixture, openDB func(*fixture) *sql.DB) {
		f.openPool()
		db := openDB(f)
		runInRaw := func(callback func() error) {
			conn, err := db.Conn(f.Context())
			require.NoError(f, err)
			defer conn.Close()
			_ = conn.Raw(func(any) error { return callback() })
		}
		runInRaw(func() error { return errors.New("harmless") })
		assert.Equal(f, 1, f.mustQuery())
		runInRaw(func() error { return driver.ErrBadConn })
		assert.Equal(f, 2, f.mustQuery())
		assert.Panics(f, func() { runInRaw(func() error { panic("in Raw") }) })
		assert.Equal(f, 3, f.mustQuery())
	})
}

func TestConnectFromSQLDBOpenerDefersBorrowToFirstCall(t *testing.T) {
	runCases(t, dbOpeners, func(f *fixture, openDB func(*fixture) *sql.DB) {
		f.openPool()
		db := openDB(f)
		db.SetMaxOpenConns(1)
		held, err := db.Conn(f.Context())
		require.NoError(f, err)
		var next *sql.Conn
		waitForConn := startAsync(func() (err error) {
			next, err = db.Conn(f.Context())
			return err
		})
		require.NoError(f, held.Close())
		require.NoError(f, waitForConn())
		defer next.Close()
		assert.Zero(f, f.getStats().Active)

		ctx := context.WithValue(f.Context(), tenantKey{}, "b")
		_, err = next.ExecContext(ctx, "update t", fake.Hint{}, int8(7), fake.Point{})
		require.NoError(f, err)
		assert.Equal(f, "b", f.server.GetCalls(fake.Reset)[0].Ctx.Value(tenantKey{}))
		assert.Equal(f, []driver.NamedValue{
			{Ordinal: 1, Value: int64(7)}, {Ordinal: 2, Value: fake.Point{}},
		}, f.server.GetCalls(fake.Exec)[0].Args)
	})
}

func TestConnectionIsActiveOnlyWhileInUse(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.db.SetMaxIdleConns(100)
		rows, err := f.db.Query("select 1")
		require.NoError(f, err)
		tx, err := f.db.Begin()
		require.NoError(f, err)
		stmt, err := f.db.Prepare("select 2")
		require.NoError(f, err)
		defer stmt.Close()
		assert.Equal(f, 2, f.getStats().Active)
		require.NoError(f, errors.Join(rows.Err(), rows.Close(), tx.Commit()))
		assert.Zero(f, f.getStats().Active)
		assert.Zero(f, f.db.Stats().OpenConnections)
	})
}

func TestClosedHandleMakesNoDriverCalls(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		ctx, closedHandle := f.Context(), f.borrowConn().(poolConn)
		stmt, err := closedHandle.PrepareContext(ctx, "select 1")
		require.NoError(f, err)
		rows, err := closedHandle.QueryContext(ctx, "select 2", nil)
		require.NoError(f, err)
		result, err := closedHandle.ExecContext(ctx, "update t", []driver.NamedValue{{Ordinal: 1}})
		require.NoError(f, err)
		tx, err := closedHandle.BeginTx(ctx, driver.TxOptions{})
		require.NoError(f, err)
		require.NoError(f, errors.Join(rows.Close(), tx.Commit(), closedHandle.Close()))

		defer f.borrowConn().Close()
		for _, op := range []fake.Op{
			fake.Ping, fake.Reset, fake.Prepare, fake.CloseStmt, fake.Exec, fake.Query, fake.Next, fake.CloseRows,
			fake.Begin, fake.Commit, fake.Rollback, fake.Result,
		} {
			f.server.SetFault(op, func(fake.Call) error { f.Errorf("%s reached the driver", op); return nil })
			defer f.server.SetFault(op, nil)
		}
		for _, err := range []error{
			closedHandle.Ping(ctx), closedHandle.ResetSession(ctx), tx.Commit(), tx.Rollback(), rows.Next(nil),
			getError(closedHandle.ExecContext(ctx, "update t", nil)),
			getError(closedHandle.QueryContext(ctx, "select 1", nil)),
			getError(closedHandle.PrepareContext(ctx, "select 3")),
			getError(closedHandle.BeginTx(ctx, driver.TxOptions{})),
			getError(stmt.(driver.StmtExecContext).ExecContext(ctx, nil)), getError(pool.DriverConn(closedHandle)),
		} {
			assert.ErrorIs(f, err, sql.ErrConnDone)
		}
		assert.NoError(f, errors.Join(closedHandle.Close(), stmt.Close(), rows.Close()))
		affected, err := result.RowsAffected()
		assert.NoError(f, err)
		assert.EqualValues(f, 1, affected)
		assert.Equal(f, 1, f.getStats().Active)
	})
}

func getError[T any](_ T, err error) error { return err }

func TestConnReturnedInUnknownStateIsClosed(t *testing.T) {
	runCases(t, map[string]func(*fixture){
		"returned in a transaction": func(f *fixture) {
			conn := f.borrowConn().(poolConn)
			require.NoError(f, errors.Join(getError(conn.BeginTx(f.Context(), driver.TxOptions{})), conn.Close()))
		},
		"returned with open rows": func(f *fixture) {
			conn := f.borrowConn().(poolConn)
			require.NoError(f, errors.Join(getError(conn.QueryContext(f.Context(), "select 1", nil)), conn.Close()))
			assert.Equal(f, 1, f.server.CountCalls(fake.CloseRows))
		},
		"a failed rollback": func(f *fixture) {
			f.server.FailCalls(fake.Rollback, errConstraint)
			tx, _ := f.db.Begin()
			assert.Equal(f, errConstraint, tx.Rollback())
		},
		"a panic in the driver": func(f *fixture) {
			f.server.SetFault(fake.Query, forFirstConns(1, func(fake.Call) error { panic("driver bug") }))
			assert.PanicsWithValue(f, "driver bug", func() { f.mustQuery() })
		},
	}, func(f *fixture, useConn func(*fixture)) {
		f.openPool(pool.WithMaxSize(1))
		useConn(f)
		assert.Equal(f, 1, f.server.CountCalls(fake.Close), "the connection is closed synchronously")
		assert.Equal(f, 2, f.mustQuery())
	})
}

func TestRollbackErrorAfterSQLiteAutoRollbackKeepsConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		f.server.FailCalls(fake.Rollback, errors.New("cannot rollback - no transaction is active"))
		tx, _ := f.db.Begin()
		require.Error(f, tx.Rollback())
		assert.Equal(f, 1, f.mustQuery())
	})
}

func TestResetRunsOnceBeforeEachReuseWithTheBorrowersContext(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithInitialSize(1))
		for tenant, idleTime := range []time.Duration{time.Minute, 0, time.Minute} {
			f.advanceTime(idleTime)
			require.NoError(f, getError(f.runQuery(context.WithValue(f.Context(), tenantKey{}, tenant))))
		}
		resets := f.server.GetCalls(fake.Reset)
		require.Len(f, resets, 2)
		assert.Equal(f, 1, resets[0].Ctx.Value(tenantKey{}))
		assert.Equal(f, 2, resets[1].Ctx.Value(tenantKey{}))

		f.server.FailCalls(fake.Reset, errors.New("database/sql ignores this"))
		assert.Equal(f, 1, f.mustQuery())
		f.server.FailCalls(fake.Reset, driver.ErrBadConn)
		assert.Equal(f, 2, f.mustQuery())
	})
}

func TestDriverConnReturnsInnerConnForEachDBOpener(t *testing.T) {
	runCases(t, dbOpeners, func(f *fixture, openDB func(*fixture) *sql.DB) {
		f.openPool()
		conn, err := openDB(f).Conn(f.Context())
		require.NoError(f, err)
		defer conn.Close()
		require.NoError(f, conn.Raw(func(raw any) error {
			assert.Equal(f, 1, f.getConnID(raw.(driver.Conn)))
			return nil
		}))
		assert.ErrorContains(f, getError(pool.DriverConn(conn)), "not *sql.Conn")
	})
}
