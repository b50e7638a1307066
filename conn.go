package pool

import (
	"context"
	"database/sql/driver"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/session"
)

// conn is the wrapper that callers get, whose Close returns the connection. Its
// methods are those of session.Handle, which calls back here to borrow.
//
// sql.DB is a pool too, and a connection idle in it would starve the callers that
// wait here. So the handle returns its connection as soon as sql.DB releases it.
type conn struct{ session.Handle }

// getStackDepth returns how many frames Connect should record. Each costs time:
// the first shows whether sql.DB is calling, and the second whether for a sql.Stmt.
func (p *pool) getStackDepth() int {
	switch {
	case p.cfg.leakThreshold > 0:
		return len(caller.Stack{})
	case p.sessions.HasStmts():
		return 2
	}
	return 1
}

// newConn takes the frames of Connect's caller. origin.Context is nil for driver.Driver.Open.
func (p *pool) newConn(origin session.Origin, frames []uintptr) (driver.Conn, error) {
	c, ctx := new(conn), origin.Context
	origin.Connect = caller.DetectConnectSite(frames)
	if borrowsNow := session.Init(&c.Handle, &p.sessions, origin); !borrowsNow {
		return c, nil
	}
	if ctx == nil {
		ctx = context.Background()
	}
	s, err := p.borrowSession(ctx, frames)
	if err == nil {
		err = session.Attach(ctx, &c.Handle, s)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Borrow is for a handle that borrows at a call, and not during Connect.
func (p *pool) Borrow(ctx context.Context) (*session.Session, error) {
	if p.cfg.leakThreshold == 0 {
		return p.borrowSession(ctx, nil)
	}
	return p.borrowSession(ctx, new(caller.Stack).Record(p.getStackDepth()))
}

func (p *pool) borrowSession(ctx context.Context, frames []uintptr) (*session.Session, error) {
	c, err := p.borrow(ctx)
	if err != nil {
		return nil, err
	}
	if p.cfg.leakThreshold > 0 {
		c.session.Activity.SetStack(frames)
	}
	return &c.session, nil
}

// DriverConn returns the driver's own connection, given the value passed to a
// sql.Conn.Raw callback or returned by [Connector.Connect]. It looks through
// wrappers with a method Raw, Unwrap or WrappedConn, such as otelsql's and
// Datadog's, above and below the pool. A connection that is not the pool's is
// returned as it is.
//
// Do not keep or close the result. The pool cannot see errors on it, so return
// [driver.ErrBadConn] from the callback to have it discarded.
func DriverConn(raw any) (driver.Conn, error) { return session.DriverConn(raw) }
