package conformance

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
)

const (
	selectItem   = "select * from item where id = ?"
	selectByName = "select * from item where id = :id"
	insertItem   = "insert into item (id, name) values (?, ?)"
)

// run is one execution of a scenario. Its methods append their results to the transcript, and
// return them for the scenario's own assertions.
type run struct {
	*testing.T
	target
	db         *sql.DB
	other      *sql.DB // never pooled; simulates another process
	transcript []string
}

// session is a sql.DB, sql.Conn or sql.Tx.
type session interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

// record records each value with its type.
func (r *run) record(label string, values ...any) {
	for _, v := range values {
		label += fmt.Sprintf(" | %T %v", v, v)
	}
	r.transcript = append(r.transcript, label)
}

// rebind turns question marks into the driver's placeholders.
func (r *run) rebind(query string) string { return sqlx.Rebind(sqlx.BindType(r.driver), query) }

func (r *run) createItems(s session) {
	if r.dialect == clickHouseSQL {
		r.createClickHouseItems(s)
		return
	}
	r.mustExec(s, "create table item (id integer, name varchar(20), constraint item_key primary key (id))")
	for _, values := range []string{"1, 'one'", "2, 'two'", "3, null"} {
		r.mustExec(s, "insert into item values ("+values+")")
	}
}

// dropTable drops a table if it exists.
func (r *run) dropTable(name string) {
	r.Helper()
	if r.dialect != firebirdSQL {
		r.mustExec(r.other, "drop table if exists "+name)
	} else if r.queryInt(r.other, "select count(*) from rdb$relations where rdb$relation_name = upper(?)", name) > 0 {
		r.mustExec(r.other, "drop table "+name)
	}
}

// mustExec runs a step that has to succeed, and records nothing.
func (r *run) mustExec(s session, query string, args ...any) {
	r.Helper()
	_, err := s.ExecContext(r.Context(), r.rebind(query), args...)
	require.NoError(r, err, query)
}

// queryInt returns a query's single value, and records nothing.
func (r *run) queryInt(s session, query string, args ...any) (n int64) {
	r.Helper()
	require.NoError(r, s.QueryRowContext(r.Context(), r.rebind(query), args...).Scan(&n), query)
	return n
}

// queryString is queryInt for a string.
func (r *run) queryString(s session, query string, args ...any) (value string) {
	r.Helper()
	require.NoError(r, s.QueryRowContext(r.Context(), r.rebind(query), args...).Scan(&value), query)
	return value
}

func (r *run) countItems(s session) int64 {
	r.Helper()
	return r.queryInt(s, "select count(*) from item")
}

func (r *run) prepare(s session, query string) *sql.Stmt {
	r.Helper()
	stmt, err := s.PrepareContext(r.Context(), r.rebind(query))
	require.NoError(r, err, query)
	return stmt
}

// execAndClose prepares a statement, executes it count times and closes it.
func (r *run) execAndClose(s session, count int, query string, args ...any) {
	r.Helper()
	stmt := r.prepare(s, query)
	for range count {
		r.mustExecStmt(stmt, args...)
	}
	require.NoError(r, stmt.Close())
}

func (r *run) mustExecStmt(stmt *sql.Stmt, args ...any) {
	r.Helper()
	_, err := stmt.ExecContext(r.Context(), args...)
	require.NoError(r, err)
}

// runInTx runs body in a transaction and commits it.
func (r *run) runInTx(body func(*sql.Tx)) {
	r.Helper()
	tx := r.begin(r.Context())
	body(tx)
	require.NoError(r, tx.Commit())
}

func (r *run) runOnConn(body func(*sql.Conn)) {
	r.Helper()
	conn := r.openConn()
	defer conn.Close()
	body(conn)
}

func (r *run) begin(ctx context.Context) *sql.Tx {
	r.Helper()
	tx, err := r.db.BeginTx(ctx, nil)
	require.NoError(r, err)
	return tx
}

func (r *run) openConn() *sql.Conn {
	r.Helper()
	conn, err := r.db.Conn(r.Context())
	require.NoError(r, err)
	return conn
}

func (r *run) exec(s session, query string, args ...any) error {
	r.record(query)
	return r.recordResult(s.ExecContext(r.Context(), r.rebind(query), args...))
}

func (r *run) recordResult(result sql.Result, err error) error {
	if err != nil {
		r.record("failed", err)
		return err
	}
	id, idErr := result.LastInsertId()
	affected, affectedErr := result.RowsAffected()
	r.record("result", id, idErr, affected, affectedErr)
	return nil
}

func (r *run) query(s session, query string, args ...any) queryResult {
	r.record(query)
	return r.recordRows(s.QueryContext(r.Context(), r.rebind(query), args...))
}

func (r *run) recordRows(rows *sql.Rows, err error) queryResult {
	a := readRows(rows, err)
	r.record("columns", a.columns)
	for _, row := range a.rows {
		r.record("row", row...)
	}
	r.record("end", a.err)
	return a
}

// queryResult is every result set of a query.
type queryResult struct {
	columns []string
	rows    [][]any
	err     error
}

func readRows(rows *sql.Rows, err error) (a queryResult) {
	if err != nil {
		return queryResult{err: err}
	}
	defer rows.Close()
	for more := true; more; more = rows.NextResultSet() {
		columns, _ := rows.Columns() // An error is reported by rows.Err below.
		a.columns = append(a.columns, columns...)
		for rows.Next() {
			row, targets := make([]any, len(columns)), make([]any, len(columns))
			for i := range row {
				targets[i] = &row[i]
			}
			if a.err = rows.Scan(targets...); a.err != nil {
				return a
			}
			a.rows = append(a.rows, row)
		}
	}
	a.err = rows.Err()
	return a
}

// markSession returns a function that reports, and records, whether a sequential caller still
// gets the current session.
func (r *run) markSession() (isSessionKept func() bool) {
	var isMarked func() bool
	if r.dialect == firebirdSQL { // Its temporary tables are visible to every session.
		id := r.queryInt(r.db, r.dialect.sessionID)
		isMarked = func() bool { return r.queryInt(r.db, r.dialect.sessionID) == id }
	} else {
		r.mustExec(r.db, "create temporary table if not exists mark (n int)")
		isMarked = func() bool { return readRows(r.db.Query("select * from mark")).err == nil }
	}
	return func() bool {
		isKept := isMarked()
		r.record("session kept", isKept)
		return isKept
	}
}
