package scenario_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestIdleTimeoutClosesConnsOnTimeDownToMinSize(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(5, pool.WithIdleTimeout(time.Minute), pool.WithMinSize(1))
		f.advanceTime(30 * time.Second)
		closeConns(f.borrowConns(2))
		f.advanceTime(30*time.Second - ms)
		assert.Equal(f, 5, f.getStats().Idle)
		f.advanceTime(ms)
		assert.Equal(f, 2, f.getStats().Idle)
		f.advanceTime(time.Hour)
		assert.Equal(f, 1, f.getStats().Idle)
		assert.EqualValues(f, 4, f.getStats().Closes[pool.ClosedIdle])
		assert.Equal(f, 5, f.server.CountCalls(fake.Connect))
	})
}

func TestIdleTimeoutClosesConnsBelowInitialSize(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithInitialSize(3), pool.WithIdleTimeout(time.Second))
		assert.Equal(f, 3, f.getStats().Idle)
		f.advanceTime(time.Second)
		assert.Zero(f, f.getStats().Idle)
	})
}

func TestKeepaliveDoesNotResetIdleTimeout(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithKeepalive(10*time.Second), pool.WithIdleTimeout(35*time.Second))
		f.advanceTime(35 * time.Second)
		assert.Equal(f, 3, f.server.CountCalls(fake.Ping))
		assert.Zero(f, f.getStats().Idle)
	})
}

func TestKeepaliveReplacesDeadConnections(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(3, pool.WithKeepalive(time.Minute), pool.WithMinSize(3))
		f.server.KillAllSessions()
		f.advanceTime(time.Minute)
		assert.Equal(f, 3, f.getStats().Idle)
		assert.EqualValues(f, 3, f.getStats().Closes[pool.ClosedDead])
	})
}

func TestMaxLifetimeJitterSpreadsClosesOverLastQuarter(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(100, pool.WithMaxSize(100), pool.WithMaxLifetime(100*time.Second))
		f.advanceTime(75*time.Second - ms)
		assert.Equal(f, 100, f.getStats().Idle)
		for expectedIdle := 80; expectedIdle >= 0; expectedIdle -= 20 {
			f.advanceTime(5 * time.Second)
			assert.InDelta(f, expectedIdle, f.getStats().Idle, 4)
		}
		f.advanceTime(ms)
		assert.Zero(f, f.server.GetState().Sockets, "unused connections are not replaced")
	})
}

func TestConnThatExpiresWhileActiveIsNotBorrowedAgain(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1), pool.WithMaxLifetime(time.Second))
		held := f.borrowConn()
		time.AfterFunc(2*time.Second, func() { _ = held.Close() })
		assert.Equal(f, 2, f.mustQuery())
		assert.EqualValues(f, 1, f.getStats().Closes[pool.ClosedForAge])
	})
}

func TestMaxLifetimeReplacementAddsNoWaitTime(t *testing.T) {
	type testCase struct {
		size     int
		opts     []pool.Option
		interval time.Duration
	}
	runCases(t, map[string]testCase{
		"with a free slot, the replacement opens first": {
			1, []pool.Option{pool.WithMaxLifetime(10 * time.Second)}, 20 * ms,
		},
		"at a full pool, half the connections stay open": {
			10, []pool.Option{pool.WithMaxLifetime(time.Second), pool.WithMinSize(10)}, ms,
		},
	}, func(f *fixture, c testCase) {
		f.server.SetFault(fake.Connect, delayBy(150*ms))
		f.server.SetFault(fake.Query, delayBy(2*ms))
		f.openWarmPool(c.size, c.opts...)
		var wg sync.WaitGroup
		latencies := make([]time.Duration, 3000)
		for i := range latencies {
			wg.Go(func() { latencies[i] = measureDuration(func() { _, _ = f.runQuery(f.Context()) }) })
			time.Sleep(c.interval)
		}
		wg.Wait()
		require.GreaterOrEqual(f, f.getStats().Closes[pool.ClosedForAge], int64(2*c.size))
		assert.Equal(f, 2*ms, slices.Max(latencies))
		assert.Equal(f, 2*ms, slices.Min(latencies))
	})
}

func TestMaxLifetimeReplacesAtMostHalfThePoolAtOnce(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(20, pool.WithMaxSize(20), pool.WithMinSize(20), pool.WithMaxLifetime(10*time.Second))
		f.server.SetFault(fake.Connect, delayBy(2*time.Second))
		for range 99 {
			f.advanceTime(100 * ms)
			require.GreaterOrEqual(f, f.getStats().Idle, 10)
		}
		f.advanceTime(100 * ms)
		assert.EqualValues(f, 20, f.getStats().Closes[pool.ClosedForAge], "no connection outlives the max lifetime")
	})
}

func TestConnThatExpiresDuringResetIsNotBorrowed(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithMaxSize(1), pool.WithMaxLifetime(4*time.Second))
		f.advanceTime(2 * time.Second)
		f.server.SetFault(fake.Reset, delayBy(3*time.Second))
		assert.Equal(f, 2, f.mustQuery())
	})
}
