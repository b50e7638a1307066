package conformance

import (
	"database/sql"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

const insertAbandoned = "insert into item values (4, 'abandoned')"

// abandonedTx is one way to leave a raw SQL transaction open.
type abandonedTx struct {
	name     string
	abandon  func(*run)
	dialects []*dialect // all, if empty
}

var abandonedTxs = []abandonedTx{
	{name: "BEGIN", abandon: execOnClosedConn("BEGIN", insertAbandoned)},
	{name: "after a comment", abandon: execOnClosedConn("/* why */ begin", insertAbandoned)},
	{name: "before a comment", abandon: execOnClosedConn("BEGIN /*action='commit'*/", insertAbandoned)},
	{name: "before a line comment", abandon: execOnClosedConn("BEGIN -- rollback on error", insertAbandoned)},
	{
		name:     "NOT DEFERRABLE",
		abandon:  execOnClosedConn("BEGIN NOT DEFERRABLE", insertAbandoned),
		dialects: []*dialect{postgresSQL},
	},
	{name: "in a script", abandon: execOnClosedConn("delete from item where id = 0; begin; " + insertAbandoned)},
	{name: "after one that was committed", abandon: execOnClosedConn("begin", "commit", "begin", insertAbandoned)},
	{
		name:    "rolled back to a savepoint",
		abandon: execOnClosedConn("begin", insertAbandoned, "savepoint s", "rollback to savepoint s"),
	},
	{
		name:     "START TRANSACTION",
		abandon:  execOnClosedConn("start transaction", insertAbandoned),
		dialects: []*dialect{postgresSQL, mariaSQL},
	},
	{
		name:     "COMMIT AND CHAIN",
		abandon:  execOnClosedConn("begin", "commit and chain", insertAbandoned),
		dialects: []*dialect{postgresSQL, mariaSQL},
	},
	{
		name:     "autocommit off",
		abandon:  execOnClosedConn("set autocommit=0", insertAbandoned),
		dialects: []*dialect{mariaSQL},
	},
	{
		name:     "autocommit off after a commit",
		abandon:  execOnClosedConn("SET @@session.autocommit = OFF", "commit"),
		dialects: []*dialect{mariaSQL},
	},
	{name: "XA", abandon: execOnClosedConn("xa start 'x'", insertAbandoned), dialects: []*dialect{mariaSQL}},
	{name: "SAVEPOINT", abandon: execOnClosedConn("savepoint s", insertAbandoned), dialects: []*dialect{sqliteSQL}},
	{name: "through a statement", dialects: []*dialect{postgresSQL, sqliteSQL}, abandon: func(r *run) {
		r.runOnConn(func(conn *sql.Conn) {
			r.execAndClose(conn, 1, "begin")
			r.mustExec(conn, insertAbandoned)
		})
	}},
	{name: "failed script", abandon: func(r *run) {
		require.Error(r, r.exec(r.db, "begin; "+insertAbandoned+"; insert into item values (1, 'again'); commit"))
	}},
}

func execOnClosedConn(queries ...string) func(*run) {
	return func(r *run) {
		r.runOnConn(func(conn *sql.Conn) {
			for _, query := range queries {
				r.mustExec(conn, query)
			}
		})
	}
}

func forEachAbandonedTx(t *testing.T, d *dialect, test func(t *testing.T, abandon func(*run))) {
	for _, a := range abandonedTxs {
		if len(a.dialects) == 0 || slices.Contains(a.dialects, d) {
			t.Run(a.name, func(t *testing.T) { test(t, a.abandon) })
		}
	}
}

// insertTwentyItems returns the expected item count afterwards.
func (r *run) insertTwentyItems() int64 {
	for i := range 20 {
		r.mustExec(r.db, insertItem, 10+i, "acknowledged")
	}
	return 23
}

// database/sql passes such a session to the next caller, whose writes are then never committed.
func TestAbandonedTransactionIsRolledBackOnReturn(t *testing.T) {
	forEachTarget(t, slices.Concat(serverDrivers, bunDriver, sqliteDrivers), func(t *testing.T, target target) {
		forEachAbandonedTx(t, target.dialect, func(t *testing.T, abandon func(*run)) {
			db, _ := target.openPooled(t, pool.WithMaxSize(1))
			r := target.newRun(t, db)
			abandon(r)
			assert.Equal(t, r.insertTwentyItems(), r.countItems(r.other))
		})
	})
}

func TestInMemorySQLiteSurvivesAnAbandonedTransaction(t *testing.T) {
	for _, driver := range sqliteDrivers {
		t.Run(driver, func(t *testing.T) {
			target := target{driver: driver, dsn: ":memory:", dialect: sqliteSQL}
			forEachAbandonedTx(t, sqliteSQL, func(t *testing.T, abandon func(*run)) {
				db, _ := target.openPooled(t)
				r := &run{T: t, target: target, db: db}
				r.createItems(db)
				abandon(r)
				expected := r.insertTwentyItems()
				assert.ErrorContains(t, r.exec(db, "rollback"), "no transaction is active")
				assert.Equal(t, expected, r.countItems(db))
			})
		})
	}
}

// A sequential caller stays on one connection, and some programs rely on that. pgx itself
// discards a connection that is returned in a transaction.
func testRawTxInSeparateCalls(r *run) {
	insert := r.prepare(r.db, insertItem)
	for i, end := range []string{"rollback", "commit"} {
		r.mustExec(r.db, "begin")
		r.mustExec(r.db, insertItem, 10+i, "ad hoc")
		r.mustExecStmt(insert, 20+i, "prepared")
		r.record("inside", r.countItems(r.db), r.countItems(r.other))
		r.mustExec(r.db, end)
		r.record(end, r.countItems(r.other))
	}
	if r.driver != "pgx" {
		assert.EqualValues(r, 5, r.countItems(r.other))
	}

	r.mustExec(r.db, "begin")
	r.mustExec(r.db, insertItem, 30, "before an error")
	require.Error(r, r.exec(r.db, insertItem, 1, "again"))
	r.record("after an error", r.exec(r.db, insertItem, 31, "after an error"))
	r.mustExec(r.db, "rollback")
	r.query(r.other, "select * from item order by id")
}

func TestRefreshKeepsCallerInItsRawTx(t *testing.T) {
	forEachTarget(t, []string{"postgres", "mysql", "sqlite"}, func(t *testing.T, target target) {
		db, connector := target.openPooled(t)
		r := target.newRun(t, db)
		r.mustExec(db, "begin")
		r.mustExec(db, insertItem, 4, "before")
		connector.Refresh()
		r.mustExec(db, insertItem, 5, "after")
		r.mustExec(db, "rollback")
		assert.EqualValues(t, 3, r.countItems(r.other))
	})
}

func testAutocommitOffInSeparateCalls(r *run) {
	r.mustExec(r.db, "set autocommit = 0")
	for i, end := range []string{"rollback", "commit", "rollback"} {
		r.mustExec(r.db, insertItem, 10+i, end)
		r.mustExec(r.db, end)
	}
	assert.Len(r, r.query(r.other, "select * from item order by id").rows, 4)
}
