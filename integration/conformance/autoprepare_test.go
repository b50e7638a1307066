package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

func TestAutoPrepareSavesARoundTrip(t *testing.T) {
	forEachTarget(t, []string{"postgres", "mysql"}, func(t *testing.T, target target) {
		baseline, pooled := target.measureRoundTrips(t, workload{count: 5, setup: setupAdHoc}, pool.WithAutoPrepare())
		assert.EqualValues(t, 2, baseline)
		assert.EqualValues(t, 1, pooled)
	})
}

// pgx has its own statement cache, and the pool must not override an application that disables it.
func TestAutoPrepareDoesNothingOnPgx(t *testing.T) {
	target := newTarget(t, "pgx").withParameter("default_query_exec_mode=exec")
	db, _ := target.openPooled(t, pool.WithAutoPrepare())
	r := target.newRun(t, db)
	for range 3 {
		r.mustExec(db, selectItem, 1)
	}
	assert.Zero(t, r.queryInt(db, "select count(*) from pg_prepared_statements"))
}

func TestAutoPrepareKeepsMySQLInterpolation(t *testing.T) {
	target := newTarget(t, "mysql").withParameter("interpolateParams=true")
	db, _ := target.openPooled(t, pool.WithAutoPrepare())
	r := target.newRun(t, db)
	for range 3 {
		// The server cannot prepare this.
		assert.Equal(t, "one+two",
			r.queryString(db, "select group_concat(name order by id separator ?) from item", "+"))
		r.mustExec(db, selectItem, 1)
	}
	assert.Zero(t, r.readStatus(db, "session", "Com_stmt_prepare"))
}
