package soak

import (
	"context"
	"database/sql"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

const (
	callers        = 64
	accounts       = 100
	openingBalance = 1000
	lowestMaxSize  = 2
	highestMaxSize = 20
)

// bank is one pool under test, and the outcomes that its callers observed.
type bank struct {
	target
	sockets     socketCounter
	pool        *pool.Connector
	db          *sql.DB
	direct      *sql.DB // bypasses the pool and the proxy
	adjustStmt  *sql.Stmt
	sizeMonitor sizeMonitor
	// outcomes is indexed by caller and attempt. It is preallocated, so that it does not count as heap growth.
	outcomes [callers][]outcome
}

func openBank(t *testing.T, tg target) *bank {
	b := &bank{target: tg}
	for caller := range b.outcomes {
		b.outcomes[caller] = make([]outcome, *duration/attemptInterval+1)
	}
	b.direct = sql.OpenDB(tg.newConnector(t, tg.server.Addr(), new(socketCounter)))
	b.direct.SetMaxIdleConns(0)
	b.pool = pool.NewConnector(tg.newConnector(t, tg.proxy.Addr(), &b.sockets),
		// Shorter than the servers' timeouts, so that calls on unresponsive connections are abandoned.
		pool.WithCheckTimeout(1500*time.Millisecond), pool.WithConnectTimeout(2*time.Second),
		pool.WithLogger(slog.New(slog.DiscardHandler)))
	b.db = sql.OpenDB(b.pool)
	b.sizeMonitor.pool = b.pool

	b.mustExec(t, "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL)")
	// No primary key, so that a duplicated transfer appears as two rows.
	b.mustExec(t, "CREATE TABLE transfers (caller int, attempt int, payer int, payee int, amount int)")
	for id := range accounts {
		b.mustExec(t, "INSERT INTO accounts VALUES (?, ?)", id, openingBalance)
	}
	var err error
	b.adjustStmt, err = b.db.Prepare(b.rebindQuery(adjustBalance))
	require.NoError(t, err)
	return b
}

func (b *bank) mustExec(t *testing.T, query string, args ...any) {
	_, err := b.db.Exec(b.rebindQuery(query), args...)
	require.NoError(t, err)
}

func (b *bank) assertEverySlotWorks(t *testing.T) {
	require.NoError(t, b.pool.SetMaxSize(highestMaxSize))
	time.Sleep(
		1200 * time.Millisecond,
	) // exceeds WithCheckAfter, so connections hit by the last fault are checked before use
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	for range highestMaxSize {
		conn, err := b.db.Conn(ctx)
		require.NoError(t, err)
		defer conn.Close()
		assert.NoError(t, conn.PingContext(ctx))
	}
}

func (b *bank) assertClosesCleanly(t *testing.T) {
	_ = b.db.Close() // Closing a broken connection may fail.
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		stats := b.pool.Stats()
		assert.Zero(t, countConnections(stats)+stats.Abandoned+stats.Waiting, "%+v", stats)
		assert.Zero(t, b.sockets.open.Load(), "open sockets")
	}, testTimeout, 10*time.Millisecond)
	b.server.WaitForNoSessions(t, b.login.User)

	stats := b.pool.Stats()
	t.Logf("%d borrows, %d dials, %d checks", stats.Borrows, stats.Dials, stats.Checks)
	for _, reason := range []pool.CloseReason{pool.ClosedDead, pool.ClosedByRefresh, pool.ClosedByResize} {
		t.Logf("closed as %v: %d", reason, stats.Closes[reason])
	}
	assert.Positive(t, stats.Closes[pool.ClosedDead], "the faults reached the pool")
}
