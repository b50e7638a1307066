package conformance

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// The pool closes an open sql.Stmt's statement and prepares it again, and keeps a closed one's.
// These scenarios have wrong results if either can be observed.

// evictColdStatements fills the part of the cache that holds statements with one execution.
func (r *run) evictColdStatements() {
	for i := range 4 {
		r.execAndClose(r.db, 1, fmt.Sprint("delete from item where id = ", 1000+i))
	}
}

// After a number, MySQL's statement compares as numbers, and "abc" then equals "xyz".
func testArgumentTypesOfTwoStatements(r *run) {
	const query = "select name from item where name = ?"
	withNumber, withString := r.prepare(r.db, query), r.prepare(r.db, query)
	for range 3 {
		assert.Empty(r, r.recordRows(withNumber.Query(7)).rows)
		assert.Len(r, r.recordRows(withString.Query("one")).rows, 1)
	}
}

// After a float, MySQL's statement would round an integer above 2^53.
func testAdHocIntegerAfterFloat(r *run) {
	const query = "delete from large where id = ?"
	r.dropTable("large")
	r.mustExec(r.other, "create table large (id bigint primary key)")
	r.mustExec(r.other, "insert into large values (9007199254740992), (9007199254740993)")
	require.NoError(r, r.exec(r.db, query, 1.5))
	require.NoError(r, r.exec(r.db, query, int64(9007199254740993)))
	assert.EqualValues(r, 9007199254740992, r.queryInt(r.other, "select coalesce(sum(id), 0) from large"))
}

func testManyStatementsAfterUse(r *run) {
	r.createOther()
	var stmts []*sql.Stmt
	for i := range 5 {
		stmts = append(stmts, r.prepare(r.db, fmt.Sprintf("insert into item values (? + %d, 'new')", i)))
	}
	r.mustExec(r.db, r.dialect.useOther)
	for round, change := range []string{"do 0", "alter table item comment 'altered'", r.dialect.useOther} {
		r.mustExec(r.db, change)
		r.evictColdStatements()
		for _, stmt := range stmts {
			require.NoError(r, r.recordResult(stmt.Exec(10*(round+1))))
		}
	}
	assert.EqualValues(r, 3+3*5, r.countItems(r.other))
	assert.Zero(r, r.queryInt(r.other, "select count(*) from other.item"))
}

// The pool cannot restore the database of a statement that it has evicted before the USE.
func testEvictedStatementAfterUse(r *run, pooled bool) {
	r.createOther()
	stmt := r.prepare(r.db, insertItem)
	r.mustExecStmt(stmt, 4, "before")
	r.evictColdStatements()
	r.mustExec(r.db, r.dialect.useOther)
	err := r.recordResult(stmt.Exec(5, "after"))
	if pooled {
		assert.ErrorContains(r, err, "call Prepare again")
	} else {
		assert.NoError(r, err)
	}
	assert.Zero(r, r.queryInt(r.other, "select count(*) from other.item"))
}

// DuckDB's Prepare executes the delete, and each Exec only the insert.
func TestDuckDBScriptIsNotPreparedAgain(t *testing.T) {
	target := newTarget(t, "duckdb")
	for name, open := range map[string]func(*testing.T) *sql.DB{
		"baseline": target.openBaseline,
		"pool": func(t *testing.T) *sql.DB {
			db, _ := target.openPooled(t)
			return db
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := target.newRun(t, open(t))
				stmt := r.prepare(r.db, "delete from item; insert into item values (?, 'new')")
				for i, event := range []func(){
					func() { time.Sleep(11 * time.Second) },
					r.evictColdStatements,
					func() { r.mustExec(r.db, "alter table item alter name set default 'none'") },
					func() { time.Sleep(time.Hour) },
				} {
					event()
					r.mustExecStmt(stmt, i)
					assert.EqualValues(t, i+1, r.countItems(r.db))
				}
			})
		})
	}
}

// The pool relies on this, and does not invalidate DuckDB's statements after a hook.
func TestDuckDBCachedStatementFollowsHookSettings(t *testing.T) {
	type tenantKey struct{}
	getTenant := func(ctx context.Context) string {
		tenant, _ := ctx.Value(tenantKey{}).(string)
		return tenant
	}
	target := newTarget(t, "duckdb")
	db, _ := target.openPooled(t, pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
		return s.Exec(ctx, fmt.Sprintf("set search_path = '%[1]s'; set variable tenant = '%[1]s'", getTenant(ctx)))
	}))
	r := target.newRun(t, db)
	for _, tenant := range []string{"a", "b"} {
		r.mustExec(r.other, fmt.Sprintf("create schema %[1]s; create table %[1]s.owner as select '%[1]s' n", tenant))
	}
	for _, query := range []string{"select n from owner", "select getvariable('tenant')"} {
		stmt, err := db.PrepareContext(context.WithValue(t.Context(), tenantKey{}, "a"), query)
		require.NoError(t, err)
		for _, expected := range []string{"a", "b", "a"} {
			var actual string
			ctx := context.WithValue(t.Context(), tenantKey{}, expected)
			require.NoError(t, stmt.QueryRowContext(ctx).Scan(&actual))
			assert.Equal(t, expected, actual, query)
		}
	}
}

// prepareOnThreeConnsAndClose leaves the pool with three statements that no sql.Stmt uses.
func (r *run) prepareOnThreeConnsAndClose() {
	// After a call outside a sql.Tx, firebirdsql retains a transaction that would itself block DDL.
	r.other.SetMaxIdleConns(0)
	stmt := r.prepare(r.db, selectItem)
	for _, tx := range []*sql.Tx{r.begin(r.Context()), r.begin(r.Context()), r.begin(r.Context())} {
		require.NoError(r, readRows(tx.Stmt(stmt).Query(1)).err)
		require.NoError(r, tx.Commit())
	}
	require.NoError(r, stmt.Close())
}

// Firebird refuses to drop a table while any session has a statement that uses it.
func testDropAfterStatementIsClosed(r *run) {
	r.prepareOnThreeConnsAndClose()
	require.NoError(r, r.exec(r.db, "drop table item"))

	r.createItems(r.other)
	r.prepareOnThreeConnsAndClose()
	r.execAndClose(r.db, 1, "drop table item")
}

func TestFirebirdDropsTableAfterStatementIsClosedUnderLoad(t *testing.T) {
	newTarget(t, "firebirdsql").runOnBaselineAndPool(t, func(r *run) {
		r.prepareOnThreeConnsAndClose()
		var callers sync.WaitGroup
		var isDone atomic.Bool
		var queryCount atomic.Int64
		for range 3 {
			callers.Go(func() {
				for !isDone.Load() && queryCount.Add(1) < 100_000 {
					assert.NoError(r, r.db.QueryRow("select 1 from rdb$database").Scan(new(int)))
				}
			})
		}
		assert.Eventually(r, func() bool { return queryCount.Load() > 10 }, testTimeout, pollInterval)
		assert.NoError(r, r.exec(r.db, "drop table item"))
		isDone.Store(true)
		callers.Wait()
	})
}
