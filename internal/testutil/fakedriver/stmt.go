package fakedriver

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"

	"github.com/pool/pool/internal/drivercall"
)

// stmt takes one argument for each question mark.
type stmt struct {
	conn     *conn
	query    string
	isClosed bool
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if err := c.runCall(Call{Op: Prepare, Ctx: ctx, SQL: query}); err != nil {
		return nil, err
	}
	c.server.addToCounter(&c.server.openStmtCount, 1)
	s := &stmt{conn: c, query: query}
	if c.server.interfaces == NoContext {
		return struct{ driver.Stmt }{s}, nil
	}
	if c.server.interfaces == Minimal {
		return convertingStmt{s}, nil
	}
	return s, nil
}

// StatementHint is an argument that only a statement's checker removes, as godror's options are.
type StatementHint struct{}

func (s *stmt) CheckNamedValue(arg *driver.NamedValue) error {
	if _, ok := arg.Value.(StatementHint); ok {
		return driver.ErrRemoveArgument
	}
	return s.conn.CheckNamedValue(arg)
}

func (s *stmt) NumInput() int { return strings.Count(s.query, "?") }

func (s *stmt) Close() error {
	defer s.conn.server.addToCounter(&s.conn.server.openStmtCount, -1)
	return s.conn.runCall(Call{Op: CloseStmt, SQL: s.query}, &s.isClosed)
}

func (s *stmt) Exec(args []driver.Value) (driver.Result, error) {
	return s.ExecContext(context.Background(), drivercall.Named(args))
}

func (s *stmt) Query(args []driver.Value) (driver.Rows, error) {
	return s.QueryContext(context.Background(), drivercall.Named(args))
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.runExec(Call{Op: Exec, Ctx: ctx, SQL: s.query, Args: args}, &s.isClosed)
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.runQuery(Call{Op: Query, Ctx: ctx, SQL: s.query, Args: args}, &s.isClosed)
}

type convertingStmt struct{ driver.Stmt }

func (convertingStmt) ColumnConverter(index int) driver.ValueConverter { return columnConverter(index) }

type columnConverter int

func (column columnConverter) ConvertValue(value any) (driver.Value, error) {
	if p, ok := value.(Point); ok {
		return fmt.Sprintf("point %d,%d in column %d", p.X, p.Y, column), nil
	}
	return driver.DefaultParameterConverter.ConvertValue(value)
}
