// Package member gives package poolcluster the parts of a pool that are not in the public API.
package member

import (
	"context"
	"database/sql/driver"
	"time"

	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/session"
)

// GetPool is set by package pool, and takes a *pool.Connector. The error is that of an invalid option.
var GetPool func(driver.Connector) (Pool, error)

// Pool is one member of a cluster. It is safe for concurrent use.
type Pool interface {
	// GetSessions returns the pool's log, its counts of connections, and the way to borrow from it.
	GetSessions() *session.Shared
	// GetDialect describes the driver, as far as the inner connector and WithDriverName reveal it.
	GetDialect() *dialect.Dialect
	// GetLoad returns the number of active connections and waiters, and whether that has reached the max size.
	GetLoad() (callCount int, isSaturated bool)
	// HasRespondedSince reports whether the server has answered a dial or a call after t.
	HasRespondedSince(t time.Time) bool
	// GetGeneration returns a number that changes when the pool's connections are to be replaced, or closed.
	GetGeneration() uint64
	// Dial opens a connection that takes no slot and runs no hook. A refused login counts toward the pool's
	// limit, and while that limit forbids a login, Dial returns the last refusal. isNeeded tells it whether a
	// caller depends on the result.
	Dial(ctx context.Context, isNeeded bool) (driver.Conn, dialect.Class, error)
}
