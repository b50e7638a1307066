package conformance

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/integration/internal/servers"
)

// runOnBaselineAndPool runs program on plain database/sql, which verifies its assertions, and
// then on the pool with default options.
func (target target) runOnBaselineAndPool(t *testing.T, program func(*run)) {
	t.Run("baseline", func(t *testing.T) { target.runProgram(t, target.openBaseline(t), program) })
	t.Run("pool", func(t *testing.T) {
		db, _ := target.openPooled(t)
		target.runProgram(t, db, program)
	})
}

// The pool closes evicted statements in the background when the caller has a deadline. That
// must not move the caller to another connection, outside its transaction.
func testPreparedStatementsInRawTx(r *run) {
	ctx, cancel := context.WithTimeout(r.Context(), testTimeout)
	defer cancel()
	unusedConn := r.openConn()
	defer unusedConn.Close()
	r.runOnConn(func(*sql.Conn) { require.NoError(r, r.db.Ping()) }) // leaves two idle connections

	r.mustExec(r.db, "begin")
	for i := range 20 {
		stmt, err := r.db.PrepareContext(ctx, r.rebind(fmt.Sprintf("insert into item values (?, 'row %d')", i)))
		require.NoError(r, err)
		_, err = stmt.ExecContext(ctx, 10+i)
		require.NoError(r, err)
		require.NoError(r, stmt.Close())
	}
	r.mustExec(r.db, "rollback")
	r.record("items", r.countItems(r.other))
	if r.driver != "pgx" { // pgx discards a connection that is returned in a transaction.
		assert.EqualValues(r, 3, r.countItems(r.other))
	}
}

// A read-only error that the session requested does not indicate a failover.
func testReadOnlySession(r *run) { r.assertInsertsFailAfter(r.dialect.setReadOnly) }

func testReadOnlyRawTx(r *run) {
	if r.dialect == postgresSQL {
		r.assertInsertsFailAfter("begin read only")
	} else {
		r.assertInsertsFailAfter("start transaction read only")
	}
}

func (r *run) assertInsertsFailAfter(query string) {
	r.mustExec(r.db, query)
	for i := range 5 {
		assert.IsType(r, r.driverError, r.exec(r.db, insertItem, 10+i, "rejected"))
	}
	assert.EqualValues(r, 3, r.countItems(r.other))
}

// runWithSlowCheck runs program with a function that makes the pool's next check slow enough for
// it to dial another connection.
func runWithSlowCheck(t *testing.T, drivers []string, program func(r *run, delayNextCheck func())) {
	const idlePeriod, replyDelay = 1100 * time.Millisecond, 1500 * time.Millisecond
	forEachTarget(t, drivers, func(t *testing.T, target target) {
		t.Parallel()
		proxy := servers.NewProxy(t, target.server.Addr())
		target.withAddr(proxy.Addr()).runOnBaselineAndPool(t, func(r *run) {
			program(r, func() {
				time.Sleep(idlePeriod)
				proxy.DelayNextReply(replyDelay)
			})
		})
	})
}

func TestSlowCheckKeepsCallerInItsRawTx(t *testing.T) {
	runWithSlowCheck(t, []string{"postgres", "mysql"}, func(r *run, delayNextCheck func()) {
		r.mustExec(r.db, "begin")
		r.mustExec(r.db, insertItem, 4, "before the check")
		delayNextCheck()
		r.mustExec(r.db, insertItem, 5, "after the check")
		r.mustExec(r.db, "commit")
		assert.EqualValues(r, 5, r.countItems(r.other))
	})
}

func TestSlowCheckKeepsCallersSchemaAndSessionLock(t *testing.T) {
	runWithSlowCheck(t, serverDrivers, func(r *run, delayNextCheck func()) {
		lock, unlock := "select pg_advisory_lock(1)", "select pg_advisory_unlock(1)::int"
		if r.dialect == mariaSQL {
			lock, unlock = "select get_lock('slow check', 0)", "select coalesce(release_lock('slow check'), 0)"
		}
		r.createOther()
		r.mustExec(r.db, r.dialect.useOther)
		r.mustExec(r.db, lock)
		delayNextCheck()
		r.mustExec(r.db, insertItem, 4, "four")

		assert.EqualValues(r, 1, r.queryInt(r.db, unlock), "the session holds the lock")
		assert.EqualValues(r, 3, r.countItems(r.other), "rows in the default schema")
		assert.EqualValues(r, 1, r.queryInt(r.other, "select count(*) from other.item"))
		r.mustExec(r.other, "delete from other.item")
	})
}
