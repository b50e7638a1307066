// Package fakewrapper imitates the libraries that sit between sql.DB and the pool, such as tracers.
package fakewrapper

import (
	"context"
	"database/sql/driver"
	"io"
	"sync"
	"sync/atomic"
)

// Config describes a wrapper. The zero value forwards everything.
type Config struct {
	HidesIsValid      bool
	HidesResetSession bool
	HidesPing         bool
	HidesClose        bool // the Close method of the connector
	// HidesContexts hides every method that takes a context, except ResetSession and QueryContext. A wrapper
	// does that by embedding driver.Conn and overriding one method.
	HidesContexts bool

	ConnectsOnGoroutine bool
	CallsOnGoroutine    bool
	ExtraFrames         int  // stack frames added to Connect and to each call on a connection
	CachesStatements    bool // ad hoc calls use one prepared statement for each query and connection

	// These, if not nil, send the wrapper's own statements.
	AfterConnect, BeforeStatement, AfterExec func(context.Context, driver.ExecerContext) error
}

// HidesCallerChange reports whether the pool gets no call between two users of one driver.Conn.
func (c Config) HidesCallerChange() bool { return c.HidesIsValid && c.HidesResetSession }

// Wrapper is the driver.Connector for a Config.
type Wrapper struct {
	driver.Connector
	Config Config
	// ConnectCount counts the calls of Connect.
	ConnectCount atomic.Int64
}

// Wrap returns the connector to pass to sql.OpenDB. inner must be a pool, or have connections with
// as many methods.
func (c Config) Wrap(inner driver.Connector) driver.Connector {
	return (&Wrapper{Connector: inner, Config: c}).GetConnector()
}

// GetConnector returns w, with the Close method of its connector unless that is hidden.
func (w *Wrapper) GetConnector() driver.Connector {
	if w.Config.HidesClose {
		return w
	}
	return struct {
		*Wrapper
		io.Closer
	}{w, w.Connector.(io.Closer)}
}

// Connect implements driver.Connector.
func (w *Wrapper) Connect(ctx context.Context) (driver.Conn, error) {
	w.ConnectCount.Add(1)
	var inner driver.Conn
	var err error
	w.forward(w.Config.ConnectsOnGoroutine, func() { inner, err = w.Connector.Connect(ctx) })
	if err != nil {
		return nil, err
	}
	c := &conn{fullConn: inner.(fullConn), wrapper: w, stmtsByQuery: map[string]driver.Stmt{}}
	if w.Config.AfterConnect != nil {
		if err := w.Config.AfterConnect(ctx, c.fullConn); err != nil {
			_ = inner.Close() // The statement's error takes precedence.
			return nil, err
		}
	}
	return c.hideMethods(), nil
}

func (w *Wrapper) forward(isOnGoroutine bool, call func()) {
	if !isOnGoroutine {
		CallAtDepth(w.Config.ExtraFrames, call)
		return
	}
	var wg sync.WaitGroup
	wg.Go(func() { CallAtDepth(w.Config.ExtraFrames, call) })
	wg.Wait()
}

// CallAtDepth runs call beneath depth more stack frames.
//
//go:noinline
func CallAtDepth(depth int, call func()) {
	if depth == 0 {
		call()
		return
	}
	CallAtDepth(depth-1, call)
}
