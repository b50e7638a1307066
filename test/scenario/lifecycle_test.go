package scenario_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestDialThatSucceedsAfterItsTimeoutIsCountedAsClosed(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		var closeEventCount atomic.Int64
		f.server.SetFault(fake.Connect, f.blockUntilReleased)
		f.openPool(pool.WithConnectTimeout(100*ms), pool.WithObserver(pool.Observer{Close: func(pool.CloseEvent) {
			closeEventCount.Add(1)
		}}))
		require.Equal(f, 1, f.countFailedQueries(1))
		f.releaseBlockedCalls()
		assert.Equal(f, pool.CloseCounts{pool.ClosedDead: 1}, f.getStats().Closes)
		assert.EqualValues(f, 1, closeEventCount.Load())
	})
}

func TestResetCountsAsCheckAfterCallerTimesOut(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1)
		f.advanceTime(time.Minute)
		f.server.SetFault(fake.Reset, f.blockUntilReleased)
		require.ErrorIs(f, getError(f.runQuery(f.contextWithTimeout(100*ms))), context.DeadlineExceeded)
		s := f.getStats()
		assert.Equal(f, []int{0, 1}, []int{s.Active, s.Checking})
		assert.Empty(f, f.pool.Holders())
		f.releaseBlockedCalls()
		assert.Equal(f, 1, f.getStats().Idle)
	})
}

func TestDirectResetSessionStartsNewBorrow(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newKeyedTenantHooks()...)
		conn, err := f.pool.Connect(withTenant(f.Context(), "a"))
		require.NoError(f, err)
		f.pool.Refresh()
		require.NoError(f, conn.(poolConn).ResetSession(withTenant(f.Context(), "b")))
		assert.Equal(f, 2, f.getConnID(conn))
		require.NoError(f, conn.Close())
		assert.Equal(f, []string{"set a", "clear a", "set b", "clear b"}, f.getHookCalls())
	})
}

func TestDefaultTimeoutsApplyOnlyToNetworkedDrivers(t *testing.T) {
	type testCase struct {
		opts      []pool.Option
		isRetired bool
	}
	runCases(t, map[string]testCase{
		"networked": {[]pool.Option{withDriver("postgres")}, true},
		"disabled":  {[]pool.Option{withDriver("postgres"), pool.WithMaxLifetime(0), pool.WithIdleTimeout(0)}, false},
		"embedded":  {[]pool.Option{withDriver("sqlite")}, false},
		"unknown":   {nil, false},
	}, func(f *fixture, c testCase) {
		f.openWarmPool(2, c.opts...)
		busyConnID := f.mustQuery()
		for minute := 1; minute <= 30; minute++ {
			f.advanceTime(time.Minute)
			if minute == 9 || minute == 10 {
				assert.Equal(f, c.isRetired && minute == 10, f.getStats().Idle == 1)
			}
			if connID := f.mustQuery(); minute <= 22 || minute == 30 {
				assert.Equal(f, c.isRetired && minute == 30, connID != busyConnID)
			}
		}
	})
}

func TestCheckAfterPingsOnlyLongIdleOrSuspectConns(t *testing.T) {
	cases := map[string]time.Duration{"a minute": time.Minute, "never": 0}
	runCases(t, cases, func(f *fixture, checkAfter time.Duration) {
		f.openWarmPool(1, pool.WithCheckAfter(checkAfter))
		f.advanceTime(time.Minute)
		f.mustQuery()
		assert.Zero(f, f.server.CountCalls(fake.Ping))
		f.advanceTime(time.Minute + ms)
		f.mustQuery()
		assert.Equal(f, checkAfter > 0, f.server.CountCalls(fake.Ping) == 1)

		f.server.FailCalls(fake.Exec, errUnclassified)
		require.Error(f, getError(f.db.Exec("update t")))
		initialPingCount := f.server.CountCalls(fake.Ping)
		f.mustQuery()
		assert.Equal(f, initialPingCount+1, f.server.CountCalls(fake.Ping),
			"a connection is always checked after an unclassified error")
	})
}

func TestDriverThatPingsInResetSessionIsPingedOnce(t *testing.T) {
	runCases(t, map[string]bool{
		"by the driver": true, "by the pool, if the driver's ping is disabled": false,
	}, func(f *fixture, resetPings bool) {
		f.openWarmPool(2, withDriver("pgx"))
		if resetPings {
			f.server.SetFault(fake.Reset, delayBy(ms))
		}
		f.advanceTime(time.Minute)
		f.mustQuery()
		assert.Equal(f, resetPings, f.server.CountCalls(fake.Ping) == 0)
		assert.EqualValues(f, 1, f.getStats().Checks)

		f.server.SetFault(fake.Reset, forFirstConns(2, f.blockUntilReleased))
		f.server.SetFault(fake.Ping, forFirstConns(2, f.blockUntilReleased))
		f.advanceTime(time.Minute)
		assert.Equal(f, time.Second, measureDuration(func() {
			assert.Equal(f, 3, f.mustQuery())
		}), "an unresponsive ResetSession delays the caller no longer than an unresponsive Ping")
	})
}

func TestEmbeddedConnIsClosedOnlyWhenDriverReportsItInvalid(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("sqlite"), pool.WithKeepalive(time.Second))
		for _, err := range []error{
			errors.New("bad JSON path: ORA-28"), errors.New("connection timeout"), context.Canceled, errReadOnly,
		} {
			f.server.FailCalls(fake.Exec, err)
			require.Equal(f, err, getError(f.db.Exec("update t")))
			f.advanceTime(time.Hour)
			assert.Equal(f, 1, f.mustQuery())
		}
		assert.Zero(f, f.server.CountCalls(fake.Ping))
		f.server.FailCalls(fake.Validate, errUnclassified)
		assert.Equal(f, []int{1, 2}, []int{f.mustQuery(), f.mustQuery()})
	})
}

// godrorError has the methods of godror's errors.
type godrorError struct{}

func (godrorError) Error() string    { return "ORA-01017: invalid username/password; logon denied" }
func (godrorError) Code() int        { return 1017 }
func (godrorError) SQLState() string { return "HY000" }

func TestRefusedLoginFromAnyOracleDriverStopsBackgroundDials(t *testing.T) {
	runCases(t, map[string]error{
		"godror's": godrorError{}, "as text from a wrapper": errors.New("connect: " + godrorError{}.Error()),
	}, func(f *fixture, dialErr error) {
		f.server.FailCalls(fake.Connect, dialErr)
		f.openPool(pool.WithMinSize(1))
		f.advanceTime(time.Hour)
		assert.Equal(f, 6, f.server.CountCalls(fake.Connect))
	})
}

// fillWithHungDials opens a pool with a hung dial in each slot.
func (f *fixture) fillWithHungDials(size int, fault fake.Fault) {
	f.server.SetFault(fake.Connect, fault)
	f.openPool(withDriver("pgx"), pool.WithMaxSize(size))
	for range size {
		f.startQuery(f.contextWithTimeout(500 * ms))
	}
	f.advanceTime(500 * ms)
	require.Equal(f, size, f.getStats().Opening)
}

func TestSetConnectorFreesSlotsOfHungDials(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.fillWithHungDials(4, f.blockUntilReleased)
		f.server.SetFault(fake.Connect, nil)
		f.pool.SetConnector(f.server)
		assert.Equal(f, 1500*ms, measureDuration(func() { f.mustQuery() }))
	})
}

func TestSlowDialAfterHungDialsCompletes(t *testing.T) {
	runCases(t, map[string]int{"1": 1, "10": 10}, func(f *fixture, size int) {
		f.fillWithHungDials(size, delayBy(time.Hour))
		f.server.SetFault(fake.Connect, delayBy(4*time.Second))
		assert.Equal(f, 5500*ms, measureDuration(func() { f.mustQuery() }))
	})
}

func TestCallerDoesNotTimeOutWaitingForAnotherCallersCleanup(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2, newTenantHooks()[1])
		ctx, cancel := context.WithCancel(f.Context())
		conn, _ := f.db.Conn(ctx)
		cancel()
		f.server.SetFault(fake.Exec, delayBy(900*ms))
		require.NoError(f, conn.Close())
		f.advanceTime(0)
		f.server.SetFault(fake.Exec, nil)
		assert.Equal(f, 100*ms, measureDuration(func() {
			assert.NoError(f, getError(f.runQuery(f.contextWithTimeout(400*ms))))
		}))
	})
}
