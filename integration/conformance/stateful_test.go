package conformance

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pastMaxLifetime exceeds the defaults of WithMaxLifetime and WithIdleTimeout.
const pastMaxLifetime = 31 * time.Minute

// runInVirtualTime is runOnBaselineAndPool in a synctest bubble, where time.Sleep returns at once.
// That needs a driver with no goroutine that reads from an idle socket.
func (target target) runInVirtualTime(t *testing.T, program func(*run)) {
	t.Run("baseline", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { target.runProgram(t, target.openBaseline(t), program) })
	})
	t.Run("pool", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			db, _ := target.openPooled(t)
			target.runProgram(t, db, program)
		})
	})
}

// No SQL shows that these inserts are in a transaction, so only the COMMIT makes the session stateful.
func TestAutocommitOffInDSNLosesNoWriteToMaxLifetime(t *testing.T) {
	const insertCount = 120
	newTarget(t, "mysql").withParameter("autocommit=0").runInVirtualTime(t, func(r *run) {
		r.mustExec(r.other, "commit")
		for i := range insertCount {
			r.mustExec(r.db, insertItem, 10+i, "new")
			time.Sleep(time.Minute)
			r.mustExec(r.db, "commit")
		}
		assert.EqualValues(r, 3+insertCount, r.countItems(r.other))
	})
}

func TestMySQLSessionStateOutlivesMaxLifetime(t *testing.T) {
	target := newTarget(t, "mysql")
	r := target.newRun(t, nil)
	r.mustExec(r.other, "create procedure set_seven(out n integer) set n = 7")
	r.mustExec(r.other, "create procedure create_scratch() create temporary table scratch select 7 n")
	for _, state := range []struct{ write, read string }{
		{"call set_seven(@x)", "select coalesce(@x, 0)"},
		{"call create_scratch()", "select n from scratch"},
		{"set local div_precision_increment = 7", "select @@div_precision_increment"},
		{"/*!40101 set @x = 7 */", "select coalesce(@x, 0)"},
	} {
		t.Run(state.write, func(t *testing.T) {
			target.runInVirtualTime(t, func(r *run) {
				r.mustExec(r.db, state.write)
				time.Sleep(pastMaxLifetime)
				assert.EqualValues(r, 7, r.queryInt(r.db, state.read))
			})
		})
	}
}

// Unlike PostgreSQL's, MySQL's SET LOCAL outlives the transaction.
func TestMySQLSetLocalInTxOutlivesMaxLifetime(t *testing.T) {
	newTarget(t, "mysql").runInVirtualTime(t, func(r *run) {
		tx := r.begin(r.Context())
		r.mustExec(tx, "set local div_precision_increment = 7")
		require.NoError(r, tx.Commit())
		time.Sleep(pastMaxLifetime)
		assert.EqualValues(r, 7, r.queryInt(r.db, "select @@div_precision_increment"))
	})
}

// The control for the tests above: virtual time does expire a session that has no state.
func TestStatelessSessionIsReplacedAfterMaxLifetime(t *testing.T) {
	forEachTarget(t, []string{"postgres", "mysql"}, func(t *testing.T, target target) {
		synctest.Test(t, func(t *testing.T) {
			db, _ := target.openPooled(t)
			r := target.newRun(t, db)
			first := r.queryInt(db, r.dialect.sessionID)
			time.Sleep(pastMaxLifetime)
			assert.NotEqual(t, first, r.queryInt(db, r.dialect.sessionID))
		})
	})
}
