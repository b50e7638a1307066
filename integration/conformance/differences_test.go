package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// testKnownDifferences asserts both sides of each known difference from database/sql.
func (target target) testKnownDifferences(t *testing.T) {
	programs := map[string]func(r *run, pooled bool){
		"open statement after a new column": testOpenStatementAfterNewColumn,
	}
	if target.dialect == mariaSQL {
		programs["evicted statement after USE"] = testEvictedStatementAfterUse
	}
	if target.driver == "pgx" {
		programs["many ad hoc calls while a statement was open"] = testManyAdHocCallsWithOpenStatement
		programs["ad hoc 'now' after a statement"] = testAdHocNowLiteralAfterStatement
		programs["ad hoc call after a table is shadowed"] = testAdHocCallAfterTableIsShadowed
	} else { // pgx discards a connection that is returned in a transaction.
		programs["COMMIT after a sql.Conn is closed in a transaction"] = testCommitAfterConnClose
	}
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			target.runProgram(t, target.openBaseline(t), func(r *run) { program(r, false) })
			db, _ := target.openPooled(t, pool.WithAutoPrepare())
			target.runProgram(t, db, func(r *run) { program(r, true) })
		})
	}
}

// selectAfterChange runs an open statement before and after a change, and returns the second result.
func (r *run) selectAfterChange(change string) queryResult {
	stmt := r.prepare(r.db, selectItem)
	require.Len(r, readRows(stmt.Query(1)).rows, 1)
	r.mustExec(r.db, change)
	return readRows(stmt.Query(1))
}

// After ALTER, the pool prepares an open sql.Stmt again, while database/sql keeps the old one.
func testOpenStatementAfterNewColumn(r *run, pooled bool) {
	if actual := r.selectAfterChange(addColumn); !pooled && r.dialect == postgresSQL {
		assert.ErrorContains(r, actual.err, "cached plan must not change result type")
	} else {
		assert.NoError(r, actual.err)
	}
}

// database/sql leaves the transaction open, and any later COMMIT commits it. The pool rolls
// it back when the sql.Conn is closed, so it must not report that COMMIT as a success.
func testCommitAfterConnClose(r *run, pooled bool) {
	abandonTx := execOnClosedConn("begin", insertAbandoned)
	abandonTx(r)
	err := r.exec(r.db, "commit")
	if !pooled {
		require.NoError(r, err)
		assert.EqualValues(r, 4, r.countItems(r.other))
		return
	}
	assert.ErrorContains(r, err, "rolled back")
	assert.EqualValues(r, 3, r.countItems(r.other))

	execOnClosedConn("BEGIN /*action='commit'*/", insertAbandoned)(r)
	assert.ErrorContains(r, r.exec(r.db, "COMMIT -- if nothing failed"), "rolled back")
	assert.EqualValues(r, 3, r.countItems(r.other))

	abandonTx(r)
	for _, query := range []string{"begin", "insert into item values (5, 'five')", "commit"} {
		r.mustExec(r.db, query)
	}
	assert.EqualValues(r, 4, r.countItems(r.other), "a later transaction commits")
}

// uncachedAdHocCalls is the number of ad hoc calls with a cached statement's query for which
// the pool bypasses pgx's own cache. The pool cannot observe whether the sql.Stmt is still
// open, and bypassing that cache at every call would add a round trip to each.
const uncachedAdHocCalls = 4

// The pool's last call uses pgx's own cache, and so the old parameter type.
func testManyAdHocCallsWithOpenStatement(r *run, pooled bool) {
	assert.Equal(r, map[bool]string{false: "007", true: "7"}[pooled], r.insertAfterAdHocCalls(uncachedAdHocCalls))
}

// Without the pool, pgx's own cache keeps the time at which the first call was parsed.
func testAdHocNowLiteralAfterStatement(r *run, pooled bool) {
	const query = "insert into moment values (?, 'now')"
	r.mustExec(r.other, "drop table if exists moment; create table moment (id integer, at timestamptz)")
	r.execAndClose(r.db, 1, query, 0)
	for range 10 {
		r.mustExec(r.db, query, 1)
	}
	distinctCount := r.queryInt(r.other, "select count(distinct at) from moment where id = 1")
	assert.Equal(r, map[bool]int64{false: 1, true: uncachedAdHocCalls}[pooled], distinctCount)
}

// Without the pool, the statement in pgx's own cache still reads the shadowed table.
func testAdHocCallAfterTableIsShadowed(r *run, pooled bool) {
	r.shadowItemTable()
	actual := r.query(r.db, selectItem, 1)
	require.NoError(r, actual.err)
	assert.Equal(r, pooled, len(actual.rows) == 0, "whether it reads the temporary table")
}

// pgx reuses an open statement for any Prepare of the same query. The pool cannot observe
// that the statement is still open, so tx.Prepare reaches the server.
func TestPgxTxPrepareWithOpenStatementAddsTwoRoundTrips(t *testing.T) {
	baseline, pooled := newTarget(t, "pgx").measureRoundTrips(t, txPrepareWithOpenStmt)
	assert.EqualValues(t, 4, baseline)
	assert.EqualValues(t, 6, pooled)
}
