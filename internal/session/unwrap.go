package session

import (
	"context"
	"database/sql/driver"
	"fmt"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/sqltext"
)

// handleEmbedder is a Handle, or a struct that embeds one.
type handleEmbedder interface{ getHandle() *Handle }

func (h *Handle) getHandle() *Handle { return h }

// Unwrap returns the wrapped connection, or nil once the handle is closed.
// Some drivers' helper functions look for this method.
func (h *Handle) Unwrap() driver.Conn {
	conn, _ := h.unwrapDriverConn(sameCaller) // The method has no error result, and conn is nil on failure.
	return conn
}

// unwrapDriverConn assumes that the caller changes the session, since calls on
// the driver's connection bypass the pool.
func (h *Handle) unwrapDriverConn(ctx context.Context) (conn driver.Conn, err error) {
	expose := func(s *Session) error {
		if s.dialect.SharesStatements && !h.isHook {
			s.stmts.InvalidateAll() // pgx would use them for the caller's own queries.
			s.closeStaleStmts(ctx)
		}
		effect := sqltext.MayChangeSettings
		if h.isUnderDB {
			effect = sqltext.UnknownEffect // sql.Conn.Raw is how pgx users LISTEN.
		}
		s.recordStatementStart(effect)
		h.recordEffect(s, effect, nil, nil)
		conn = s.conn
		return nil
	}
	if h.isHook {
		err = h.continueCall(expose)
	} else {
		err = h.startCall(ctx, caller.Unknown, expose)
	}
	return conn, err
}

// DriverConn unwraps raw through a handle, and through wrappers above and below it.
func DriverConn(raw any) (driver.Conn, error) {
	conn, ok := raw.(driver.Conn)
	if !ok {
		return nil, fmt.Errorf("pool: DriverConn needs the connection from sql.Conn.Raw, not %T", raw)
	}
	// Without ResetSession, sql.DB may have given the handle to another caller unnoticed.
	ctx := noContext
	if _, canReset := raw.(driver.SessionResetter); canReset {
		ctx = sameCaller
	}
	for {
		var next driver.Conn
		if embedder, ok := conn.(handleEmbedder); ok {
			var err error
			next, err = embedder.getHandle().unwrapDriverConn(ctx)
			if err != nil {
				return nil, err
			}
		} else {
			next = dialect.UnwrapConn(conn)
		}
		if next == nil {
			return conn, nil
		}
		conn = next
	}
}
