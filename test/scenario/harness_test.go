package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/audit"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/logbuffer"
)

const ms = time.Millisecond

// Server errors, by SQLSTATE.
const (
	errConstraint      fake.SQLError = "23505"
	errStale           fake.SQLError = "0A000"
	errReadOnly        fake.SQLError = "25006"
	errPassword        fake.SQLError = "28P01"
	errTooManySessions fake.SQLError = "53300"
)

// fixture is a pool over the fake driver, inside a synctest bubble. When the test
// ends it closes the pool, and checks for driver misuse and leaked connections or statements.
type fixture struct {
	*testing.T
	server              *fake.Server
	pool                *pool.Connector
	db                  *sql.DB
	logs                logbuffer.Buffer
	releaseBlockedCalls func() // unblocks the calls in blockUntilReleased
	released            chan struct{}
}

func runWithFixture(t *testing.T, test func(*fixture)) {
	t.Helper()
	runWithInterfaceSet(t, fake.Full, test)
}

func runWithInterfaceSet(t *testing.T, interfaces fake.InterfaceSet, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, server: fake.New(interfaces), released: make(chan struct{})}
		f.releaseBlockedCalls = sync.OnceFunc(func() { close(f.released) })
		t.Cleanup(f.assertNoLeaks)
		test(f)
	})
}

// runCases runs a test once for each case, each in a bubble of its own.
func runCases[C any](t *testing.T, cases map[string]C, test func(*fixture, C)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { runWithFixture(t, func(f *fixture) { test(f, c) }) })
	}
}

func (f *fixture) openPool(opts ...pool.Option) {
	logger := pool.WithLogger(slog.New(slog.NewTextHandler(&f.logs, nil)))
	f.pool = pool.NewConnector(f.server, append([]pool.Option{logger}, opts...)...)
	f.db = sql.OpenDB(f.pool)
}

// withDriver makes the pool treat the fake as the named driver. The empty name leaves it unknown.
func withDriver(driver string) pool.Option {
	if driver == "" {
		return pool.WithEnv("NO_SUCH_PREFIX")
	}
	return pool.WithDriverName(driver)
}

// openWarmPool opens a pool with n connections that have all been used just now.
func (f *fixture) openWarmPool(n int, opts ...pool.Option) {
	f.Helper()
	f.openPool(append([]pool.Option{pool.WithInitialSize(n)}, opts...)...)
	require.NoError(f, f.pool.WaitReady(f.Context()))
	closeConns(f.borrowConns(n))
}

func (f *fixture) assertNoLeaks() {
	if f.pool == nil {
		return
	}
	f.releaseBlockedCalls()
	synctest.Wait()
	assert.NoError(f, audit.CheckInvariants(f.pool, max(f.pool.Stats().MaxSize, f.server.GetState().PeakSockets)))
	_ = f.db.Close() // Tests of Close check its error themselves.
	time.Sleep(time.Hour)
	state := f.server.GetState()
	assert.Empty(f, state.Misuse)
	assert.Zero(f, state.Sockets, "connections left open")
	assert.Zero(f, state.Stmts, "statements left open")
}

// blockUntilReleased is a fault that blocks until releaseBlockedCalls, ignoring its context.
func (f *fixture) blockUntilReleased(fake.Call) error {
	<-f.released
	return nil
}

// delayBy is a fault that lasts for d, unless its context ends first.
func delayBy(d time.Duration) fake.Fault {
	return func(call fake.Call) error {
		select {
		case <-time.After(d):
			return nil
		case <-call.Ctx.Done():
			return call.Ctx.Err()
		}
	}
}

// forFirstConns applies a fault to the first n connections only.
func forFirstConns(n int, fault fake.Fault) fake.Fault {
	return func(call fake.Call) error {
		if call.Conn > n {
			return nil
		}
		return fault(call)
	}
}

func (f *fixture) borrowConn() driver.Conn {
	f.Helper()
	conn, err := f.pool.Connect(f.Context())
	require.NoError(f, err)
	return conn
}

func (f *fixture) borrowConns(n int) []driver.Conn {
	f.Helper()
	conns := make([]driver.Conn, n)
	for i := range conns {
		conns[i] = f.borrowConn()
	}
	return conns
}

func closeConns(conns []driver.Conn) {
	for _, conn := range conns {
		_ = conn.Close()
	}
}

func (f *fixture) getConnID(conn driver.Conn) int {
	f.Helper()
	raw, err := pool.DriverConn(conn)
	require.NoError(f, err)
	return raw.(fake.Conn).ID()
}

// runQuery runs a query, and returns the ID of the connection that ran it.
func (f *fixture) runQuery(ctx context.Context) (conn int, err error) {
	err = f.db.QueryRowContext(ctx, "select 1").Scan(&conn, new(string))
	return conn, err
}

func (f *fixture) mustQuery() (conn int) {
	f.Helper()
	conn, err := f.runQuery(f.Context())
	require.NoError(f, err)
	return conn
}

func (f *fixture) mustExec(query string, args ...any) {
	f.Helper()
	_, err := f.db.Exec(query, args...)
	require.NoError(f, err)
}

// countFailedQueries runs n queries sequentially, and counts those that fail.
func (f *fixture) countFailedQueries(n int) (failureCount int) {
	for range n {
		if _, err := f.runQuery(f.Context()); err != nil {
			failureCount++
		}
	}
	return failureCount
}

// runConcurrentQueries runs n queries concurrently, and returns the duration of the slowest.
func (f *fixture) runConcurrentQueries(n int) time.Duration {
	return measureDuration(func() {
		var wg sync.WaitGroup
		for range n {
			wg.Go(func() {
				_, err := f.runQuery(f.Context())
				assert.NoError(f, err)
			})
		}
		wg.Wait()
	})
}

func (f *fixture) contextWithTimeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), d)
	f.Cleanup(cancel)
	return ctx
}

// advanceTime advances virtual time by d, and waits until every other goroutine blocks.
func (f *fixture) advanceTime(d time.Duration) {
	synctest.Sleep(d)
}

func (f *fixture) getStats() pool.Stats {
	synctest.Wait()
	return f.pool.Stats()
}

// startAsync starts f, waits until it blocks, and returns a function that waits for its error.
func startAsync(f func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	synctest.Wait()
	return func() error { return <-done }
}

func (f *fixture) startQuery(ctx context.Context) func() error {
	return startAsync(func() error {
		_, err := f.runQuery(ctx)
		return err
	})
}

func measureDuration(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}
