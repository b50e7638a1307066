package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/pool/pool"
)

// baseConn has the methods that every tracing library forwards.
type baseConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
}

// poolConn has the methods of the pool's driver.Conn.
type poolConn interface {
	baseConn
	driver.SessionResetter
	driver.Validator
}

// forwardingWrapper forwards every method.
type forwardingWrapper struct{ *pool.Connector }

type wrappedConn struct{ poolConn }

func (w forwardingWrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return wrappedConn{conn.(poolConn)}, nil
}

func (c wrappedConn) Raw() driver.Conn { return c.poolConn }

// noIsValidWrapper forwards ResetSession but not IsValid, as Datadog and New Relic do.
type noIsValidWrapper struct{ *pool.Connector }

type baseConnWrapper struct{ baseConn }

func (c baseConnWrapper) Unwrap() driver.Conn { return c.baseConn }

func (w noIsValidWrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return struct {
		baseConnWrapper
		driver.SessionResetter
	}{baseConnWrapper{conn.(poolConn)}, conn.(poolConn)}, nil
}

// noIsValidOrResetWrapper forwards neither IsValid nor ResetSession, as ocsql does.
type noIsValidOrResetWrapper struct{ *pool.Connector }

func (w noIsValidOrResetWrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return baseConnWrapper{conn.(poolConn)}, nil
}

// noContextWrapper hides every method that takes a context, except ResetSession.
type noContextWrapper struct{ *pool.Connector }

func (w noContextWrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return struct {
		driver.Conn
		driver.SessionResetter
	}{conn, conn.(poolConn)}, nil
}

var wrappers = map[string]func(*pool.Connector) driver.Connector{
	"forwards all":  func(c *pool.Connector) driver.Connector { return forwardingWrapper{c} },
	"hides IsValid": func(c *pool.Connector) driver.Connector { return noIsValidWrapper{c} },
	"hides both":    func(c *pool.Connector) driver.Connector { return noIsValidOrResetWrapper{c} },
}

// openUnderWrapper opens a DB under the named wrapper, or under none.
func openUnderWrapper(name string, c *pool.Connector) *sql.DB {
	if wrap := wrappers[name]; wrap != nil {
		return sql.OpenDB(wrap(c))
	}
	return sql.OpenDB(c)
}

// dbLimits holds the SetMaxOpenConns and SetMaxIdleConns values that an application has left on its sql.DB.
type dbLimits struct{ open, idle int }

var leftoverLimits = []dbLimits{{0, 2}, {0, 0}, {0, 100}, {2, 2}, {3, 0}, {4, 100}, {100, 2}, {100, 0}, {100, 100}}
