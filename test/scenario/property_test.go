package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"flag"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/audit"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// TestMain seeds the property tests. To explore further, pass -rapid.seed=0
// and a larger -rapid.checks.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// minAdaptiveSize is the lowest size limit of an adaptive pool.
const minAdaptiveSize = 10

var discardLogs = pool.WithLogger(slog.New(slog.DiscardHandler))

// poolModel applies random operations to a pool, and tracks the borrowed connections.
type poolModel struct {
	server          *fake.Server
	pool            *pool.Connector
	driver          string
	isStateful      bool // borrowers leave state in their sessions
	maxLifetime     time.Duration
	maxWait         time.Duration
	peakMaxSize     int
	released        chan struct{}
	hasBlockedCalls bool
	closed          bool
	cancels         []context.CancelFunc
	callers         sync.WaitGroup
	hasRotated      bool
	rotationCount   atomic.Int32 // RotateConnector calls in progress
	overrunCount    atomic.Int32 // CheckHealth and RotateConnector calls that exceeded their deadlines

	// Slow pings that continued after their cancellation. The pool may abandon each, which frees its slot.
	cancelledPingCount atomic.Int32

	mu           sync.Mutex
	held         []driver.Conn
	waitingSince map[context.Context]time.Time
	dialedAt     map[int]time.Time
	expiredIDs   []int
}

func TestRandomOperationSequencesPreserveInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newPoolModel(t)
			defer m.stop()
			t.Repeat(map[string]func(*rapid.T){
				"borrow": m.borrow, "borrow again": m.borrow, "return": m.returnConn, "cancel": m.cancel,
				"fault": m.injectFault, "wait": m.advanceTime, "manage": m.reconfigure, "": m.checkInvariants,
				"borrow many": m.borrowMany, "return again": m.returnConn, "probe": m.probe, "rotate": m.rotate,
			})
			m.checkRecovery(t)
			m.stop()
			state := m.server.GetState()
			require.Empty(t, state.Misuse)
			require.Zero(t, state.Sockets+state.Stmts)
		})
	})
}

func drawDuration(t *rapid.T, label string) time.Duration {
	return rapid.SampledFrom([]time.Duration{0, 20 * ms, 300 * ms, 2 * time.Second, 70 * time.Second}).Draw(t, label)
}

func newPoolModel(t *rapid.T) *poolModel {
	m := &poolModel{
		server: fake.New(rapid.SampledFrom(fake.InterfaceSets).Draw(t, "interfaces")), released: make(chan struct{}),
		peakMaxSize: rapid.IntRange(1, 4).Draw(t, "max"), maxLifetime: 10 * drawDuration(t, "lifetime"),
		dialedAt: map[int]time.Time{},
		maxWait: drawDuration(t, "max wait") - ms*rapid.SampledFrom([]time.Duration{0, 1}).Draw(t,
			"subtracted milliseconds"),
		isStateful: rapid.Bool().Draw(t, "stateful"), waitingSince: map[context.Context]time.Time{},
	}
	sizing := pool.WithMaxSize(m.peakMaxSize)
	if rapid.Bool().Draw(t, "adaptive") {
		m.peakMaxSize, sizing = m.peakMaxSize+minAdaptiveSize, pool.WithAdaptiveSize()
	}
	m.driver = rapid.SampledFrom([]string{"", "pgx", "oracle"}).Draw(t, "driver")
	m.pool = pool.NewConnector(m.server, discardLogs, sizing,
		pool.WithMaxSize(m.peakMaxSize), pool.WithMaxLifetime(m.maxLifetime),
		pool.WithMinSize(rapid.IntRange(0, m.peakMaxSize).Draw(t, "min")),
		pool.WithInitialSize(rapid.IntRange(0, m.peakMaxSize).Draw(t, "initial")),
		pool.WithIdleTimeout(drawDuration(t, "idle timeout")),
		pool.WithKeepalive(10*drawDuration(t, "keepalive")),
		pool.WithLeakThreshold(drawDuration(t, "leak threshold")),
		pool.WithMaxWait(m.maxWait),
		pool.WithReuseOrder(rapid.SampledFrom([]pool.ReuseOrder{pool.LIFO, pool.FIFO}).Draw(t, "order")),
		withDriver(m.driver),
		pool.WithSessionKey(getTenant),
		pool.WithConnectHook(func(_ context.Context, s pool.Session) error {
			raw, err := s.DriverConn()
			m.mu.Lock()
			defer m.mu.Unlock()
			m.dialedAt[raw.(fake.Conn).ID()] = time.Now()
			return err
		}))
	return m
}

func getFakeConnID(conn driver.Conn) int {
	raw, _ := pool.DriverConn(conn)
	return raw.(fake.Conn).ID()
}

func (m *poolModel) borrow(t *rapid.T) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	if d := drawDuration(t, "deadline"); d > 0 {
		time.AfterFunc(d, cancel)
	}
	ctx = withTenant(ctx, rapid.IntRange(0, 2).Draw(t, "tenant"))
	if rapid.IntRange(0, 3).Draw(t, "background") == 0 {
		ctx = pool.Background(ctx)
	}
	m.cancels = append(m.cancels, cancel)
	m.mu.Lock()
	m.waitingSince[ctx] = time.Now()
	m.mu.Unlock()
	m.callers.Go(func() {
		conn, err := m.pool.Connect(ctx)
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.waitingSince, ctx)
		if err != nil {
			return
		}
		m.held = append(m.held, conn)
		if id := getFakeConnID(conn); m.maxLifetime > 0 && time.Since(m.dialedAt[id]) > m.maxLifetime {
			m.expiredIDs = append(m.expiredIDs, id)
		}
	})
}

// borrowMany lets an adaptive pool reach its size limit.
func (m *poolModel) borrowMany(t *rapid.T) {
	for range m.peakMaxSize / 2 {
		m.borrow(t)
		synctest.Wait()
	}
}

func (m *poolModel) probe(t *rapid.T) { m.startWithTimeout(t, m.pool.CheckHealth) }

func (m *poolModel) rotate(t *rapid.T) {
	m.hasRotated = true
	m.startWithTimeout(t, func(ctx context.Context) error {
		m.rotationCount.Add(1)
		defer m.rotationCount.Add(-1)
		return m.pool.RotateConnector(ctx, m.server)
	})
}

// startWithTimeout accepts any error from call, but no overrun of its deadline.
func (m *poolModel) startWithTimeout(t *rapid.T, call func(context.Context) error) {
	timeout := ms + drawDuration(t, "timeout")
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	m.cancels = append(m.cancels, cancel)
	m.callers.Go(func() {
		if measureDuration(func() { _ = call(ctx) }) > timeout {
			m.overrunCount.Add(1)
		}
	})
}

func (m *poolModel) returnConn(t *rapid.T) {
	m.mu.Lock()
	held := slices.Clone(m.held)
	m.mu.Unlock()
	if len(held) == 0 {
		t.Skip("no connection is borrowed")
	}
	slices.SortFunc(held, func(a, b driver.Conn) int { return getFakeConnID(a) - getFakeConnID(b) })
	conn := held[rapid.IntRange(0, len(held)-1).Draw(t, "index")]
	m.mu.Lock()
	m.held = slices.DeleteFunc(m.held, func(other driver.Conn) bool { return other == conn })
	m.mu.Unlock()

	m.server.FailCalls(fake.Exec, rapid.SampledFrom([]error{
		nil, errConstraint, errors.New("unclassified error"), driver.ErrBadConn,
	}).Draw(t, "outcome"))
	query := "update t"
	if m.isStateful && rapid.Bool().Draw(t, "leaves state") {
		query = "set a = 1"
	}
	if stmt, err := conn.Prepare(query); err == nil {
		_, _ = stmt.(driver.StmtExecContext).ExecContext(context.Background(), nil)
	}
	require.NoError(t, errors.Join(conn.Close(), conn.Close()))
}

func (m *poolModel) cancel(t *rapid.T) {
	if len(m.cancels) == 0 {
		t.Skip("no borrow has started")
	}
	m.cancels[rapid.IntRange(0, len(m.cancels)-1).Draw(t, "index")]()
}

func (m *poolModel) injectFault(t *rapid.T) {
	op := rapid.SampledFrom([]fake.Op{fake.Connect, fake.Ping, fake.Close}).Draw(t, "op")
	switch rapid.SampledFrom([]string{
		"none", "slow", "fails", "refuses", "hangs", "panics", "kill all",
	}).Draw(t, "fault") {
	case "none":
		m.server.SetFault(op, nil)
	case "slow":
		m.server.SetFault(op, m.delayCall)
	case "fails":
		m.server.FailCalls(op, errRefused)
	case "refuses":
		m.server.FailCalls(op, errPassword)
	case "hangs":
		m.hasBlockedCalls = true
		m.server.SetFault(op, func(fake.Call) error { <-m.released; return nil })
	case "panics":
		m.server.SetFault(op, func(fake.Call) error { panic("driver bug") })
	case "kill all":
		m.server.KillAllSessions()
	}
}

// delayCall ignores the cancellation of call, as some drivers do.
func (m *poolModel) delayCall(call fake.Call) error {
	if call.Op == fake.Ping {
		stop := context.AfterFunc(call.Ctx, func() { m.cancelledPingCount.Add(1) })
		defer stop()
	}
	time.Sleep(1500 * ms)
	return nil
}

func (m *poolModel) advanceTime(t *rapid.T) { time.Sleep(drawDuration(t, "time")) }

func (m *poolModel) reconfigure(t *rapid.T) {
	switch n := rapid.IntRange(1, 20).Draw(t, "operation"); {
	case n <= 6:
		if m.peakMaxSize > minAdaptiveSize {
			n += minAdaptiveSize - 2
		}
		if m.pool.SetMaxSize(n) == nil {
			m.peakMaxSize = max(m.peakMaxSize, n)
		}
	case n <= 12:
		m.pool.Refresh()
	case n <= 18:
		m.pool.SetConnector(m.server)
	case n == 19:
		m.closed = true
		_ = m.pool.Close() // It returns the errors injected into fake.Close.
	}
}

func (m *poolModel) checkInvariants(t *rapid.T) {
	synctest.Wait()
	require.NoError(t, audit.CheckInvariants(m.pool, m.peakMaxSize))
	m.mu.Lock()
	defer m.mu.Unlock()
	s, state := m.pool.Stats(), m.server.GetState()
	require.Empty(t, state.Misuse)
	require.Empty(t, m.expiredIDs, "borrowed after their max lifetime")
	require.Zero(t, m.overrunCount.Load(), "deadline overruns")
	activeCheckCount := 0
	// pgx's ResetSession, and a stateful session's check, run on an active connection.
	if m.driver == "pgx" || m.isStateful {
		activeCheckCount = max(0, s.Active-len(m.held))
	}
	require.Equal(t, len(m.held)+activeCheckCount, s.Active)
	require.Len(t, m.pool.Holders(), s.Active)
	require.Len(t, m.waitingSince, s.Waiting+activeCheckCount)
	taskCount := s.Opening + s.Checking + s.Closing + s.Abandoned
	trialCount := state.Sockets - s.Idle - s.Active - taskCount
	require.Contains(t, []int{0, min(1, int(m.rotationCount.Load()))}, trialCount, "sockets that Stats omits")
	if !m.hasBlockedCalls && !m.hasRotated {
		require.LessOrEqual(t, state.PeakSockets, m.peakMaxSize+int(m.cancelledPingCount.Load()))
	}
	if m.maxWait >= 0 && taskCount+activeCheckCount == 0 && s.DialError == nil { // Only a return can serve a waiter.
		for _, startedAt := range m.waitingSince {
			require.LessOrEqual(t, time.Since(startedAt), m.maxWait, "WithMaxWait was exceeded")
		}
	}
	isBorrowed := map[int]bool{}
	for _, conn := range m.held {
		require.False(t, isBorrowed[getFakeConnID(conn)], "borrowed twice")
		isBorrowed[getFakeConnID(conn)] = true
	}
}

// clearFaultsAndBorrows removes every fault, cancels every waiter and returns every connection.
func (m *poolModel) clearFaultsAndBorrows() {
	for _, op := range []fake.Op{fake.Connect, fake.Ping, fake.Close} {
		m.server.SetFault(op, nil)
	}
	if m.released != nil {
		synctest.Wait()
		close(m.released)
		synctest.Wait()
		m.released = nil
	}
	for _, cancel := range m.cancels {
		cancel()
	}
	m.callers.Wait()
	closeConns(m.held)
	m.held = nil
	time.Sleep(61 * time.Second)
}

// checkRecovery borrows MaxSize connections, to show that no slot has leaked.
func (m *poolModel) checkRecovery(t *rapid.T) {
	if m.clearFaultsAndBorrows(); m.closed {
		return
	}
	require.NoError(t, m.pool.CheckHealth(context.Background()))
	for range m.pool.Stats().MaxSize {
		conn, err := m.pool.Connect(context.Background())
		require.NoError(t, err)
		m.held = append(m.held, conn)
	}
}

func (m *poolModel) stop() {
	_ = m.pool.Close() // It returns the errors injected into fake.Close.
	m.clearFaultsAndBorrows()
}
