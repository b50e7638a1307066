package scenario_test

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sijms/go-ora/v2/network"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

// oracleWaitTimeout bounds each wait, so that a failing test does not hang.
const oracleWaitTimeout = 20 * time.Second

// oracleFixture is the real go-ora client, connected to a fake server of its own.
type oracleFixture struct {
	t         *testing.T
	ctx       context.Context
	server    *oracletest.Server
	db        *sql.DB
	pool      *pool.Connector // nil for plain database/sql
	waitCount atomic.Int64    // the number of Observer.Wait events
}

func newOracleFixture(t *testing.T) *oracleFixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), oracleWaitTimeout)
	t.Cleanup(cancel)
	f := &oracleFixture{t: t, ctx: ctx, server: oracletest.Start(t)}
	// go-ora ignores deadlines if the server is unresponsive, so only closing the socket unblocks it.
	context.AfterFunc(ctx, f.server.Stop)
	return f
}

func openOracleBaseline(t *testing.T) *oracleFixture {
	t.Helper()
	return newOracleFixture(t).openBaseline("")
}

func openOraclePool(t *testing.T, opts ...pool.Option) *oracleFixture {
	t.Helper()
	return newOracleFixture(t).openPooled("", opts...)
}

// openBaseline opens plain database/sql, configured to keep every idle connection.
func (f *oracleFixture) openBaseline(dsnOptions string) *oracleFixture {
	f.db = sql.OpenDB(oracletest.NewConnector(f.server.URL() + dsnOptions))
	f.db.SetMaxIdleConns(100)
	f.t.Cleanup(func() { f.db.Close() })
	return f
}

func (f *oracleFixture) openPooled(dsnOptions string, opts ...pool.Option) *oracleFixture {
	opts = append(opts, discardLogs, pool.WithObserver(pool.Observer{Wait: func(pool.WaitEvent) {
		f.waitCount.Add(1)
	}}))
	f.pool = pool.NewConnector(oracletest.NewConnector(f.server.URL()+dsnOptions), opts...)
	f.db = sql.OpenDB(f.pool)
	f.t.Cleanup(func() {
		// Closing cancels dials, and go-ora races with itself if a logon is cancelled.
		// The server has stopped by now, so a dial in progress soon fails.
		f.waitUntil("dials end", func() bool { return f.pool.Stats().Opening == 0 })
		f.db.Close()
	})
	return f
}

// forEachHeldConn holds n connections at once, and calls visit with each.
func (f *oracleFixture) forEachHeldConn(n int, visit func(*sql.Conn)) {
	f.t.Helper()
	for range n {
		conn, err := f.db.Conn(f.ctx)
		require.NoError(f.t, err)
		defer conn.Close()
		visit(conn)
	}
}

// warmConns opens n connections, pings each, and leaves them idle.
func (f *oracleFixture) warmConns(n int) {
	f.t.Helper()
	f.forEachHeldConn(n, func(conn *sql.Conn) { require.NoError(f.t, conn.PingContext(f.ctx)) })
	require.Len(f.t, f.server.Sessions(), n)
}

// getSessionIDs returns the server's session IDs for n connections held at once.
func (f *oracleFixture) getSessionIDs(n int) []int {
	f.t.Helper()
	var ids []int
	f.forEachHeldConn(n, func(conn *sql.Conn) {
		var id int
		require.NoError(f.t, conn.QueryRowContext(f.ctx, oracletest.SessionQuery).Scan(&id))
		ids = append(ids, id)
	})
	return ids
}

// queryEcho selects word, and returns the value read even if the query also returns an error.
func (f *oracleFixture) queryEcho(ctx context.Context, word string) (string, error) {
	var actual string
	err := f.db.QueryRowContext(ctx, oracletest.Echo(word)).Scan(&actual)
	return actual, err
}

func (f *oracleFixture) waitUntil(description string, condition func() bool) {
	f.t.Helper()
	require.Eventually(f.t, condition, oracleWaitTimeout, time.Millisecond, "waiting until %s", description)
}

func (f *oracleFixture) waitForDelayStart(delay *oracletest.Delay) {
	f.t.Helper()
	select {
	case <-delay.Started:
	case <-f.ctx.Done():
		require.FailNow(f.t, "the delayed call never reached the server")
	}
}

// requireOracleCode requires err to be go-ora's unwrapped error with the expected ORA code.
func requireOracleCode(t *testing.T, expected int, err error) {
	t.Helper()
	var oracleErr *network.OracleError
	require.ErrorAs(t, err, &oracleErr)
	require.Same(t, oracleErr, err)
	require.Equal(t, expected, oracleErr.ErrCode)
}
