package scenario_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestDefaultPoolOnUnknownDriverDialsLazilyAndKeepsIdleConns(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		assert.Equal(f, pool.Stats{MaxSize: 50, SizeLimit: 10, BackgroundLimit: 7}, f.getStats())
		closeConns(f.borrowConns(3))
		f.advanceTime(1000 * time.Hour)
		assert.Equal(f, 3, f.getStats().Idle)
		assert.Empty(f, f.server.GetCalls(fake.Ping, fake.Close))
	})
}

func TestReuseOrderSelectsNextIdleConn(t *testing.T) {
	type testCase struct {
		option      pool.ReuseOrder
		expectedIDs []int
	}
	runCases(t, map[string]testCase{
		"LIFO": {pool.LIFO, []int{3, 3, 3, 3}}, "FIFO": {pool.FIFO, []int{1, 2, 3, 1}},
	}, func(f *fixture, c testCase) {
		f.openPool(pool.WithReuseOrder(c.option))
		closeConns(f.borrowConns(3))
		assert.Equal(f, c.expectedIDs, []int{f.mustQuery(), f.mustQuery(), f.mustQuery(), f.mustQuery()})
	})
}

func TestSequentialCallerStaysOnOneConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(10*ms))
		f.server.SetFault(fake.Ping, delayBy(200*ms))
		f.openPool(pool.WithInitialSize(5))
		assert.Equal(f, 1, f.mustQuery())
		f.advanceTime(50 * ms)
		assert.Equal(f, 1, f.mustQuery(), "after the other initial connections have opened")

		f.server.FailCalls(fake.Exec, errors.New("unclassified error"))
		_, err := f.db.Exec("update t")
		require.Error(f, err)
		assert.Equal(f, 1, f.mustQuery(), "after an error that requires a check")
		f.advanceTime(time.Minute)
		assert.Equal(f, 1, f.mustQuery(), "after an idle period")
		assert.Equal(f, 2, f.server.CountCalls(fake.Ping))
	})
}

func TestClosingConnectionKeepsItsSlot(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithMaxSize(1))
		f.server.SetFault(fake.Close, func(fake.Call) error { time.Sleep(time.Second); return nil })
		f.pool.Refresh()
		assert.Equal(f, time.Second, measureDuration(func() { f.mustQuery() }))
		assert.Equal(f, 1, f.server.GetState().PeakSockets)
	})
}

func TestSetMaxSizeGrowsShrinksAndRejectsInvalidSizes(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(4, pool.WithMaxSize(4), pool.WithMinSize(2))
		held := f.borrowConns(4)
		waitForQuery := f.startQuery(f.Context())
		require.NoError(f, f.pool.SetMaxSize(5))
		require.NoError(f, waitForQuery(), "growing serves a waiter")

		require.NoError(f, f.pool.SetMaxSize(2))
		assert.Equal(f, 0, f.getStats().Idle)
		closeConns(held)
		assert.Equal(f, 2, f.getStats().Idle)
		assert.EqualValues(f, 3, f.getStats().Closes[pool.ClosedByResize])

		assert.ErrorContains(f, f.pool.SetMaxSize(0), "SetMaxSize(0)")
		assert.ErrorContains(f, f.pool.SetMaxSize(1), "min size, 2")
		assert.Equal(f, 2, f.getStats().MaxSize)
	})
}

func TestRefreshRetiresIdleActiveAndOpeningConnections(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2)
		held := f.borrowConns(2)
		f.server.SetFault(fake.Connect, func(fake.Call) error { time.Sleep(100 * ms); return nil })
		waitForQuery := f.startQuery(f.Context())
		require.NoError(f, held[0].Close())
		require.NoError(f, waitForQuery())

		f.pool.Refresh()
		assert.Equal(f, 0, f.getStats().Idle)
		require.NoError(f, held[1].Close())
		assert.Equal(f, 4, f.mustQuery())
		assert.EqualValues(f, 3, f.getStats().Closes[pool.ClosedByRefresh])
	})
}

func TestCloseFailsWaitersAndKeepsActiveConnsUsable(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		waitForQuery := f.startQuery(f.Context())

		assert.Zero(f, measureDuration(func() { require.NoError(f, f.pool.Close()) }))
		assert.ErrorIs(f, waitForQuery(), pool.ErrClosed)
		assert.ErrorIs(f, f.pool.WaitReady(f.Context()), pool.ErrClosed)
		assert.ErrorIs(f, f.pool.SetMaxSize(3), pool.ErrClosed)
		_, err = f.pool.Connect(f.Context())
		assert.ErrorIs(f, err, pool.ErrClosed)

		err = f.pool.Shutdown(f.contextWithTimeout(time.Second))
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.ErrorContains(f, err, "in a transaction")
		waitForShutdown := startAsync(func() error { return f.pool.Shutdown(f.Context()) })
		require.NoError(f, tx.Commit())
		require.NoError(f, waitForShutdown())
		assert.Zero(f, f.server.GetState().Sockets)
	})
}

func TestCloseClosesIdleConnectionsAndReportsTheirError(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2)
		errLogoff := errors.New("logoff failed")
		f.server.SetFault(fake.Close, forFirstConns(1, func(fake.Call) error { time.Sleep(ms); return errLogoff }))
		assert.Same(f, errLogoff, f.db.Close())
		assert.Zero(f, f.server.GetState().Sockets)
		assert.NoError(f, f.pool.Close())
	})
}

func TestCloseCancelsDials(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(time.Minute))
		f.openPool(pool.WithMinSize(3))
		assert.Zero(f, measureDuration(func() { require.NoError(f, f.pool.Shutdown(f.Context())) }))
	})
}

func TestCloseOmitsErrorsCausedByItsOwnCancellation(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2, pool.WithKeepalive(time.Second))
		f.server.SetFault(fake.Ping, forFirstConns(1, delayBy(time.Hour)))
		f.server.SetFault(fake.Close, func(call fake.Call) error {
			if call.Conn == 1 {
				return errors.New("use of closed network connection")
			}
			time.Sleep(ms)
			return nil
		})
		f.advanceTime(1500 * ms)
		assert.NoError(f, f.db.Close())
	})
}

func TestCloseWaitsForConnCleanupInProgress(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.CloseStmt, func(fake.Call) error { time.Sleep(ms); return nil })
		f.openPool(pool.WithStatementCache(0))
		require.NoError(f,
			errors.Join(getError(f.db.PrepareContext(f.contextWithTimeout(time.Hour), "select 1")), f.db.Close()))
		assert.Zero(f, f.server.GetState().Sockets)
	})
}
