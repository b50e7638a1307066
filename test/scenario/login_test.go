package scenario_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestBackgroundDialsStopAfterSixRefusedLoginsOnAnyServer(t *testing.T) {
	runCases(t, map[string]int{"new pool": 0, "password changes later": 20}, func(f *fixture, openCount int) {
		if openCount > 0 {
			f.openWarmPool(openCount, withDriver("mysql"), pool.WithMinSize(20), pool.WithMaxSize(20))
			f.advanceTime(time.Minute)
		}
		f.server.SetFault(fake.Connect, func(fake.Call) error {
			time.Sleep(10 * ms)
			return errors.New("Error 1045 (28000): Access denied for user 'app'")
		})
		if openCount > 0 {
			f.pool.Refresh()
		} else {
			f.openPool(withDriver("mysql"), pool.WithMinSize(20), pool.WithMaxSize(20))
		}
		f.advanceTime(time.Hour)
		assert.Equal(f, 6, f.server.CountCalls(fake.Connect)-openCount)

		require.Equal(f, 10, f.countFailedQueries(10))
		f.server.SetFault(fake.Connect, nil)
		assert.Less(f, measureDuration(func() { f.mustQuery() }), time.Second)
		assert.Equal(f, 20, f.getStats().Idle)
	})
}

func TestSetConnectorFreesSlotOfHungDialWithoutConnectTimeout(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, forFirstConns(1, f.blockUntilReleased))
		f.openPool(pool.WithMaxSize(1), pool.WithInitialSize(1), pool.WithConnectTimeout(0))
		f.advanceTime(time.Second)
		f.pool.SetConnector(f.server)
		assert.NoError(f, getError(f.runQuery(f.contextWithTimeout(3*time.Second))))
	})
}

func TestHungDialAfterRefusedLoginDoesNotBlockNextDial(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.FailCalls(fake.Connect, godrorError{})
		f.openPool(withDriver("oracle"))
		require.Equal(f, 1, f.countFailedQueries(1))
		f.server.SetFault(fake.Connect, forFirstConns(2, f.blockUntilReleased))
		f.advanceTime(time.Second)
		assert.NoError(f, getError(f.runQuery(f.contextWithTimeout(3*time.Second))))
	})
}

func TestSlowRefusedLoginsStayWithinSixInTheFirstMinute(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, func(call fake.Call) error {
			if call.Conn > 1 {
				time.Sleep(25 * time.Second)
			}
			return godrorError{}
		})
		f.openPool(withDriver("oracle"))
		for range 59 {
			f.startQuery(f.contextWithTimeout(time.Second))
			f.advanceTime(time.Second)
		}
		assert.LessOrEqual(f, f.server.CountCalls(fake.Connect), 6)
	})
}

// A Galera node that has left its cluster behaves like this.
func TestConnsThatPassPingsButFailEveryQueryAreReplaced(t *testing.T) {
	const size = 10
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(size, withDriver("mysql"), pool.WithMaxSize(size))
		f.advanceTime(time.Minute)
		f.server.SetFault(fake.Query, forFirstConns(size, func(fake.Call) error {
			return errors.New("Error 1047 (08S01): WSREP has not yet prepared node for application use")
		}))
		assert.LessOrEqual(f, f.countFailedQueries(50), size, "each connection fails at most one call")
		assert.Zero(f, f.countFailedQueries(50))
	})
}
