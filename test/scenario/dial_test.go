package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

var errRefused = errors.New("connection refused")

type tenantKey struct{}

func TestFirstDialCompletesBeforeOtherDialsStart(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(100*ms))
		f.openPool(pool.WithInitialSize(5))
		assert.Equal(f, 1, f.getStats().Opening)
		assert.Equal(f, 200*ms, measureDuration(func() { require.NoError(f, f.pool.WaitReady(f.Context())) }))
		assert.Equal(f, 5, f.getStats().Idle)
	})
}

func TestWaitReadyOpensOneConnOrReturnsDialError(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.FailCalls(fake.Connect, errRefused)
		f.openPool()
		assert.Same(f, errRefused, f.pool.WaitReady(f.Context()))

		f.server.SetFault(fake.Connect, delayBy(time.Second))
		err := f.pool.WaitReady(f.contextWithTimeout(500 * ms))
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.ErrorIs(f, err, errRefused)

		assert.NoError(f, f.pool.WaitReady(f.Context()))
		assert.Equal(f, 1, f.getStats().Idle)
	})
}

func TestDialOutlivesItsCallerAndHasNoCallerContextValues(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(time.Second))
		f.openPool()
		_, err := f.runQuery(context.WithValue(f.contextWithTimeout(10*ms), tenantKey{}, "a"))
		assert.Equal(f, context.DeadlineExceeded, err, "the pool was not full")
		f.advanceTime(time.Second)
		assert.Equal(f, 1, f.getStats().Idle)
		assert.Nil(f, f.server.GetCalls(fake.Connect)[0].Ctx.Value(tenantKey{}))
	})
}

func TestLoadSpikeDialsOnlyAsWaitTimeRequires(t *testing.T) {
	type spike struct {
		queryTime, maxLatency time.Duration
		dialCount             int
	}
	runCases(t, map[string]spike{
		"short queries share the open connections": {2 * ms, 20 * ms, 6},
		"long queries each get a connection":       {500 * ms, 500*ms + 150*ms + 150*ms/4, 50},
	}, func(f *fixture, c spike) {
		f.server.SetFault(fake.Connect, delayBy(150*ms))
		f.server.SetFault(fake.Query, delayBy(c.queryTime))
		f.openWarmPool(5, pool.WithMaxSize(50))
		assert.Equal(f, c.maxLatency, f.runConcurrentQueries(50))
		f.advanceTime(time.Second)
		assert.Equal(f, c.dialCount, f.server.CountCalls(fake.Connect))
	})
}

func TestCallersWaitForOpenConnsWhenDialsFail(t *testing.T) {
	runCases(t, map[string]error{
		"too many sessions": errTooManySessions, "login refused": errPassword,
	}, func(f *fixture, dialErr error) {
		f.openWarmPool(5, pool.WithMaxSize(20))
		f.server.SetFault(fake.Query, delayBy(100*ms))
		f.server.FailCalls(fake.Connect, dialErr)
		elapsed := f.runConcurrentQueries(200)
		assert.LessOrEqual(f, f.server.CountCalls(fake.Connect)-5, 20+int(elapsed/(200*ms)))
		assert.Equal(f, dialErr, f.getStats().DialError)
	})
}

func TestOutageRunsOneDialAtATimeAndRecovers(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(10)
		f.server.KillAllSessions()
		var dialTimes []time.Time
		f.server.SetFault(fake.Connect, func(fake.Call) error {
			dialTimes = append(dialTimes, time.Now())
			assert.Equal(f, 1, f.pool.Stats().Opening, "one dial at a time")
			time.Sleep(10 * ms)
			return errRefused
		})
		assert.Equal(f, 1, f.countFailedQueries(1))

		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				for range 20 {
					_, err := f.runQuery(f.Context())
					assert.Same(f, errRefused, err)
				}
			})
		}
		wg.Wait()
		assert.Less(f, len(dialTimes), 45)
		for i := 1; i < len(dialTimes); i++ {
			assert.LessOrEqual(f, dialTimes[i].Sub(dialTimes[i-1]), 250*ms)
		}

		// The server recovers while a dial that will fail is in progress.
		waitForFailingQuery := f.startQuery(f.Context())
		f.advanceTime(205 * ms)
		f.server.SetFault(fake.Connect, nil)
		f.mustQuery()
		assert.Error(f, waitForFailingQuery())
		assert.NoError(f, f.getStats().DialError)
		assert.Equal(f, 1, f.logs.CountOccurrences("cannot open connections"))
		assert.Equal(f, 1, f.logs.CountOccurrences("can be opened again"))
	})
}

func TestPoolRefillsAfterAnOutageWithoutTraffic(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.FailCalls(fake.Connect, errRefused)
		f.openPool(pool.WithMinSize(3))
		f.advanceTime(time.Minute)
		assert.Less(f, f.server.CountCalls(fake.Connect), 25)
		f.server.SetFault(fake.Connect, nil)
		f.advanceTime(5 * time.Second)
		assert.Equal(f, 3, f.getStats().Idle)
	})
}

func TestRefusedLoginsBackOff(t *testing.T) {
	runCases(t, map[string]func(*fixture){
		"until Refresh":      func(f *fixture) { f.pool.Refresh() },
		"until SetConnector": func(f *fixture) { f.pool.SetConnector(f.server) },
		"for a minute":       func(f *fixture) { f.advanceTime(time.Minute) },
	}, func(f *fixture, endBackoff func(*fixture)) {
		f.server.FailCalls(fake.Connect, errPassword)
		f.openPool(pool.WithInitialSize(10), pool.WithDriverName("oracle"))
		for range 20 * 60 {
			require.Zero(f, measureDuration(func() {
				_, err := f.runQuery(f.Context())
				require.Equal(f, errPassword, err)
			}))
			time.Sleep(50 * ms)
		}
		assert.Equal(f, 6, f.server.CountCalls(fake.Connect))
		assert.Equal(f, 1, f.logs.CountOccurrences("refuses the login"))

		f.server.SetFault(fake.Connect, nil)
		endBackoff(f)
		assert.Zero(f, measureDuration(func() { f.mustQuery() }))
	})
}

func TestSetConnectorServesWaitersWithoutWaitingForOldDial(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, func(fake.Call) error { time.Sleep(time.Second); return errPassword })
		f.openPool()
		waitForQuery := f.startQuery(f.Context())
		nextServer := fake.New(fake.Full)
		f.pool.SetConnector(nextServer)
		assert.Zero(f, measureDuration(func() { assert.NoError(f, waitForQuery()) }))
		f.advanceTime(2 * time.Second)
		assert.NoError(f, f.getStats().DialError)
		assert.Same(f, nextServer, f.db.Driver())

		f.pool.SetConnector(nil)
		assert.Same(f, nextServer, f.db.Driver())
		assert.Equal(f, 1, f.logs.CountOccurrences("SetConnector was given nil"))
	})
}

func TestPoolErrorsDoNotMatchErrBadConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxWait(time.Second))
		defer f.borrowConn().Close()
		f.server.FailCalls(fake.Connect, driver.ErrBadConn)
		_, err := f.pool.Connect(f.Context())
		assert.ErrorContains(f, err, "dials are failing: driver: bad connection")
		assert.NotErrorIs(f, err, driver.ErrBadConn)
	})
}

func TestDialErrorsAndLogsRedactPassword(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxWait(time.Second))
		held := f.borrowConn()
		cause := fmt.Errorf("cannot reach oracle://scott:tiger@db/x: %w", errRefused)
		f.server.FailCalls(fake.Connect, cause)
		_, errAtFullPool := f.runQuery(f.Context())
		f.pool.Refresh()
		require.NoError(f, held.Close())
		_, errAtEmptyPool := f.runQuery(f.Context())
		for _, err := range []error{errAtFullPool, errAtEmptyPool, f.getStats().DialError} {
			assert.ErrorIs(f, err, cause)
			assert.NotContains(f, err.Error(), "tiger")
		}
		assert.Contains(f, f.logs.String(), "cannot reach")
		assert.NotContains(f, f.logs.String(), "tiger")
	})
}

func TestRefusedDialFailsNoCallerWhileOtherDialsAreInProgress(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithMaxSize(20), pool.WithIdleTimeout(ms))
		f.advanceTime(ms)
		f.server.SetFault(fake.Connect, func(call fake.Call) error {
			if call.Conn > 4 {
				time.Sleep(ms)
				return errTooManySessions
			}
			return delayBy(50 * ms)(call)
		})
		f.runConcurrentQueries(20)
		assert.Positive(f, f.getStats().DialFailures)
	})
}

func TestStalledDialDoesNotBlockLaterCallers(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1)
		f.server.KillAllSessions()
		f.server.SetFault(fake.Connect, forFirstConns(2, f.blockUntilReleased))
		require.Equal(f, 1, f.countFailedQueries(1))
		require.Error(f, getError(f.runQuery(f.contextWithTimeout(900*ms))))
		f.advanceTime(time.Second)
		assert.Equal(f, 2, f.server.CountCalls(fake.Connect), "no further dial starts without a waiter")
		assert.Zero(f, measureDuration(func() { f.mustQuery() }))
	})
}

func TestDialErrorIsReturnedPromptlyDespiteLongHeldConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2)
		defer f.borrowConn().Close()
		f.server.KillAllSessions()
		f.server.FailCalls(fake.Connect, errRefused)
		require.Equal(f, 1, f.countFailedQueries(1))
		assert.Less(f, measureDuration(func() {
			assert.Same(f, errRefused, getError(f.runQuery(f.Context())))
		}), 2*time.Second)
	})
}

func TestEmptyPoolLimitsLoginsAfterPasswordChange(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithMaxSize(20), pool.WithIdleTimeout(time.Second))
		f.advanceTime(time.Minute)
		f.server.SetFault(fake.Connect, func(fake.Call) error {
			time.Sleep(10 * ms)
			return errors.New("ORA-01017: logon denied")
		})
		for range 20 {
			f.startQuery(f.Context())
		}
		for range 59 {
			f.advanceTime(time.Second)
			require.Equal(f, 1, f.countFailedQueries(1))
		}
		assert.Equal(f, 1+6, f.server.CountCalls(fake.Connect))
	})
}

func TestRefreshStartsNoDialDuringFirstDial(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, func(fake.Call) error { time.Sleep(time.Second); return nil })
		f.openPool(pool.WithInitialSize(3))
		f.pool.Refresh()
		assert.Equal(f, 1, f.getStats().Opening)
	})
}
