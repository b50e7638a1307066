package conformance

import (
	"database/sql/driver"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"

	"github.com/pool/pool"
)

// withDriverConn works with and without the pool, as pool.DriverConn does.
func (r *run) withDriverConn(use func(driver.Conn) error) error {
	conn := r.openConn()
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		driverConn, err := pool.DriverConn(raw)
		require.NoError(r, err)
		return use(driverConn)
	})
}

func testRaw(r *run) {
	r.record("driver", reflect.TypeOf(r.db.Driver()))
	isSessionKept := r.markSession()
	assert.Same(r, errBadValue, r.withDriverConn(func(driverConn driver.Conn) error {
		r.record("connection", reflect.TypeOf(driverConn))
		return errBadValue
	}))
	assert.True(r, isSessionKept())

	assert.Same(r, driver.ErrBadConn, r.withDriverConn(func(driver.Conn) error { return driver.ErrBadConn }))
	assert.False(r, isSessionKept())

	isSessionKept = r.markSession()
	assert.Panics(r, func() { _ = r.withDriverConn(func(driver.Conn) error { panic("in Raw") }) })
	assert.False(r, isSessionKept())
	assert.EqualValues(r, 3, r.countItems(r.db))
}

// modernc's helpers call Unwrap to reach the driver's connection.
func testModerncLimit(r *run) {
	conn := r.openConn()
	defer conn.Close()
	_, err := sqlite.Limit(conn, sqlitelib.SQLITE_LIMIT_COLUMN, 2)
	require.NoError(r, err)
	assert.ErrorContains(r, r.query(conn, "select 1, 2, 3").err, "too many columns")
}

func testCopyThroughStatement(r *run) {
	copyIn := func(ids ...int) error {
		tx := r.begin(r.Context())
		stmt := r.prepare(tx, "COPY item (id, name) FROM STDIN")
		for _, id := range ids {
			require.NoError(r, r.recordResult(stmt.Exec(id, "tab\tand\nline")))
		}
		err := r.recordResult(stmt.Exec())
		r.record("end", stmt.Close(), tx.Commit())
		return err
	}
	require.NoError(r, copyIn(4, 5))
	assert.IsType(r, r.driverError, copyIn(6, 1))
	require.NoError(r, copyIn(7))
	assert.Len(r, r.query(r.db, "select * from item order by id").rows, 6)
}

func testCopyThroughRaw(r *run) {
	copyIn := func(rows ...[]any) error {
		return r.withDriverConn(func(driverConn driver.Conn) error {
			n, err := driverConn.(*stdlib.Conn).Conn().CopyFrom(r.Context(), pgx.Identifier{"item"},
				[]string{"id", "name"}, pgx.CopyFromRows(rows))
			r.record("copied", n, err)
			return err
		})
	}
	require.NoError(r, copyIn([]any{4, "four"}, []any{5, nil}))
	assert.IsType(r, r.driverError, copyIn([]any{1, "again"}))
	assert.Len(r, r.query(r.db, "select * from item order by id").rows, 5)
}
