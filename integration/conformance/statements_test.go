package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	addColumn    = "alter table item add column extra integer"
	renameColumn = "alter table item rename column extra to spare"
	dropColumn   = "alter table item drop column spare"
)

// selectWithNewStmt runs selectItem through a statement that it prepares and closes.
func (r *run) selectWithNewStmt() queryResult {
	stmt := r.prepare(r.db, selectItem)
	defer stmt.Close()
	return readRows(stmt.Query(1))
}

func testStatementWithOpenRows(r *run) {
	stmt := r.prepare(r.db, "select id from item where id >= ? order by id")
	outer, err := stmt.Query(1)
	require.NoError(r, err)
	visited := 0
	for outer.Next() {
		var id int
		require.NoError(r, outer.Scan(&id))
		assert.Len(r, r.recordRows(stmt.Query(id)).rows, 4-id)
		visited++
	}
	require.NoError(r, outer.Err())
	assert.Equal(r, 3, visited)
	if r.dialect != sqliteSQL {
		return
	}

	// Only SQLite runs a second query on a connection whose rows are open.
	const query = "select id from item where id >= ? order by id"
	tx := r.begin(r.Context())
	outer, err = tx.Query(query, 1)
	require.NoError(r, err)
	require.True(r, outer.Next())
	assert.Len(r, r.query(tx, query, 3).rows, 1)
	assert.Len(r, r.recordRows(outer, nil).rows, 2)
	require.NoError(r, tx.Commit())
}

func testPrepareAfterDDL(r *run) {
	for _, ddl := range []string{addColumn, renameColumn, dropColumn} {
		require.NoError(r, r.selectWithNewStmt().err)
		r.mustExec(r.db, ddl)
		actual := r.selectWithNewStmt()
		require.NoError(r, actual.err)
		r.record(ddl, actual.columns, actual.rows)
	}
	if r.dialect == mariaSQL {
		return // MariaDB's DDL commits the transaction.
	}
	tx := r.begin(r.Context())
	r.mustExec(tx, addColumn)
	assert.Len(r, r.recordRows(r.prepare(tx, selectItem).Query(1)).columns, 3)
	require.NoError(r, tx.Rollback())
	assert.Len(r, r.selectWithNewStmt().columns, 2)
}

func (r *run) createOther() {
	for _, query := range r.dialect.createOther {
		r.mustExec(r.other, query)
	}
}

func testPrepareAfterUse(r *run) {
	r.createOther()
	assert.Len(r, r.selectWithNewStmt().rows, 1)
	assert.Len(r, r.query(r.db, selectItem, 1).rows, 1)
	r.mustExec(r.db, r.dialect.useOther)
	for _, actual := range []queryResult{r.selectWithNewStmt(), r.query(r.db, selectItem, 1)} {
		require.NoError(r, actual.err)
		assert.Empty(r, actual.rows)
	}
}

// MySQL resolves names when it prepares a statement. The other databases resolve them again.
func testOpenStatementAfterUse(r *run) {
	r.createOther()
	actual := r.selectAfterChange(r.dialect.useOther)
	require.NoError(r, actual.err)
	r.record("rows", actual.rows)
	assert.Equal(r, r.dialect == mariaSQL, len(actual.rows) > 0, "whether it still reads the first table")
}

func testStatementOnConn(r *run) {
	r.createOther()
	conn := r.openConn()
	defer conn.Close()
	stmt := r.prepare(conn, selectItem)
	defer stmt.Close()
	assert.Len(r, r.recordRows(stmt.Query(1)).rows, 1)
	for _, change := range []string{addColumn, r.dialect.useOther} {
		r.mustExec(conn, change)
		r.recordRows(stmt.Query(1))
		r.recordRows(stmt.Query(1))
	}
}

func testOpenStatementAcrossDDL(r *run) {
	stmt := r.prepare(r.db, "select name from item where id = ?")
	assert.Len(r, r.recordRows(stmt.Query(1)).rows, 1)
	r.mustExec(r.db, addColumn)
	assert.Len(r, r.recordRows(stmt.Query(1)).rows, 1)
	r.mustExec(r.db, "drop table item")
	r.assertDriverError(r.recordRows(stmt.Query(1)).err)
	r.createItems(r.db)
	assert.Len(r, r.recordRows(stmt.Query(1)).rows, 1)
}

// The pool cannot observe this DDL, so a statement cached by WithAutoPrepare may fail. It
// fails once per pool, not once per connection, and never returns the old columns.
func testTableChangedByOtherClient(r *run) {
	const connections, adHoc = 3, "select * from item where ? = id"
	// Holding each connection after its query makes the next query take another.
	queryEachConn := func(query func() queryResult) (results []queryResult) {
		for range connections {
			results = append(results, query())
			defer r.openConn().Close()
		}
		return results
	}
	check := func(query func() queryResult, allowed int, ddl string, columns ...string) {
		queryEachConn(query)
		r.mustExec(r.other, ddl)
		failures := 0
		for _, actual := range append(queryEachConn(query), queryEachConn(query)...) {
			if actual.err != nil {
				failures++
			} else {
				assert.Equal(r, columns, actual.columns, ddl)
			}
		}
		assert.LessOrEqual(r, failures, allowed, ddl)
		r.record(ddl, query())
	}
	check(r.selectWithNewStmt, 0, addColumn, "id", "name", "extra")
	check(r.selectWithNewStmt, 0, renameColumn, "id", "name", "spare")

	allowed := 1
	if r.driver == "pgx" {
		allowed = connections // It has a cache of its own on each connection, with or without the pool.
	}
	check(func() queryResult { return readRows(r.db.Query(r.rebind(adHoc), 1)) }, allowed, dropColumn, "id", "name")
}

// assertNoLockIsLeft relies on SQLite's having no busy timeout here.
func (r *run) assertNoLockIsLeft() { r.mustExec(r.other, "update item set name = 'free'") }

// On mattn, a statement that Exec has stepped once stays active until it is closed.
func testUnreadReturning(r *run) {
	if r.dialect == mariaSQL && r.server.IsMySQL() {
		r.Skip("MySQL has no RETURNING")
	}
	const query = insertItem + " returning id"
	stmt := r.prepare(r.db, query)
	r.record("prepared", r.recordResult(stmt.Exec(4, "four")), stmt.Close())
	assert.EqualValues(r, 4, r.countItems(r.other))
	r.assertNoLockIsLeft()

	require.NoError(r, r.exec(r.db, query, 5, "five"))
	assert.EqualValues(r, 5, r.countItems(r.other))
	r.assertNoLockIsLeft()

	assert.EqualValues(r, 6, r.queryInt(r.db, query, 6, "six"))
	assert.EqualValues(r, 6, r.countItems(r.other))
	r.assertNoLockIsLeft()

	require.NoError(r, r.exec(r.db, "select * from item where id > ?", 0))
	r.assertNoLockIsLeft()
}

func testUnreadPragma(r *run) {
	r.mustExec(r.other, "pragma user_version = 0")
	for _, query := range []string{
		"pragma user_version = 7", "pragma journal_mode = truncate", "pragma integrity_check", "select * from item",
	} {
		stmt := r.prepare(r.db, query)
		require.NoError(r, r.recordResult(stmt.Exec()))
		require.NoError(r, stmt.Close())
		r.assertNoLockIsLeft()
	}
	assert.EqualValues(r, 7, r.queryInt(r.other, "pragma user_version"))
}
