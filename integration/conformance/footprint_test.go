package conformance

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// maxColdEntries is the number of statements executed only once that a connection may cache.
// The pool cannot observe that the application has closed them.
const maxColdEntries = 3

// readStatus reads one of MySQL's counters, in the "session" or "global" scope.
func (r *run) readStatus(s session, scope, name string) (n int64) {
	r.Helper()
	require.NoError(r, s.QueryRowContext(r.Context(), "show "+scope+" status like '"+name+"'").Scan(&name, &n))
	return n
}

func (r *run) countMySQLStatements() int64 {
	return r.readStatus(r.other, "global", "Prepared_stmt_count")
}

// waitForMySQLStatementCount polls, because the server sends no reply to a statement's close.
func (r *run) waitForMySQLStatementCount(maxCount int64) {
	r.Helper()
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		assert.LessOrEqual(t, r.countMySQLStatements(), maxCount)
	}, testTimeout, pollInterval)
}

func TestStatementCacheRespectsMySQLStatementLimit(t *testing.T) {
	target := newMySQLTarget(t, servers.NewMariaDB(t)) // The count and its limit are global.
	start := func(t *testing.T, limit, connections int) *run {
		db, _ := target.openPooled(t, pool.WithMaxSize(connections))
		r := target.newRun(t, db)
		r.waitForMySQLStatementCount(0)
		r.mustExec(r.other, fmt.Sprint("set global max_prepared_stmt_count = ", limit))
		return r
	}

	t.Run("single-use statements do not accumulate", func(t *testing.T) {
		r := start(t, 2000, 1)
		for i := range 1000 {
			r.execAndClose(r.db, 1, buildNumberedUpdate(i), 1)
		}
		r.waitForMySQLStatementCount(maxColdEntries)
		t.Log("the server holds", r.countMySQLStatements())
	})

	t.Run("a sequential caller that closes its statements never reaches the limit", func(t *testing.T) {
		r := start(t, 10, 1)
		for i := range 50 {
			r.execAndClose(r.db, 3, buildNumberedUpdate(i), 1)
		}
	})

	t.Run("reaching the limit empties every connection's cache", func(t *testing.T) {
		const perConn = 10
		r := start(t, 2*perConn, 2)
		fill := func(first int) {
			for i := range perConn {
				r.execAndClose(r.db, 3, buildNumberedUpdate(first+i), 1)
			}
		}
		fill(0)
		r.runOnConn(func(*sql.Conn) { fill(perConn) })
		_, err := r.other.Prepare(selectItem)
		require.ErrorContains(t, err, "Error 1461")

		_, _ = r.db.Exec(selectItem, 1) // It may fail before the other connection has closed its statements.
		r.waitForMySQLStatementCount(maxColdEntries)
		r.mustExec(r.other, selectItem, 1)
		r.mustExec(r.db, selectItem, 1)
	})
}

func TestLargeSingleUseStatementsDoNotAccumulateInPostgreSQL(t *testing.T) {
	const queryCount, rows = 40, 3000
	values, args := strings.Repeat(", (?)", rows)[1:], make([]any, rows)
	insert := func(i int) string { return fmt.Sprintf("insert into bulk /* %d */ values %s", i, values) }
	measureBackendMiB := func(r *run) float64 {
		return float64(r.queryInt(r.db, "select sum(total_bytes) from pg_backend_memory_contexts")) / (1 << 20)
	}
	load := func(r *run) {
		r.mustExec(r.other, "create table if not exists bulk (n integer)")
		for i := range queryCount {
			r.execAndClose(r.db, 1, insert(i), args...)
		}
	}

	forEachTarget(t, postgresDrivers, func(t *testing.T, target target) {
		baseline := target.newRun(t, target.openBaseline(t))
		load(baseline)
		closed := measureBackendMiB(baseline)
		for i := range maxColdEntries + 1 {
			baseline.mustExecStmt(baseline.prepare(baseline.db, insert(i)), args...)
		}
		upperBoundMiB := measureBackendMiB(baseline)

		db, _ := target.openPooled(t)
		pooled := target.newRun(t, db)
		load(pooled)
		t.Logf("sql.DB %.1f MiB, pool %.1f MiB", closed, measureBackendMiB(pooled))
		assert.Less(t, measureBackendMiB(pooled), upperBoundMiB)
		assert.LessOrEqual(t, pooled.queryInt(db,
			"select count(*) from pg_prepared_statements where statement like 'insert%'"), int64(maxColdEntries))
	})
}

// Each close is a round trip, and closing all of them would take five times the deadline.
func TestClosingStaleStatementsExceedsNoCallerDeadline(t *testing.T) {
	const statements, roundTrip, deadline = 100, 100 * time.Millisecond, 2 * time.Second
	forEachTarget(t, postgresDrivers, func(t *testing.T, target target) {
		t.Parallel()
		proxy := servers.NewProxy(t, target.server.Addr())
		db, _ := target.withAddr(proxy.Addr()).openPooled(t, pool.WithMaxSize(1))
		r := target.newRun(t, db)
		for i := range statements {
			r.execAndClose(db, 3, buildNumberedUpdate(i), 1)
		}
		open := r.prepare(db, buildNumberedUpdate(0))

		require.NoError(t, proxy.SetLatency(roundTrip))
		assertWithinDeadline := func(call func(context.Context) (sql.Result, error)) {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			_, err := call(ctx)
			assert.NoError(t, err)
			assert.NoError(t, ctx.Err())
		}
		assertWithinDeadline(func(ctx context.Context) (sql.Result, error) { return db.ExecContext(ctx, addColumn) })
		assertWithinDeadline(func(ctx context.Context) (sql.Result, error) { return open.ExecContext(ctx, 1) })
		assertWithinDeadline(func(ctx context.Context) (sql.Result, error) { return db.ExecContext(ctx, "select 1") })

		require.NoError(t, proxy.SetLatency(0))
		require.Eventually(t, func() bool {
			return r.queryInt(db, "select count(*) from pg_prepared_statements where statement like 'update%'") <= 1
		}, testTimeout, 10*pollInterval, "the stale statements are eventually closed")
	})
}
