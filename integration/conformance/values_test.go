package conformance

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"math"
	"time"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const insertAllTypes = "insert into kinds values (?, ?, ?, ?, ?, ?, ?, ?)"

func createTypesTable(r *run) {
	r.dropTable("kinds")
	r.mustExec(r.other,
		"create table kinds (id integer not null, whole bigint, fraction double precision, price decimal(8, 2), "+
			"words varchar(30), bytes "+r.dialect.blob+", flag boolean, moment "+r.dialect.timestamp+")")
}

func testTypesAndNulls(r *run) {
	type label string
	createTypesTable(r)
	moment := time.Date(2024, 2, 29, 23, 59, 58, 123456000, time.UTC)
	rows := [][]any{
		{1, int64(math.MinInt64), 1.5, "12.34", "naïve 'ü' ?", []byte{0, 255}, true, moment},
		{2, nil, nil, nil, nil, nil, nil, nil},
		{3, uint8(0), float32(0), 0, "", []byte{}, false, &moment},
		{
			4, sql.NullInt64{}, sql.Null[float64]{V: -2, Valid: true}, (*string)(nil), label("x"), []byte(nil),
			sql.NullBool{}, sql.NullTime{},
		},
	}
	insert, byID := r.prepare(r.db, insertAllTypes), r.prepare(r.db, "select * from kinds where id = ?")
	for _, row := range rows {
		require.NoError(r, r.exec(r.db, insertAllTypes, row...))
		require.NoError(r, r.recordResult(insert.Exec(row...)))
		assert.Len(r, r.query(r.db, "select * from kinds where id = ?", row[0]).rows, 2)
		assert.Len(r, r.recordRows(byID.Query(row[0])).rows, 2)
	}
	assert.Len(r, r.query(r.db, "select * from kinds order by id").rows, 2*len(rows))

	var (
		whole int8
		words sql.NullString
		when  sql.NullTime
	)
	for _, row := range rows {
		err := r.db.QueryRow(r.rebind("select words, moment, whole from kinds where id = ?"), row[0]).Scan(&words,
			&when, &whole)
		r.record("scan", words, when, whole, err)
	}
}

func testChangingArgumentTypes(r *run) {
	const query = "select name, coalesce(?, name) from item where id = ?"
	stmt := r.prepare(r.db, query)
	for _, args := range [][]any{{nil, 1}, {"a", "2"}, {[]byte("b"), 1.0}, {7, int64(3)}, {true, nil}, {nil, 1}} {
		r.query(r.db, query, args...)
		r.recordRows(stmt.Query(args...))
	}
	assert.Len(r, r.recordRows(stmt.Query("a", 2)).rows, 1)
}

type failingValuer struct{}

var errBadValue = errors.New("bad value")

func (failingValuer) Value() (driver.Value, error) { return nil, errBadValue }

func testUnusualArguments(r *run) {
	stmt := r.prepare(r.db, selectItem)
	for _, args := range [][]any{
		{}, {1, 2}, {struct{ X int }{}}, {[]int{1}}, {uint64(math.MaxUint64)}, {sql.Named("id", 1)}, {sql.Out{}},
		{failingValuer{}},
	} {
		r.query(r.db, selectItem, args...)
		r.recordRows(stmt.Query(args...))
		r.record("exec", r.exec(r.db, "update item set name = name where id = ?", args...) == nil)
	}
	r.query(r.db, selectByName, sql.Named("id", 2))
	assert.ErrorIs(r, r.query(r.db, selectItem, failingValuer{}).err, errBadValue)
}

func testPgxArguments(r *run) {
	for range 2 {
		assert.Len(r, r.query(r.db, "select * from item where id = any(?) order by id", []int32{1, 2}).rows, 2)
		assert.Len(r, r.query(r.db, "select * from item where id = @id", pgx.NamedArgs{"id": 1}).rows, 1)
		assert.Len(r, r.query(r.db, selectItem, pgx.QueryExecModeSimpleProtocol, 1).rows, 1)
	}
}

func testColumnTypes(r *run) {
	createTypesTable(r)
	r.mustExec(r.db, insertAllTypes, 1, 2, 3.5, "4.25", "five", []byte{6}, true, time.Unix(7, 0).UTC())
	describe := func(rows *sql.Rows, err error) {
		require.NoError(r, err)
		columns, err := rows.ColumnTypes()
		require.NoError(r, err)
		require.Len(r, columns, 8)
		for _, c := range columns {
			length, hasLength := c.Length()
			precision, scale, hasSize := c.DecimalSize()
			nullable, hasNullable := c.Nullable()
			r.record(c.Name(), c.DatabaseTypeName(), c.ScanType(), length, hasLength, precision, scale, hasSize,
				nullable, hasNullable)
		}
		r.recordRows(rows, nil)
	}
	query := r.rebind("select * from kinds where id = ?")
	stmt := r.prepare(r.db, query)
	describe(r.db.Query("select * from kinds"))
	for _, id := range []int{1, 2, 1} {
		describe(r.db.Query(query, id))
		describe(stmt.Query(id))
	}
}

func testResults(r *run) {
	first, err := r.db.Exec(r.rebind(insertItem), 10, "ten")
	require.NoError(r, err)
	require.NoError(r, r.exec(r.db, insertItem, 11, "eleven"))
	require.NoError(r, r.exec(r.db, "update item set name = 'x' where id < ?", 11))
	require.NoError(r, r.exec(r.db, "delete from item where id = ?", 99))
	require.NoError(r, r.recordResult(first, nil)) // It is read after other statements have used its connection.
}

// assertDriverError asserts that err is not wrapped, because GORM and others assert its type directly.
func (r *run) assertDriverError(err error) {
	r.Helper()
	if r.dialect == duckDBSQL { // The driver itself wraps some errors. The transcript has their types.
		assert.ErrorAs(r, err, new(*duckdb.Error))
	} else {
		assert.IsType(r, r.driverError, err)
	}
}

func testDriverErrors(r *run) {
	isSessionKept := r.markSession()
	insert := r.prepare(r.db, insertItem)
	for range 2 {
		r.assertDriverError(r.exec(r.db, insertItem, 1, "again"))
		r.assertDriverError(r.recordResult(insert.Exec(1, "again")))
		require.Error(r, r.query(r.db, "select * from missing where id = ?", 1).err)
		require.Error(r, r.query(r.db, "select from where ?", 1).err)
		r.assertDriverError(r.exec(r.db, "nonsense"))
	}
	_, err := r.db.Prepare("select * from missing")
	r.record("prepare", err)
	// The third row overflows.
	r.query(r.db, "select abs(-9223372036854775805 - id) from item where id > ? order by id", 0)
	assert.Same(r, sql.ErrNoRows, r.db.QueryRow(r.rebind("select id from item where id = ?"), 99).Scan(new(int)))
	require.NoError(r, r.recordResult(insert.Exec(4, "four")))
	assert.True(r, isSessionKept())
}

func testMultipleStatements(r *run) {
	require.NoError(r, r.exec(r.db, "insert into item values (4, 'a;b'); insert into item values (5, 'c')"))
	assert.EqualValues(r, 5, r.countItems(r.other))
	r.query(r.db, "select id from item where id = 1; select name, id from item where id = 2")
	for _, id := range []int{10, 20} {
		r.record("bound",
			r.exec(r.db, "insert into item (id) values (?); insert into item (id) values (?)", id, id+1) == nil)
		stmt, err := r.db.Prepare("update item set id = id + 100 where id = 4; delete from item where id = 5")
		if r.record("prepare", err); err == nil {
			r.record("prepared", r.recordResult(stmt.Exec()), stmt.Close())
		}
	}
	r.query(r.other, "select * from item order by id")
}
