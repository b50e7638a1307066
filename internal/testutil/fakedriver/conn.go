package fakedriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/pool/pool/internal/drivercall"
)

// InterfaceSet selects the optional database/sql/driver interfaces that a connection implements.
type InterfaceSet string

const (
	// Full implements every optional interface.
	Full InterfaceSet = "full"
	// NoValidator lacks driver.Validator, as pgx and go-ora do.
	NoValidator InterfaceSet = "no validator"
	// NoPing accepts contexts, but lacks Ping, ResetSession and IsValid.
	NoPing InterfaceSet = "no ping"
	// SkipsArgs returns driver.ErrSkip from ad hoc calls with arguments, as MySQL does.
	SkipsArgs InterfaceSet = "skips arguments"
	// NoContext has Exec and Query, but no method that takes a context.
	NoContext InterfaceSet = "no context"
	// Minimal has only driver.Conn, and statements with a column converter.
	Minimal InterfaceSet = "minimal"
)

// InterfaceSets lists every interface set.
var InterfaceSets = []InterfaceSet{Full, NoValidator, NoPing, SkipsArgs, NoContext, Minimal}

// Conn has the methods that are in every interface set.
type Conn interface {
	driver.Conn
	ID() int
}

// Point is an argument that only this driver's checkers and converters accept.
type Point struct{ X, Y int }

// Hint is an argument that this driver's checker removes.
type Hint struct{}

type conn struct {
	server    *Server
	id        int
	runningOp Op // Server.mu guards runningOp and isClosed
	isClosed  bool
}

type contextConn interface {
	Conn
	driver.ConnPrepareContext
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
}

func (c *conn) withInterfaces(interfaces InterfaceSet) driver.Conn {
	switch interfaces {
	case Full, SkipsArgs:
	case NoValidator:
		return struct {
			contextConn
			driver.Pinger
			driver.SessionResetter
		}{c, c, c}
	case NoPing:
		return struct{ contextConn }{c}
	case NoContext:
		return struct {
			Conn
			driver.Execer
			driver.Queryer
		}{c, c, c}
	case Minimal:
		return struct{ Conn }{c}
	}
	return c
}

func (c *conn) ID() int { return c.id }

func (c *conn) IsValid() bool { return c.runCall(Call{Op: Validate}) == nil }

func (c *conn) Close() error {
	defer c.server.addToCounter(&c.server.socketCount, -1)
	return c.runCall(Call{Op: Close})
}

func (c *conn) Ping(ctx context.Context) error         { return c.runCall(Call{Op: Ping, Ctx: ctx}) }
func (c *conn) ResetSession(ctx context.Context) error { return c.runCall(Call{Op: Reset, Ctx: ctx}) }

func (c *conn) CheckNamedValue(arg *driver.NamedValue) error {
	switch arg.Value.(type) {
	case Point, sql.Out, []int:
		return nil
	case Hint:
		return driver.ErrRemoveArgument
	}
	return driver.ErrSkip
}

func (c *conn) Exec(query string, args []driver.Value) (driver.Result, error) {
	return c.ExecContext(context.Background(), query, drivercall.Named(args))
}

func (c *conn) Query(query string, args []driver.Value) (driver.Rows, error) {
	return c.QueryContext(context.Background(), query, drivercall.Named(args))
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if c.server.interfaces == SkipsArgs && len(args) > 0 {
		return nil, driver.ErrSkip
	}
	return c.runExec(Call{Op: Exec, Ctx: ctx, SQL: query, Args: args})
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if c.server.interfaces == SkipsArgs && len(args) > 0 {
		return nil, driver.ErrSkip
	}
	return c.runQuery(Call{Op: Query, Ctx: ctx, SQL: query, Args: args})
}

func (c *conn) runExec(call Call, closedFlags ...*bool) (driver.Result, error) {
	if err := c.runCall(call, closedFlags...); err != nil {
		return nil, err
	}
	for _, arg := range call.Args {
		if out, ok := arg.Value.(sql.Out); ok {
			*out.Dest.(*string) = fmt.Sprint("out ", arg.Ordinal)
		}
	}
	return result{c, len(call.Args)}, nil
}

// ErrNoInsertID is the error from every result's LastInsertId.
var ErrNoInsertID = errors.New("no insert id")

// result calls its connection in RowsAffected, as some drivers' results do.
type result struct {
	conn     *conn
	argCount int
}

func (r result) LastInsertId() (int64, error) { return 0, ErrNoInsertID }

// RowsAffected returns the number of arguments.
func (r result) RowsAffected() (int64, error) {
	return int64(r.argCount), r.conn.runCall(Call{Op: Result})
}

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if err := c.runCall(Call{Op: Begin, Ctx: ctx, SQL: fmt.Sprint(opts), isReadOnly: opts.ReadOnly}); err != nil {
		return nil, err
	}
	return tx{c}, nil
}

type tx struct{ conn *conn }

func (t tx) Commit() error   { return t.conn.runCall(Call{Op: Commit}) }
func (t tx) Rollback() error { return t.conn.runCall(Call{Op: Rollback}) }
