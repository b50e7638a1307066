package fakewrapper

import (
	"context"
	"database/sql/driver"
)

// contextConn has the methods that a wrapper forwards unless it hides contexts.
type contextConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
}

type (
	validator = driver.Validator
	resetter  = driver.SessionResetter
	pinger    = driver.Pinger
)

// fullConn has the methods of the pool's connections.
type fullConn interface {
	contextConn
	validator
	resetter
	pinger
}

// baseConn adds the method through which pool.DriverConn looks.
type baseConn interface {
	contextConn
	Raw() driver.Conn
}

type conn struct {
	fullConn
	wrapper      *Wrapper
	stmtsByQuery map[string]driver.Stmt
}

// hideMethods returns c without the optional methods that its Config hides.
func (c *conn) hideMethods() driver.Conn {
	config := c.wrapper.Config
	switch {
	case config.HidesContexts && config.HidesResetSession:
		return struct {
			driver.Conn
			driver.QueryerContext
		}{c, c}
	case config.HidesContexts:
		return struct {
			driver.Conn
			driver.QueryerContext
			resetter
		}{c, c, c}
	}
	return map[[3]bool]driver.Conn{
		{false, false, false}: c,
		{false, false, true}: struct {
			baseConn
			validator
			resetter
		}{c, c, c},
		{false, true, false}: struct {
			baseConn
			validator
			pinger
		}{c, c, c},
		{true, false, false}: struct {
			baseConn
			resetter
			pinger
		}{c, c, c},
		{false, true, true}: struct {
			baseConn
			validator
		}{c, c},
		{true, false, true}: struct {
			baseConn
			resetter
		}{c, c},
		{true, true, false}: struct {
			baseConn
			pinger
		}{c, c},
		{true, true, true}: struct{ baseConn }{c},
	}[[3]bool{config.HidesIsValid, config.HidesResetSession, config.HidesPing}]
}

func (c *conn) Raw() driver.Conn { return c.fullConn }

func (c *conn) forward[T any](call func() (T, error)) (result T, err error) {
	c.wrapper.forward(c.wrapper.Config.CallsOnGoroutine, func() { result, err = call() })
	return result, err
}

func (c *conn) forwardWithoutResult(call func() error) error {
	_, err := c.forward(func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// startStatement sends the wrapper's own statement. It returns the cached statement for query, or nil.
func (c *conn) startStatement(ctx context.Context, query string) (stmt driver.Stmt, err error) {
	config := c.wrapper.Config
	if config.BeforeStatement != nil {
		err = config.BeforeStatement(ctx, c.fullConn)
	}
	if err == nil && config.CachesStatements && c.stmtsByQuery[query] == nil {
		c.stmtsByQuery[query], err = c.fullConn.PrepareContext(ctx, query)
	}
	return c.stmtsByQuery[query], err
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.forward(func() (driver.Result, error) {
		stmt, err := c.startStatement(ctx, query)
		switch {
		case err != nil:
			return nil, err
		case stmt != nil:
			return stmt.(driver.StmtExecContext).ExecContext(ctx, args)
		}
		result, err := c.fullConn.ExecContext(ctx, query, args)
		if afterExec := c.wrapper.Config.AfterExec; err == nil && afterExec != nil {
			err = afterExec(ctx, c.fullConn)
		}
		return result, err
	})
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.forward(func() (driver.Rows, error) {
		stmt, err := c.startStatement(ctx, query)
		switch {
		case err != nil:
			return nil, err
		case stmt != nil:
			return stmt.(driver.StmtQueryContext).QueryContext(ctx, args)
		}
		return c.fullConn.QueryContext(ctx, query, args)
	})
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	return c.forward(func() (driver.Stmt, error) { return c.fullConn.PrepareContext(ctx, query) })
}

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	return c.forward(func() (driver.Tx, error) { return c.fullConn.BeginTx(ctx, opts) })
}

func (c *conn) Ping(ctx context.Context) error {
	return c.forwardWithoutResult(func() error { return c.fullConn.Ping(ctx) })
}

func (c *conn) ResetSession(ctx context.Context) error {
	return c.forwardWithoutResult(func() error { return c.fullConn.ResetSession(ctx) })
}

func (c *conn) Close() error {
	for _, stmt := range c.stmtsByQuery {
		if stmt != nil {
			_ = stmt.Close() // database/sql ignores this error too.
		}
	}
	return c.forwardWithoutResult(c.fullConn.Close)
}
