package differential_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// valueStep is some statements, with arguments of many types, that run in one scope.
type valueStep struct {
	Scope      string
	Statements []valueStatement
}

type valueStatement struct {
	SQL        string
	Args       []string // keys for newArgument
	IsQuery    bool
	IsPrepared bool
	RowCount   int // the number of calls to Rows.Next
}

type celsius float32

type testValuer struct{ isValid bool }

func (s testValuer) Value() (driver.Value, error) {
	if !s.isValid {
		return nil, errors.New("invalid testValuer")
	}
	return "valuer", nil
}

func newArgument(key string, out *string) any {
	return map[string]any{
		"int": 7, "text": "seven", "null": nil, "bytes": []byte{7}, "time": time.Unix(7, 0), "kind": celsius(7),
		"named": sql.Named("n", 7), "valuer": testValuer{true}, "bad valuer": testValuer{},
		"nil valuer": (*testValuer)(nil),
		"point":      fake.Point{X: 7}, "hint": fake.Hint{}, "out": sql.Out{Dest: out},
		"unsupported": sql.Named("u", struct{}{}),
	}[key]
}

var valuePrograms = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) valueStep {
	return valueStep{
		Scope: rapid.SampledFrom([]string{"db", "db", "conn", "commit", "rollback", "cancel", "read-only"}).
			Draw(t, "scope"),
		Statements: rapid.SliceOfN(rapid.Custom(func(t *rapid.T) valueStatement {
			args := rapid.SliceOfN(rapid.SampledFrom([]string{
				"int", "text", "null", "bytes", "time", "kind", "named", "valuer",
				"bad valuer", "nil valuer", "point", "hint", "out", "unsupported",
			}), 0, 2).Draw(t, "args")
			placeholderCount := rapid.SampledFrom([]int{len(args), len(args), len(args), 1}).Draw(t, "marks")
			verb := rapid.SampledFrom(
				[]string{
					"select", "update", "call", "alter", "select constraint", "select unclassified",
					"select fails_in_next", "update dead",
				},
			)
			return valueStatement{
				SQL:  verb.Draw(t, "verb") + strings.Repeat(" ?", placeholderCount),
				Args: args,
				IsQuery: rapid.Bool().
					Draw(t, "query"),
				IsPrepared: rapid.Bool().Draw(t, "prepared"),
				RowCount:   rapid.IntRange(0, 5).Draw(t, "rows"),
			}
		}), 1, 4).Draw(t, "statements"),
	}
}), 1, 12)

// A sequential program must get the same values and errors as under database/sql, and
// the driver must receive the same statements on the same connections.
func TestSequentialProgramGetsSameValuesAndErrorsAsUnderDatabaseSQL(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, program := drawConfig(t, noHooks), valuePrograms.Draw(t, "program")
		// The other drivers and options change the driver calls, by design.
		c.DriverName, c.InitialSize = rapid.SampledFrom([]string{"", "postgres", "mysql", "sqlite"}).
			Draw(t, "driver name"),
			0
		for i, step := range program {
			// Under this wrapper database/sql discards the connection of a cancelled transaction, with or without the
			// pool.
			if step.Scope == "cancel" && c.Wrapper.HidesResetSession && !c.Wrapper.HidesIsValid {
				program[i].Scope = "rollback"
			}
		}
		t.Logf("config: %s", formatFields(c))
		rapid.SyncTest(t, func(t *rapid.T) {
			baselineServer, server := fake.New(c.Interfaces), fake.New(c.Interfaces)
			expected := runValueProgram(t, baselineServer, sql.OpenDB(baselineServer), program)
			db := c.openPooledDB(server)
			defer db.pool.Close()
			require.Equal(t, expected, runValueProgram(t, server, db.DB, program))
			if c.Wrapper.HidesClose {
				require.NoError(t, db.pool.Close())
			}
			require.Equal(t, fake.State{PeakSockets: 1}, server.GetState())
		})
	})
}

// traceRecorder runs a program, and records every value and error that it gets.
type traceRecorder struct {
	db           *sql.DB
	stmtsByQuery map[string]*sql.Stmt
	trace        []string
}

func (r *traceRecorder) recordValues(values ...any) {
	r.trace = append(r.trace, fmt.Sprintf("%#v", values))
}

// recordError records the type and message of err, and reports whether it is nil.
func (r *traceRecorder) recordError(err error) bool {
	r.recordValues(fmt.Sprintf("%T: %[1]v", err))
	return err == nil
}

// runValueProgram closes db, and returns the program's trace followed by the calls that server received.
func runValueProgram(t *rapid.T, server *fake.Server, db *sql.DB, program []valueStep) []string {
	failByQuery := func(call fake.Call) error {
		switch {
		case strings.Contains(call.SQL, "constraint"):
			return fake.SQLError("23505")
		case strings.Contains(call.SQL, "unclassified"),
			call.Op == fake.Next && strings.Contains(call.SQL, "fails_in_next"):
			return errors.New("unclassified")
		case strings.Contains(call.SQL, "dead"):
			server.FailCalls(fake.Rollback, driver.ErrBadConn)
			server.FailCalls(fake.Commit, driver.ErrBadConn)
			return driver.ErrBadConn
		}
		return nil
	}
	for _, op := range []fake.Op{fake.Exec, fake.Query, fake.Next} {
		server.SetFault(op, failByQuery)
	}
	r := &traceRecorder{db: db, stmtsByQuery: map[string]*sql.Stmt{}}
	for _, step := range program {
		server.SetFault(fake.Rollback, nil)
		server.SetFault(fake.Commit, nil)
		r.runStep(step)
		synctest.Wait()
	}
	require.NoError(t, r.db.Close())
	for _, call := range server.GetCalls(fake.Connect, fake.Exec, fake.Query, fake.Begin, fake.Commit, fake.Rollback) {
		r.trace = append(r.trace, call.String())
	}
	return r.trace
}

func (r *traceRecorder) runStep(step valueStep) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var e executor = r.db
	switch step.Scope {
	case "db":
	case "conn":
		conn, _ := r.db.Conn(ctx)
		defer func() { r.recordError(conn.Close()) }()
		e = conn
	default:
		tx, err := r.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: step.Scope == "read-only"})
		if !r.recordError(err) {
			return
		}
		defer func() {
			if step.Scope == "cancel" {
				cancel()
				synctest.Wait()
			}
			if step.Scope == "commit" {
				r.recordError(tx.Commit())
			}
			r.recordError(tx.Rollback())
		}()
		e = tx
	}
	for _, s := range step.Statements {
		r.runStatement(ctx, e, s)
	}
}

func (r *traceRecorder) runStatement(ctx context.Context, e executor, s valueStatement) {
	var out string
	defer func() { r.recordValues(out) }()
	args := make([]any, len(s.Args))
	for i, key := range s.Args {
		args[i] = newArgument(key, &out)
	}
	runExec := func() (sql.Result, error) { return e.ExecContext(ctx, s.SQL, args...) }
	runQuery := func() (*sql.Rows, error) { return e.QueryContext(ctx, s.SQL, args...) }
	if s.IsPrepared {
		stmt, closeStmt, err := r.prepare(ctx, e, s.SQL)
		if !r.recordError(err) {
			return
		}
		defer closeStmt()
		runExec = func() (sql.Result, error) { return stmt.ExecContext(ctx, args...) }
		runQuery = func() (*sql.Rows, error) { return stmt.QueryContext(ctx, args...) }
	}
	if s.IsQuery {
		if rows, err := runQuery(); r.recordError(err) {
			r.readRows(rows, s.RowCount)
		}
	} else if result, err := runExec(); r.recordError(err) {
		r.recordValues(result.RowsAffected())
		_, err := result.LastInsertId()
		r.recordError(err)
	}
}

// prepare reuses the statements of the sql.DB in later steps, and in transactions.
func (r *traceRecorder) prepare(
	ctx context.Context, e executor, query string,
) (stmt *sql.Stmt, closeStmt func(), err error) {
	stmt, isPrepared := r.stmtsByQuery[query]
	tx, inTx := e.(*sql.Tx)
	switch {
	case e == r.db && isPrepared:
	case e == r.db:
		stmt, err = r.db.PrepareContext(ctx, query)
		r.stmtsByQuery[query] = stmt
	case inTx && isPrepared:
		stmt = tx.Stmt(stmt)
	default:
		stmt, err = e.PrepareContext(ctx, query)
		return stmt, func() { _ = stmt.Close() }, err
	}
	return stmt, func() {}, err
}

func (r *traceRecorder) readRows(rows *sql.Rows, rowCount int) {
	for range rowCount {
		if !rows.Next() {
			r.recordValues(rows.NextResultSet())
			continue
		}
		var conn, echo any
		r.recordError(rows.Scan(&conn, &echo))
		r.recordValues(conn, echo)
		types, _ := rows.ColumnTypes()
		for _, c := range types {
			r.recordValues(
				c.Name(), c.DatabaseTypeName(), c.ScanType().String(), fmt.Sprint(c.Length()),
				fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()),
			)
		}
	}
	r.recordError(rows.Close())
	r.recordError(rows.Err())
}
