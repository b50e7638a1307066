package conformance

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ClickHouse has no transactions and prepares only INSERTs, so it has scenarios of its own.
// There, Prepare opens a batch, Exec appends a row to it, and Commit sends it.

const insertBatch = "insert into item (id, name)"

func (r *run) createClickHouseItems(s session) {
	r.mustExec(s, "create table item (id Int32, name Nullable(String)) engine = Memory")
	// After an ad hoc INSERT with VALUES, Debian's server waits for data that the driver never sends.
	r.mustExec(s, "insert into item select toInt32(number + 1), ['one', 'two', null][number + 1] from numbers(3)")
}

func TestClickHouseTranscriptsMatchBaseline(t *testing.T) {
	newTarget(t, "clickhouse").compareScenarios(t, []scenario{
		{name: "queries", program: testClickHouseQueries},
		{name: "batch in a transaction", program: testBatchInTx},
		{name: "batch that is rolled back", program: testBatchRollback},
		{name: "batch on a sql.Conn", program: testBatchOnConn},
		{name: "batch from db.Prepare", program: testBatchFromDBPrepare},
		{name: "Raw", program: testRaw},
	})
}

func testClickHouseQueries(r *run) {
	isSessionKept := r.markSession()
	for _, id := range []int{1, 3, 99} {
		require.NoError(r, r.query(r.db, selectItem, id).err)
	}
	require.NoError(r, r.exec(r.db, "insert into item select toInt32(?), ?", 4, "four"))
	assert.Len(r, r.query(r.db, "select * from item order by id").rows, 4)
	assert.True(r, isSessionKept())
	r.assertDriverError(r.query(r.db, "select * from missing").err)
	assert.EqualValues(r, 4, r.countItems(r.db))
}

func testBatchInTx(r *run) {
	isSessionKept := r.markSession()
	for i := range int32(3) {
		r.runInTx(func(tx *sql.Tx) { r.execAndClose(tx, 2, insertBatch, 10+i, "batch") })
	}
	assert.Len(r, r.query(r.db, "select * from item order by id").rows, 9)
	assert.True(r, isSessionKept())
}

func testBatchRollback(r *run) {
	tx := r.begin(r.Context())
	r.execAndClose(tx, 1, insertBatch, int32(4), "four")
	require.NoError(r, tx.Rollback())
	assert.Len(r, r.query(r.db, "select * from item order by id").rows, 3)
}

func testBatchOnConn(r *run) {
	r.runOnConn(func(conn *sql.Conn) {
		stmt := r.prepare(conn, insertBatch)
		r.mustExecStmt(stmt, int32(4), "before BeginTx")
		tx, err := conn.BeginTx(r.Context(), nil)
		require.NoError(r, err)
		require.NoError(r, tx.Commit())
		require.NoError(r, stmt.Close())
	})
	assert.Len(r, r.query(r.db, "select * from item order by id").rows, 4)
}

func testBatchFromDBPrepare(r *run) {
	isSessionKept := r.markSession()
	stmt := r.prepare(r.db, insertBatch)
	r.runInTx(func(tx *sql.Tx) { r.mustExecStmt(tx.Stmt(stmt), int32(4), "four") })
	assert.Len(r, r.query(r.db, "select * from item order by id").rows, 4)
	assert.True(r, isSessionKept())
}

// database/sql leaves the batch open, so its next caller fails, and it accepts rows that it never sends.
func TestClickHouseBatchOutsideTransactionFailsAndHarmsNoOtherCaller(t *testing.T) {
	target := newTarget(t, "clickhouse")
	db, connector := target.openPooled(t)
	r := target.newRun(t, db)
	stmt := r.prepare(db, insertBatch)
	assert.EqualValues(t, 3, r.countItems(db))
	assert.ErrorContains(t, r.recordResult(stmt.Exec(int32(4), "lost")), "Tx.Stmt")
	for i := range int32(2) {
		r.runInTx(func(tx *sql.Tx) { r.mustExecStmt(tx.Stmt(stmt), 4+i, "sent") })
	}
	assert.EqualValues(t, 5, r.countItems(db))
	assert.EqualValues(t, 1, connector.Stats().Dials)
}
