// Package drivercall calls a driver through its context-aware interfaces, or else
// through the deprecated ones.
//
// The driver.Conn that the pool gives to database/sql implements every optional
// interface, which disables database/sql's own fallbacks. These functions
// reproduce them, with the same results and error messages.
package drivercall

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// CanExec reports whether conn runs statements without preparing them.
func CanExec(conn driver.Conn) bool {
	switch conn.(type) {
	case driver.ExecerContext, driver.Execer:
		return true
	}
	return false
}

// CanQuery reports whether conn runs queries without preparing them.
func CanQuery(conn driver.Conn) bool {
	switch conn.(type) {
	case driver.QueryerContext, driver.Queryer:
		return true
	}
	return false
}

// TakesContexts reports whether conn has a method that receives a caller's context.
func TakesContexts(conn driver.Conn) bool {
	switch conn.(type) {
	case driver.ExecerContext, driver.QueryerContext, driver.ConnPrepareContext:
		return true
	}
	return false
}

// Exec executes query without preparing it. It returns driver.ErrSkip if conn cannot.
func Exec(ctx context.Context, conn driver.Conn, query string, args []driver.NamedValue) (driver.Result, error) {
	switch conn := conn.(type) {
	case driver.ExecerContext:
		return conn.ExecContext(ctx, query, args)
	case driver.Execer:
		return callWithValues(ctx, args, func(values []driver.Value) (driver.Result, error) {
			return conn.Exec(query, values)
		})
	}
	return nil, driver.ErrSkip
}

// Query is like Exec, for a query that returns rows.
func Query(ctx context.Context, conn driver.Conn, query string, args []driver.NamedValue) (driver.Rows, error) {
	switch conn := conn.(type) {
	case driver.QueryerContext:
		return conn.QueryContext(ctx, query, args)
	case driver.Queryer:
		return callWithValues(ctx, args, func(values []driver.Value) (driver.Rows, error) {
			return conn.Query(query, values)
		})
	}
	return nil, driver.ErrSkip
}

// ExecStmt executes stmt with args.
func ExecStmt(ctx context.Context, stmt driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
	if stmt, ok := stmt.(driver.StmtExecContext); ok {
		return stmt.ExecContext(ctx, args)
	}
	return callWithValues(ctx, args, stmt.Exec)
}

// QueryStmt executes stmt with args and returns its rows.
func QueryStmt(ctx context.Context, stmt driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	if stmt, ok := stmt.(driver.StmtQueryContext); ok {
		return stmt.QueryContext(ctx, args)
	}
	return callWithValues(ctx, args, stmt.Query)
}

// Prepare prepares query on conn.
func Prepare(ctx context.Context, conn driver.Conn, query string) (driver.Stmt, error) {
	if conn, ok := conn.(driver.ConnPrepareContext); ok {
		return conn.PrepareContext(ctx, query)
	}
	stmt, err := conn.Prepare(query)
	if err == nil && ctx.Err() != nil {
		_ = stmt.Close() // ctx.Err() takes precedence over this error.
		return nil, ctx.Err()
	}
	return stmt, err
}

// Begin starts a transaction. Without driver.ConnBeginTx, opts must be the defaults.
func Begin(ctx context.Context, conn driver.Conn, opts driver.TxOptions) (driver.Tx, error) {
	if conn, ok := conn.(driver.ConnBeginTx); ok {
		return conn.BeginTx(ctx, opts)
	}
	switch {
	case sql.IsolationLevel(opts.Isolation) != sql.LevelDefault:
		return nil, errors.New("sql: driver does not support non-default isolation level")
	case opts.ReadOnly:
		return nil, errors.New("sql: driver does not support read-only transactions")
	}
	tx, err := conn.Begin()
	if err == nil && ctx.Err() != nil {
		_ = tx.Rollback() // ctx.Err() takes precedence over this error.
		return nil, ctx.Err()
	}
	return tx, err
}

// callWithValues calls a deprecated method, which takes no context or named argument.
func callWithValues[T any](
	ctx context.Context, args []driver.NamedValue, call func([]driver.Value) (T, error),
) (zero T, _ error) {
	values := make([]driver.Value, 0, len(args))
	for _, arg := range args {
		if arg.Name != "" {
			return zero, errors.New("sql: driver does not support the use of Named Parameters")
		}
		values = append(values, arg.Value)
	}
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	return call(values)
}
