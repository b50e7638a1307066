package pool

import (
	"context"
	"database/sql/driver"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/session"
)

// conn is the wrapper that callers get. Connect borrows a connection for it, and its Close returns that.
// Its methods are those of session.Handle.
//
// sql.DB is a pool too, and a connection idle in it would starve the callers that wait here. So IsValid
// reports false, which makes sql.DB close the wrapper as soon as a caller has finished with it.
type conn struct{ session.Handle }

// getStackDepth returns how many frames Connect should record. Each costs time:
// the first shows whether sql.DB is calling, and the second whether for a sql.Stmt.
func (p *pool) getStackDepth() int {
	if p.sessions.HasStmts() {
		return 2
	}
	return 1
}

// newConn takes the frames of Connect's caller. ctx is nil for driver.Driver.Open, which has none.
func (p *pool) newConn(ctx context.Context, frames []uintptr) (driver.Conn, error) {
	c := new(conn)
	origin := session.Origin{Context: ctx, Connect: caller.DetectConnectSite(frames)}
	if err := session.OpenOnPool(&c.Handle, &p.sessions, origin); err != nil {
		return nil, err
	}
	return c, nil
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
