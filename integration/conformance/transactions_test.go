package conformance

import (
	"database/sql"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func testTransactions(r *run) {
	isSessionKept := r.markSession()
	insert := r.prepare(r.db, insertItem)

	tx := r.begin(r.Context())
	require.NoError(r, r.exec(tx, insertItem, 4, "four"))
	require.NoError(r, r.recordResult(tx.Stmt(insert).Exec(5, "five")))
	if r.dialect != duckDBSQL { // It has no savepoints.
		r.mustExec(tx, "savepoint partway")
		require.NoError(r, r.recordResult(r.prepare(tx, insertItem).Exec(6, "six")))
		r.mustExec(tx, "rollback to savepoint partway")
	}
	assert.EqualValues(r, 3, r.countItems(r.other))
	require.NoError(r, tx.Commit())
	assert.EqualValues(r, 5, r.countItems(r.other))
	r.record("finished", tx.Commit(), tx.Rollback(), r.exec(tx, insertItem, 7, "seven"))

	tx = r.begin(r.Context())
	require.NoError(r, r.recordResult(tx.Stmt(insert).Exec(8, "eight")))
	require.NoError(r, tx.Rollback())
	assert.EqualValues(r, 5, r.countItems(r.db))

	// PostgreSQL rejects the rest of a transaction after an error; the other databases continue it.
	tx = r.begin(r.Context())
	require.Error(r, r.exec(tx, insertItem, 1, "again"))
	r.record("after an error", r.exec(tx, insertItem, 9, "nine"), r.recordResult(tx.Stmt(insert).Exec(10, "ten")),
		tx.Commit())
	r.query(r.db, "select * from item order by id")
	assert.True(r, isSessionKept())
}

func testIsolationLevels(r *run) {
	isSessionKept := r.markSession()
	for level := sql.LevelDefault; level <= sql.LevelLinearizable; level++ {
		tx, err := r.db.BeginTx(r.Context(), &sql.TxOptions{Isolation: level})
		if r.record("begin", level, err); err != nil {
			continue
		}
		before := r.countItems(tx)
		// MariaDB's serializable read would block the writer until the commit.
		if r.dialect != mariaSQL || level != sql.LevelSerializable {
			r.record("concurrent write", r.exec(r.other, insertItem, 10+int(level), "new"))
		}
		r.record("rows that appeared", r.countItems(tx)-before)
		require.NoError(r, tx.Commit())
	}

	tx, err := r.db.BeginTx(r.Context(), &sql.TxOptions{ReadOnly: true})
	require.NoError(r, err)
	r.record("read-only", r.exec(tx, insertItem, 4, "four"), tx.Rollback())
	require.NoError(r, r.exec(r.db, insertItem, 4, "four"))
	assert.True(r, isSessionKept())
}
