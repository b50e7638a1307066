package conformance

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// workload sets up an operation that a service repeats. One pass calls it with each index below count.
type workload struct {
	name    string
	count   int
	setup   func(*run) (operation func(i int))
	drivers []string // all, if empty
}

var workloads = []workload{
	{name: "one statement", count: 5, setup: setupRoundRobin(1)},
	{name: "one query", count: 5, setup: func(r *run) func(int) {
		stmt := r.prepare(r.db, selectItem)
		return func(int) { require.Len(r, readRows(stmt.Query(1)).rows, 1) }
	}},
	{name: "300 statements round-robin", count: 300, setup: setupRoundRobin(300)},
	{name: "a CALL", count: 5, setup: setupRepeatedStmt(callNothing, 1)},
	{name: "a SELECT through Exec", count: 5, setup: setupRepeatedStmt(selectItem, 1)},
	{name: "a ';' literal", count: 5, setup: setupRepeatedStmt("update item set name = ';' where id = ?", 1)},
	{
		name:  "a 40 KB argument",
		count: 5,
		setup: setupRepeatedStmt("delete from item where name = ?", strings.Repeat("x", 40_000)),
	},
	{name: "seven arguments, each sometimes NULL", count: 1 << 7, setup: setupNullPatterns},
	{name: "one CALL, then five statements", count: 5, setup: setupBeforeFiveStmts(setupRepeatedStmt(callNothing, 1))},
	{
		name:  "a temp table made and dropped, then five statements",
		count: 5,
		setup: setupBeforeFiveStmts(setupTempTable),
	},
	{name: "SET LOCAL and one tx.Stmt", count: 5, setup: setupSetLocal, drivers: postgresDrivers},
	{name: "ad hoc", count: 5, setup: setupAdHoc},
	{name: "ad hoc on a sql.Conn", count: 5, setup: func(r *run) func(int) {
		return func(int) { r.runOnConn(func(conn *sql.Conn) { r.mustExec(conn, updateItem, 1) }) }
	}},
	{name: "a raw SQL transaction on a sql.Conn", count: 5, setup: setupRawTx},
	{name: "prepared, run and closed", count: 5, setup: func(r *run) func(int) {
		return func(int) { r.execAndClose(r.db, 1, updateItem, 1) }
	}},
	{name: "20 queries prepared, run twice and closed", count: 20, setup: func(r *run) func(int) {
		return func(i int) { r.execAndClose(r.db, 2, buildNumberedUpdate(i), 1) }
	}},
	{name: "a statement, then its query ad hoc", count: 5, setup: setupAfterOpenStmt(setupAdHoc)},
	txPrepareWithOpenStmt,
	{name: "a unique violation", count: 5, setup: setupUniqueViolation},
	{name: "a commit that fails", count: 5, setup: setupFailingCommit, drivers: postgresDrivers},
}

var txPrepareWithOpenStmt = workload{
	name: "a statement, then its query through tx.Prepare", count: 5,
	drivers: []string{"postgres", "mysql", "pg"}, // On pgx it is a known difference.
	setup: setupAfterOpenStmt(func(r *run) func(int) {
		return func(int) { r.runInTx(func(tx *sql.Tx) { r.execAndClose(tx, 1, updateItem, 1) }) }
	}),
}

func TestSteadyStateTakesNoMoreRoundTripsThanBaseline(t *testing.T) {
	forEachTarget(t, slices.Concat(serverDrivers, bunDriver), func(t *testing.T, target target) {
		for _, w := range workloads {
			if len(w.drivers) > 0 && !slices.Contains(w.drivers, target.driver) {
				continue
			}
			t.Run(w.name, func(t *testing.T) {
				baseline, pooled := target.measureRoundTrips(t, w)
				t.Logf("sql.DB %.4g, pool %.4g", baseline, pooled)
				require.GreaterOrEqual(t, pooled, 1.0)
				assert.LessOrEqual(t, pooled, baseline)
			})
		}
	})
}

// measureRoundTrips returns the round trips of one operation in steady state.
func (target target) measureRoundTrips(t *testing.T, w workload, opts ...pool.Option) (baseline, pooled float64) {
	const warmUps, passes = 3, 5
	link := servers.NewLink(t, target.server.Addr(), 0)
	measure := func(db *sql.DB) float64 {
		var counts []int64
		target.runProgram(t, db, func(r *run) {
			r.mustExec(r.other, r.dialect.createProcedure)
			operation := w.setup(r)
			for range warmUps + passes {
				before := link.RoundTrips()
				for i := range w.count {
					operation(i)
				}
				counts = append(counts, link.RoundTrips()-before)
			}
		})
		// The median, because a machine that stalls for a second causes a ping.
		return float64(slices.Sorted(slices.Values(counts[warmUps:]))[passes/2]) / float64(w.count)
	}
	linked := target.withAddr(link.Addr())
	baseline = measure(linked.openBaseline(t))
	db, _ := linked.openPooled(t, opts...)
	return baseline, measure(db)
}

const (
	callNothing = "call nothing(?)"
	updateItem  = "update item set name = 'x' where id = ?"
)

func buildNumberedUpdate(n int) string {
	return fmt.Sprintf("update item set name = '%d' where id = ?", n)
}

func setupRoundRobin(n int) func(*run) func(int) {
	return func(r *run) func(int) {
		stmts := make([]*sql.Stmt, n)
		for i := range stmts {
			stmts[i] = r.prepare(r.db, buildNumberedUpdate(i))
		}
		return func(i int) { r.mustExecStmt(stmts[i%n], 1) }
	}
}

func setupRepeatedStmt(query string, args ...any) func(*run) func(int) {
	return func(r *run) func(int) {
		stmt := r.prepare(r.db, query)
		return func(int) { r.mustExecStmt(stmt, args...) }
	}
}

func setupNullPatterns(r *run) func(int) {
	stmt := r.prepare(r.db, "delete from item where name in (?, ?, ?, ?, ?, ?, ?)")
	return func(pattern int) {
		args := make([]any, 7)
		for bit := range args {
			if pattern>>bit&1 == 1 {
				args[bit] = "x"
			}
		}
		r.mustExecStmt(stmt, args...)
	}
}

func setupBeforeFiveStmts(setup func(*run) func(int)) func(*run) func(int) {
	return func(r *run) func(int) {
		first, then := setup(r), setupRoundRobin(5)(r)
		return func(i int) {
			first(i)
			for n := range 5 {
				then(n)
			}
		}
	}
}

func setupAfterOpenStmt(setup func(*run) func(int)) func(*run) func(int) {
	return func(r *run) func(int) {
		first, then := setupRepeatedStmt(updateItem, 1)(r), setup(r)
		return func(i int) {
			first(i)
			then(i)
		}
	}
}

func setupTempTable(r *run) func(int) {
	return func(int) {
		r.mustExec(r.db, "create temporary table scratch (n integer)")
		r.mustExec(r.db, "drop table scratch")
	}
}

func setupSetLocal(r *run) func(int) {
	stmt := r.prepare(r.db, updateItem)
	return func(int) {
		r.runInTx(func(tx *sql.Tx) {
			r.mustExec(tx, "set local search_path = public")
			r.mustExecStmt(tx.Stmt(stmt), 1)
		})
	}
}

func setupAdHoc(r *run) func(int) { return func(int) { r.mustExec(r.db, updateItem, 1) } }

func setupRawTx(r *run) func(int) {
	return func(int) {
		r.runOnConn(func(conn *sql.Conn) {
			for _, query := range []string{"begin", "update item set name = 'x'", "commit"} {
				r.mustExec(conn, query)
			}
		})
	}
}

func setupUniqueViolation(r *run) func(int) {
	stmt := r.prepare(r.db, insertItem)
	return func(int) {
		_, err := stmt.Exec(1, "again")
		require.IsType(r, r.driverError, err)
	}
}

// PostgreSQL rolls back a transaction whose commit fails, so the pool must send no ROLLBACK.
func setupFailingCommit(r *run) func(int) {
	r.mustExec(r.other, "create table if not exists deferred_key (n integer unique deferrable initially deferred)")
	return func(int) {
		tx := r.begin(r.Context())
		r.mustExec(tx, "insert into deferred_key values (1), (1)")
		require.IsType(r, r.driverError, tx.Commit())
	}
}
