package ecosystem

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"testing"

	"github.com/pool/pool"
)

// customWrappers behave like in-house wrappers, which the pool cannot identify by package name.
var customWrappers = []wrapper{
	{name: "hides ResetSession", openDB: customConnector{wrapConn: hideResetSession}.openDB, hidesIsValid: true, hidesResetSession: true},
	{name: "hides ResetSession and Ping", openDB: customConnector{wrapConn: hideResetSessionAndPing}.openDB, hidesIsValid: true, hidesResetSession: true},
	{
		name:         "hides ResetSession, connects on a goroutine",
		openDB:       customConnector{wrapConn: hideResetSession, usesGoroutine: true}.openDB,
		hidesIsValid: true, hidesResetSession: true, connectsOnGoroutine: true,
	},
	{name: "connects on a goroutine", openDB: customConnector{usesGoroutine: true}.openDB, connectsOnGoroutine: true},
	{name: "100 stack frames", openDB: customConnector{frameCount: 100}.openDB},
}

// poolInPool is a second pool above the one under test.
var poolInPool = wrapper{name: "pool in a pool", openDB: func(inner driver.Connector) *sql.DB {
	return sql.OpenDB(pool.NewConnector(inner))
}}

// forEachKnownAndCustomWrapper is forEachWrapper with customWrappers and extra added.
func forEachKnownAndCustomWrapper(t *testing.T, test func(*testing.T, wrapper), extra ...wrapper) {
	for _, w := range slices.Concat(wrappers, customWrappers, extra) {
		t.Run(w.name, func(t *testing.T) { test(t, w) })
	}
}

// customConnector is a configurable wrapper. It never forwards the connector's Close.
type customConnector struct {
	driver.Connector
	wrapConn      func(driver.Conn) driver.Conn // nil returns the inner connection
	usesGoroutine bool                          // calls the inner Connect on a new goroutine
	frameCount    int                           // stack frames added before the inner Connect
}

func (c customConnector) openDB(inner driver.Connector) *sql.DB {
	c.Connector = inner
	return sql.OpenDB(c)
}

func (c customConnector) Connect(ctx context.Context) (conn driver.Conn, err error) {
	connect := func() { conn, err = c.Connector.Connect(ctx) }
	if c.usesGoroutine {
		done := make(chan struct{})
		go func() {
			defer close(done)
			connect()
		}()
		<-done
	} else {
		callWithExtraFrames(c.frameCount, connect)
	}
	if err == nil && c.wrapConn != nil {
		conn = c.wrapConn(conn)
	}
	return conn, err
}

func callWithExtraFrames(frameCount int, call func()) {
	if frameCount == 0 {
		call()
		return
	}
	callWithExtraFrames(frameCount-1, call)
}

// statementConn has the methods that run statements, without IsValid, ResetSession and Ping.
type statementConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
}

func hideResetSession(conn driver.Conn) driver.Conn {
	return struct {
		statementConn
		driver.Pinger
	}{conn.(statementConn), conn.(driver.Pinger)}
}

func hideResetSessionAndPing(conn driver.Conn) driver.Conn {
	return struct{ statementConn }{conn.(statementConn)}
}
