package scenario_test

import (
	"context"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func (f *fixture) borrowBackgroundConns(n int) (conns []driver.Conn) {
	for range n {
		conn, err := f.pool.Connect(pool.Background(f.Context()))
		require.NoError(f, err)
		conns = append(conns, conn)
	}
	return conns
}

func TestBackgroundCallersCannotExceedBackgroundLimit(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(10))
		backgroundConns := f.borrowBackgroundConns(7)
		waitForQuery := f.startQuery(pool.Background(f.contextWithTimeout(time.Second)))
		s := f.getStats()
		assert.Equal(f, []int{7, 7, 1, 0}, []int{
			s.BackgroundLimit, s.BackgroundActive, s.BackgroundWaiting, s.Idle + s.Opening,
		})
		assert.Contains(f, f.pool.Holders()[0].String(), "by background work")
		assert.Zero(f, measureDuration(func() { closeConns(f.borrowConns(3)) }))

		err := waitForQuery()
		assert.ErrorIs(f, err, pool.ErrLimitReached)
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.ErrorContains(f, err, "increase WithBackgroundLimit")

		waitForQuery = f.startQuery(pool.Background(f.Context()))
		closeConns(backgroundConns)
		assert.NoError(f, waitForQuery())
		assert.Zero(f, f.getStats().BackgroundActive)
	})
}

func TestDefaultBackgroundLimitFollowsSetMaxSize(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		defer closeConns(f.borrowBackgroundConns(1))
		waitForQuery := f.startQuery(pool.Background(f.Context()))
		require.NoError(f, f.pool.SetMaxSize(2))
		assert.Equal(f, 1, f.getStats().BackgroundWaiting)
		require.NoError(f, f.pool.SetMaxSize(4))
		assert.NoError(f, waitForQuery())
		assert.Equal(f, 3, f.getStats().BackgroundLimit)
	})
}

func TestForegroundCallerIsServedBeforeEarlierBackgroundCaller(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(append(newKeyedTenantHooks(), pool.WithMaxSize(1))...)
		held := f.borrowConn()
		waitForBackground := f.startQuery(pool.Background(withTenant(f.Context(), "background")))
		waitForForeground := f.startQuery(withTenant(f.Context(), "foreground"))
		require.NoError(f, held.Close())
		require.NoError(f, waitForBackground())
		require.NoError(f, waitForForeground())
		assert.Equal(f, []string{"foreground", "background"}, f.getQueryTenants())
	})
}

func TestBackgroundCallerTimesOutOnlyAfterDefaultWaitWithNoReturns(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithBackgroundLimit(1))
		defer closeConns(f.borrowBackgroundConns(1))
		waitForQuery := f.startQuery(pool.Background(f.Context()))
		for range 60 {
			f.advanceTime(time.Second)
			f.mustQuery()
		}
		assert.Equal(f, 30*time.Second, measureDuration(func() {
			assert.ErrorContains(f, waitForQuery(), "WithBackgroundLimit")
		}))
	})
}

func TestMaxWaitAppliesToBackgroundCallerThatLosesItsReservedSlot(t *testing.T) {
	assertMaxWaitApplies := func(f *fixture, waitForQuery func() error) {
		assert.LessOrEqual(f, measureDuration(func() {
			assert.ErrorIs(f, waitForQuery(), pool.ErrLimitReached)
		}), time.Second)
	}
	t.Run("to a lower max size", func(t *testing.T) {
		runWithFixture(t, func(f *fixture) {
			f.openPool(pool.WithMaxSize(4), pool.WithMaxWait(time.Second))
			defer closeConns(f.borrowBackgroundConns(2))
			f.server.SetFault(fake.Connect, delayBy(100*ms))
			waitForQuery := f.startQuery(pool.Background(f.contextWithTimeout(time.Hour)))
			require.NoError(f, f.pool.SetMaxSize(3))
			assertMaxWaitApplies(f, waitForQuery)
		})
	})
	t.Run("to another background caller during a retry", func(t *testing.T) {
		runWithFixture(t, func(f *fixture) {
			f.openWarmPool(2, pool.WithMaxSize(4), pool.WithBackgroundLimit(1), pool.WithMaxWait(time.Second))
			// Unlike ErrBadConn, a panic causes no check of connection 1, so the second caller gets that at once.
			f.server.SetFault(fake.Reset, forConn(2, func(fake.Call) error {
				time.Sleep(100 * ms)
				panic("driver bug")
			}))
			waitForQuery := f.startQuery(pool.Background(f.contextWithTimeout(time.Hour)))
			defer closeConns(f.borrowBackgroundConns(1))
			assertMaxWaitApplies(f, waitForQuery)
		})
	})
}
