// Package nopdriver is a driver that does nothing, for measuring the overhead of the layers above it.
package nopdriver

import (
	"context"
	"database/sql/driver"
	"io"
)

// Connector opens connections whose queries return one row with the number 1.
type Connector struct{}

// Connect implements driver.Connector.
func (Connector) Connect(context.Context) (driver.Conn, error) { return conn{}, nil }

// Driver implements driver.Connector.
func (c Connector) Driver() driver.Driver { return c }

// Open implements driver.Driver.
func (Connector) Open(string) (driver.Conn, error) { return conn{}, nil }

type conn struct{}

func (conn) Prepare(string) (driver.Stmt, error) { return stmt{}, nil }
func (conn) Begin() (driver.Tx, error)           { return conn{}, nil }
func (conn) Commit() error                       { return nil }
func (conn) Rollback() error                     { return nil }
func (conn) Close() error                        { return nil }
func (conn) Ping(context.Context) error          { return nil }
func (conn) ResetSession(context.Context) error  { return nil }
func (conn) IsValid() bool                       { return true }

func (conn) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), nil
}

func (conn) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return &rows{}, nil
}

type stmt struct{}

func (stmt) Close() error                               { return nil }
func (stmt) NumInput() int                              { return -1 }
func (stmt) Exec([]driver.Value) (driver.Result, error) { return driver.RowsAffected(1), nil }
func (stmt) Query([]driver.Value) (driver.Rows, error)  { return &rows{}, nil }

type rows struct{ isDone bool }

var columns = []string{"n"}

func (*rows) Columns() []string { return columns }
func (*rows) Close() error      { return nil }

func (r *rows) Next(dest []driver.Value) error {
	if r.isDone {
		return io.EOF
	}
	r.isDone, dest[0] = true, int64(1)
	return nil
}
