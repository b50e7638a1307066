package conformance

import (
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A server determines parameter types and some literals when it parses a statement. These
// scenarios return wrong values if a closed statement is reused.

const insertValue = "insert into value_of values (?)"

// assertInsertAfterTypeChanges closes a statement, changes the column's type from another
// client, and checks the value that insert then stores.
func (r *run) assertInsertAfterTypeChanges(label string, insert func(value any)) {
	for _, change := range []struct {
		from, to string
		value    any
	}{
		{"float4", "float8", 1234567.891},
		{"integer", "text", "007"},
	} {
		for runs := range 3 {
			r.mustExec(r.other, "drop table if exists value_of")
			r.mustExec(r.other, "create table value_of (v "+change.from+")")
			r.execAndClose(r.db, runs, insertValue, 1)
			r.mustExec(r.other, "delete from value_of")
			r.mustExec(r.other, fmt.Sprintf(r.dialect.retype, "value_of", change.to))

			insert(change.value)
			assert.Equal(r, fmt.Sprintf("%.11v", change.value),
				r.queryString(r.other, "select concat(v, '') from value_of"), "%s, after %d runs", label, runs)
			r.query(r.other, "select concat(v, '') from value_of")
		}
	}
}

func testPrepareAfterTypeChange(r *run) {
	r.assertInsertAfterTypeChanges("db.Prepare", func(value any) { r.execAndClose(r.db, 1, insertValue, value) })
	r.assertInsertAfterTypeChanges("db.Prepare, run on another connection", func(value any) {
		isSessionKept := r.openConn()
		stmt := r.prepare(r.db, insertValue)
		defer stmt.Close()
		require.NoError(r, isSessionKept.Close())
		r.mustExecStmt(stmt, value)
	})
	r.assertInsertAfterTypeChanges("tx.Stmt", func(value any) {
		stmt := r.prepare(r.db, insertValue)
		defer stmt.Close()
		r.runInTx(func(tx *sql.Tx) { r.mustExecStmt(tx.Stmt(stmt), value) })
	})
	r.assertInsertAfterTypeChanges("tx.Prepare", func(value any) {
		r.runInTx(func(tx *sql.Tx) { r.execAndClose(tx, 1, insertValue, value) })
	})
	r.assertInsertAfterTypeChanges("conn.Prepare", func(value any) {
		r.runOnConn(func(conn *sql.Conn) { r.execAndClose(conn, 1, insertValue, value) })
	})
}

// pgx runs a prepared statement for any call with the same text.
func testAdHocAfterTypeChange(r *run) {
	const uncached = pgx.QueryExecModeDescribeExec // or pgx's own cache would be as stale
	r.assertInsertAfterTypeChanges("Exec", func(value any) { r.mustExec(r.db, insertValue, uncached, value) })
	r.assertInsertAfterTypeChanges("Query", func(value any) {
		require.NoError(r, r.query(r.db, insertValue, uncached, value).err)
	})
	r.assertInsertAfterTypeChanges("tx.Exec", func(value any) {
		r.runInTx(func(tx *sql.Tx) { r.mustExec(tx, insertValue, uncached, value) })
	})
	r.assertInsertAfterTypeChanges("named arguments", func(value any) {
		r.mustExec(r.db, "insert into value_of values (@v)", uncached, pgx.NamedArgs{"v": value})
	})
	r.assertInsertAfterTypeChanges("Raw", func(value any) {
		require.NoError(r, r.withDriverConn(func(driverConn driver.Conn) error {
			_, err := driverConn.(*stdlib.Conn).Conn().Exec(r.Context(), r.rebind(insertValue), uncached, value)
			return err
		}))
	})
}

// While a statement is open, pgx uses it for ad hoc calls with the same query, and adds no entry
// to its own cache. Such an entry would keep the old parameter type and store "007" as "7".
func testAdHocCallWithOpenStatement(r *run) {
	for callCount := range uncachedAdHocCalls {
		stored := r.insertAfterAdHocCalls(callCount)
		r.record("stored", stored)
		assert.Equal(r, "007", stored, "after %d ad hoc calls", callCount)
	}
}

// insertAfterAdHocCalls runs insertValue ad hoc callCount times while it is also an open statement.
// It then closes that, changes the column to text, inserts "007" and returns the stored value.
func (r *run) insertAfterAdHocCalls(callCount int) string {
	r.mustExec(r.other, "drop table if exists value_of")
	r.mustExec(r.other, "create table value_of (v integer)")
	query := fmt.Sprintf("%s /* %d */", insertValue, callCount) // Not yet in pgx's own cache.
	stmt := r.prepare(r.db, query)
	for range callCount {
		r.mustExec(r.db, query, 1)
	}
	require.NoError(r, stmt.Close())
	r.mustExec(r.other, "truncate value_of; alter table value_of alter column v type text")
	r.mustExec(r.db, query, "007")
	return r.queryString(r.other, "select v from value_of")
}

func testExecModeAfterStatement(r *run) {
	const query = "select rtrim(current_query()) where 7 = ?"
	r.execAndClose(r.db, 2, query, 7)
	// The pool appends a space, so that pgx does not match the query to the cached statement.
	sent := r.queryString(r.db, query, pgx.QueryExecModeSimpleProtocol, 7)
	r.record("sent", sent)
	assert.NotContains(r, sent, "$1")
}

func testNowLiteral(r *run) {
	const (
		times           = 10
		withArgument    = "insert into moment values (?, 'now')"
		withoutArgument = "insert into moment values (0, 'now')"
	)
	variants := []struct {
		name   string
		insert func()
	}{
		{"db.Prepare", func() { r.execAndClose(r.db, 1, withArgument, 1) }},
		{"db.Prepare, run twice", func() { r.execAndClose(r.db, 2, withArgument, 1) }},
		{"tx.Prepare", func() { r.runInTx(func(tx *sql.Tx) { r.execAndClose(tx, 1, withArgument, 1) }) }},
		{"conn.Prepare", func() { r.runOnConn(func(conn *sql.Conn) { r.execAndClose(conn, 1, withArgument, 1) }) }},
		{"ad hoc with no argument", func() { r.mustExec(r.db, withoutArgument) }},
		{"ad hoc", func() { r.mustExec(r.db, withArgument, 1) }},
	}
	r.mustExec(r.other, "create table if not exists moment (id integer, at timestamptz)")
	for _, variant := range variants {
		r.execAndClose(r.db, 2, withArgument, 1)
		r.execAndClose(r.db, 2, withoutArgument)
		r.mustExec(r.other, "delete from moment")
		for range times {
			variant.insert()
		}
		distinct := r.queryInt(r.other, "select count(distinct at) from moment")
		if r.driver != "pgx" || variant.name != "ad hoc" { // See testAdHocNowLiteralAfterStatement.
			r.record(variant.name, distinct)
			assert.EqualValues(r, times, distinct, variant.name)
		}
	}
}

// The two time zones are 26 hours apart, and so never have the same date.
func testDayLiterals(r *run) {
	// Inside a function, the pool cannot detect the change and invalidate its cache.
	r.mustExec(r.other,
		"create or replace function move_to(zone text) returns text return set_config('timezone', zone, false)")
	for _, day := range []string{"today", "Tomorrow", "YESTERDAY"} {
		dateIn := func(zone string) string {
			r.queryString(r.db, "select move_to(?)", zone)
			return r.queryString(r.db, "select '"+day+"'::date::text where 1 = ?", 1)
		}
		moved := dateIn("Etc/GMT+12") != dateIn("Etc/GMT-14")
		r.record(day, moved)
		assert.Equal(r, r.driver != "pgx", moved, day) // pgx has a cache of its own.
	}
}

// shadowItemTable runs selectItem ad hoc and prepared, and then shadows the table with an empty one.
func (r *run) shadowItemTable() {
	r.markSession() // The session's first temporary table has every statement planned again.
	for range 2 {
		assert.Len(r, r.query(r.db, selectItem, 1).rows, 1)
		assert.Len(r, r.selectWithNewStmt().rows, 1)
	}
	r.mustExec(r.db, "select * into temp item from item where false")
}

func testSelectIntoShadowsTable(r *run) {
	r.shadowItemTable()
	if r.driver != "pgx" { // See testAdHocCallAfterTableIsShadowed.
		r.query(r.db, selectItem, 1)
	}
	assert.Empty(r, r.selectWithNewStmt().rows)
}

// MySQL's statements keep the type that a variable had, and would round 2.75.
func testUserVariableTypeChange(r *run) {
	const query = "select concat(@v) from dual where 1 = ?"
	for _, value := range []string{"1", "1", "2.75"} {
		r.mustExec(r.db, "set @v = "+value)
		actual := r.queryString(r.db, query, 1)
		r.record("ad hoc", actual)
		assert.Regexp(r, "^"+value, actual)
	}
	for _, value := range []string{"1", "1", "2.75"} {
		r.mustExec(r.db, "set @v = "+value)
		stmt := r.prepare(r.db, query)
		assert.Regexp(r, "^"+value, fmt.Sprintf("%s", r.recordRows(stmt.Query(1)).rows[0][0]))
		require.NoError(r, stmt.Close())
	}
}
