package simulation

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// recoveryLimit is the time after a fault's end within which calls must succeed again.
const recoveryLimit = 3 * time.Second

var (
	// driversWithoutLockout have servers that do not lock an account after refused logins.
	driversWithoutLockout = []driverModel{pgx, pq, mysql, unknown}
	steadyRequests        = workload{ratePerSecond: 10, deadline: time.Second, queryCount: 1, duration: 5 * ms}
)

// runForSizes includes the sizes at which one or two dials occupy every slot.
func runForSizes(t *testing.T, driverModels []driverModel, test func(*testing.T, config)) {
	runForDrivers(t, driverModels, func(t *testing.T, f driverModel) {
		for _, size := range []int{1, 2, 10} {
			s := newHealthyConfig(f)
			s.size = size
			t.Run(fmt.Sprint(size), func(t *testing.T) { test(t, s) })
		}
	})
}

// measureRecovery returns the time from the fault's end to the start of the last failed request.
func measureRecovery(t *testing.T, s config) (pooled, baseline time.Duration) {
	pooled, baseline = runOnPoolAndBaseline(t, s, func(fx *fixture) time.Duration {
		actual := fx.runLoad(1, s.fault.end+70*time.Second, steadyRequests)[0]
		assert.NotZero(fx.t, actual.countFailures(), "the fault had no effect")
		return actual.getTimeToLastFailure(s.fault.end)
	})
	t.Logf("%v: the pool fails for %v more, baseline for %v", s.fault, pooled.Round(ms), baseline.Round(ms))
	return pooled, baseline
}

func TestRecoveryFromRefusedLoginsIsWithinLimit(t *testing.T) {
	runForSizes(t, driversWithoutLockout, func(t *testing.T, s config) {
		s.fault = fault{2 * time.Second, 35 * time.Second, killed, refused}
		pooled, _ := measureRecovery(t, s)
		assert.Less(t, pooled, recoveryLimit)
	})
}

func TestRecoveryFromBriefRefusalDuringBurstIsWithinLimit(t *testing.T) {
	type result struct {
		refusedLogins int64
		recovery      time.Duration
	}
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		load := workload{workerCount: s.size, deadline: 450 * ms, queryCount: 1, duration: 300 * ms}
		for _, sessions := range []sessionFault{"", killed} {
			s.fault = fault{500 * ms, 700 * ms, sessions, refused}
			pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) result {
				assert.NoError(fx.t, fx.sendWrite(0))
				fx.sleepUntil(s.fault.start)
				fx.runConcurrently(50, func() error { return fx.sendRequest(context.Background(), 200*ms, 1, 150*ms) })
				actual := fx.runLoad(1, time.Minute, load)[0]
				return result{fx.refusedLogins.Load(), actual.getTimeToLastFailure(s.fault.end).Round(ms)}
			})
			t.Logf("%v: refused logins, and failures after the end: pool %v, baseline %v", s.fault, pooled, baseline)
			assert.Less(t, pooled.recovery, recoveryLimit)
			if s.driver.name == oracle.name {
				assert.LessOrEqual(t, pooled.refusedLogins, int64(6))
			}
		}
	})
}

func TestRecoveryFromBriefRefusalKeepsWaiters(t *testing.T) {
	runForSizes(t, driversWithoutLockout, func(t *testing.T, s config) {
		s.dialDuration, s.fault = 100*ms, fault{end: 200 * ms, logins: refused}
		pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) outcomes {
			return fx.runConcurrently(200, func() error { return fx.sendWrite(0) })
		})
		t.Logf("pool %v, baseline %v", pooled, baseline)
		assert.LessOrEqual(t, pooled.countFailures(), 2*baseline.countFailures())
	})
}

func TestRecoveryFromSessionLimitReachedByPoolFailsNoCall(t *testing.T) {
	s := newHealthyConfig(mysql)
	s.size, s.dialDuration, s.fault = 2, 500*ms, fault{end: time.Hour, logins: sessionLimited}
	failure := runOnPool(t, s, func(fx *fixture) error {
		assert.NoError(fx.t, fx.sendWrite(0))
		// This request holds the only allowed session, and its deadline closes that while a second dial is
		// being refused.
		go func() { assert.Error(fx.t, fx.sendRequest(context.Background(), 300*ms, 1, time.Second)) }()
		time.Sleep(ms)
		return fx.sendWrite(0)
	})
	assert.NoError(t, failure)
}

func TestRecoveryFromRefusedLoginsAvoidsOracleLockout(t *testing.T) {
	for _, sessions := range []sessionFault{"", killed} {
		runForSizes(t, []driverModel{oracle}, func(t *testing.T, s config) {
			s.fault = fault{500 * ms, time.Hour, sessions, refused}
			pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) int64 {
				assert.NoError(fx.t, fx.sendWrite(0))
				fx.sleepUntil(s.fault.start)
				fx.runLoad(1, 58*time.Second, workload{
					workerCount: 30, deadline: time.Second, queryCount: 1, duration: 100 * ms,
				})
				return fx.refusedLogins.Load()
			})
			t.Logf("%v: refused logins in a minute: pool %d, baseline %d", s.fault, pooled, baseline)
			assert.LessOrEqual(t, pooled, int64(6))
		})
	}
}

func TestRecoveryFromUnresponsiveAddressIsWithinLimit(t *testing.T) {
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		sessions := unresponsive
		if s.driver.blocksOnUnresponsiveServer() {
			sessions = killed
		}
		for _, silence := range []time.Duration{12 * time.Second, 33 * time.Second, 75 * time.Second} {
			s.fault = fault{2 * time.Second, 2*time.Second + silence, sessions, timingOut}
			pooled, baseline := measureRecovery(t, s)
			if s.driver.ignoresContext && s.size < 10 {
				// Abandoned dials are bounded, at four times the max size.
				assert.LessOrEqual(t, pooled, baseline+recoveryLimit)
			} else {
				assert.Less(t, pooled, recoveryLimit)
			}
		}
	})
}

// This models a firewall that drops idle connections.
func TestRecoveryFromUnresponsiveIdleConnsIsWithinLimit(t *testing.T) {
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		s.fault = fault{start: 5 * time.Second, end: 5 * time.Second, sessions: unresponsive}
		pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) outcomes {
			fx.openAllConns()
			fx.sleepUntil(s.fault.start)
			return fx.runLoad(1, 20*time.Second, steadyRequests)[0]
		})
		t.Logf("pool %v, failing for %v; baseline %v, failing for %v",
			pooled, pooled.getTimeToLastFailure(s.fault.end).Round(ms), baseline,
			baseline.getTimeToLastFailure(s.fault.end).Round(ms))
		assert.Less(t, pooled.getTimeToLastFailure(s.fault.end), recoveryLimit)
		assert.LessOrEqual(t, pooled.countFailures(), baseline.countFailures())
	})
}

// runSingleWrite returns the pool's outcome for one write at time 0.
func runSingleWrite(t *testing.T, s config, deadline time.Duration) outcome {
	pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) outcome {
		err := fx.sendWrite(deadline)
		return outcome{endedAt: fx.getElapsed(), err: err}
	})
	t.Logf("pool: %v after %v; baseline: %v after %v", pooled.err, pooled.endedAt, baseline.err, baseline.endedAt)
	return pooled
}

func TestRecoveryFromBlockedFirstDialFailsNoCall(t *testing.T) {
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		s.fault = fault{end: ms, logins: timingOut}
		for _, deadline := range []time.Duration{0, 10 * time.Second} {
			actual := runSingleWrite(t, s, deadline)
			assert.NoError(t, actual.err)
			assert.Less(t, actual.endedAt, recoveryLimit)
		}
	})
}

func TestRecoveryOfPausedDatabaseFailsNoCall(t *testing.T) {
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		resuming, slow := s, s
		resuming.fault = fault{end: time.Minute, logins: delayed}
		slow.dialDuration = time.Minute
		for _, s := range []config{resuming, slow} {
			actual := runSingleWrite(t, s, 3*time.Minute)
			assert.NoError(t, actual.err)
			assert.Less(t, actual.endedAt, time.Minute+recoveryLimit)
		}
	})
}

func TestRecoveryWithHeldConnReturnsDialErrorPromptly(t *testing.T) {
	runForDrivers(t, driverModels, func(t *testing.T, f driverModel) {
		for _, size := range []int{2, 10} {
			s := newHealthyConfig(f)
			s.size, s.fault = size, fault{5 * time.Second, time.Hour, killed, unreachable}
			pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) outcome {
				lock, err := fx.db.Conn(context.Background())
				require.NoError(fx.t, err)
				defer lock.Close()
				fx.sleepUntil(s.fault.start)
				err = fx.sendWrite(0)
				return outcome{endedAt: fx.getElapsed() - s.fault.start, err: err}
			})
			t.Logf("size %d: the pool returns after %v, baseline after %v", size, pooled.endedAt, baseline.endedAt)
			assert.Equal(t, baseline.err, pooled.err)
			assert.Less(t, pooled.endedAt, 2*time.Second)
		}
	})
}

// countFailedWrites sends 20 writes after every session has become read-only, and counts the pool's
// failures.
func countFailedWrites(t *testing.T, f driverModel) int {
	s := newHealthyConfig(f)
	s.fault = fault{start: 500 * ms, end: 500 * ms, sessions: demoted}
	pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) (failureCount int) {
		fx.openAllConns()
		fx.sleepUntil(s.fault.start)
		for range 20 {
			if fx.sendWrite(time.Second) != nil {
				failureCount++
			}
		}
		return failureCount
	})
	t.Logf("of 20 writes, %d fail on the pool and %d on the baseline", pooled, baseline)
	return pooled
}

func TestRecoveryFromReadOnlySessionsFailsAtMostOneWrite(t *testing.T) {
	runForDrivers(t, driverModels, func(t *testing.T, f driverModel) {
		assert.LessOrEqual(t, countFailedWrites(t, f), 1)
	})

	t.Run("mysql with rejectReadOnly", func(t *testing.T) {
		rejecting := mysql
		rejecting.closesOnReadOnly = true
		assert.Zero(t, countFailedWrites(t, rejecting))
	})
}

// The pool opens new read-only sessions before the host name resolves to the new primary.
func TestRecoveryFromSlowFailoverIsWithinLimit(t *testing.T) {
	runForDrivers(t, driverModels, func(t *testing.T, f driverModel) {
		s := newHealthyConfig(f)
		s.size, s.fault = 25, fault{start: time.Second, end: 4 * time.Second, sessions: demoted}
		pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) time.Duration {
			fx.sleepUntil(s.fault.start)
			assert.Error(fx.t, fx.sendWrite(0))
			fx.openAllConns()
			return fx.runLoad(1, 40*time.Second, steadyRequests)[0].getTimeToLastFailure(s.fault.end).Round(ms)
		})
		t.Logf("the pool fails for %v more, baseline for %v", pooled, baseline)
		assert.Less(t, pooled, recoveryLimit)
	})
}

func TestRecoveryOnReplicaDoesNotDialForEachWrite(t *testing.T) {
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		s.fault = fault{end: time.Hour, sessions: demoted}
		pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) int64 {
			for i := range 100 {
				fx.sleepUntil(time.Duration(i) * 100 * ms)
				assert.Equal(fx.t, s.driver.errReadOnly, fx.sendWrite(time.Second))
			}
			return fx.logins.Load()
		})
		t.Logf("logins for 100 writes in 10 s: pool %d, baseline %d", pooled, baseline)
		assert.LessOrEqual(t, pooled, int64(12))
	})
}

func TestRecoveryFromStallKeepsIdleConns(t *testing.T) {
	runForDrivers(t, driverModels, func(t *testing.T, f driverModel) {
		s := newHealthyConfig(f)
		s.size, s.fault = 100, fault{5 * time.Second, 12 * time.Second, stalled, delayed}
		s.options = []pool.Option{pool.WithIdleTimeout(0)} // By default, surplus connections close after a minute.
		for _, deadline := range []time.Duration{0, time.Second} {
			pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) int64 {
				fx.openAllConns()
				fx.sleepUntil(s.fault.start)
				for fx.sendWrite(deadline) != nil && fx.getElapsed() < time.Minute {
					time.Sleep(100 * ms)
				}
				assert.Less(fx.t, fx.getElapsed(), s.fault.end+recoveryLimit)
				time.Sleep(time.Minute)
				return fx.closes.Load()
			})
			t.Logf("deadline %v: the pool closes %d, baseline %d", deadline, pooled, baseline)
			assert.LessOrEqual(t, pooled, max(5, baseline))
		}
	})
}

func TestRecoveryWithRefreshOnEachErrorIsWithinLimit(t *testing.T) {
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		s.dialDuration, s.fault = 150*ms, fault{2 * time.Second, 4 * time.Second, stalled, delayed}
		requests := workload{ratePerSecond: 50, deadline: 200 * ms, queryCount: 1, duration: ms,
			onError: func(fx *fixture) {
				if fx.pool != nil {
					fx.pool.Refresh()
				}
			}}
		pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) time.Duration {
			fx.openAllConns()
			return fx.runLoad(1, 15*time.Second, requests)[0].getTimeToLastFailure(s.fault.end).Round(ms)
		})
		t.Logf("the pool fails for %v more, baseline for %v", pooled, baseline)
		assert.Less(t, pooled, recoveryLimit)
	})
}

func TestRecoveryWithWaitReadyLoopFailsOncePerLogin(t *testing.T) {
	runForSizes(t, driverModels, func(t *testing.T, s config) {
		s.fault = fault{end: 10 * time.Second, logins: refused}
		runOnPool(t, s, func(fx *fixture) (calls int64) {
			for calls < 1000 && fx.pool.WaitReady(context.Background()) != nil {
				calls++
			}
			fx.t.Logf("%d failed calls for %d refused logins; ready after %v", calls, fx.refusedLogins.Load(),
				fx.getElapsed())
			assert.Equal(fx.t, fx.refusedLogins.Load(), calls)
			return calls
		})
	})
}

// The load needs six connections, so it succeeds only if the hung dials do not prevent new ones.
func TestRecoveryFromHungDialsRestoresCapacity(t *testing.T) {
	runForDrivers(t, driverModels, func(t *testing.T, f driverModel) {
		s := newHealthyConfig(f)
		s.size, s.fault = 10, fault{2 * time.Second, 27 * time.Second, killed, timingOut}
		requests := workload{ratePerSecond: 60, deadline: time.Second, queryCount: 1, duration: 100 * ms}
		lastFailure := runOnPool(t, s, func(fx *fixture) time.Duration {
			return fx.runLoad(1, 45*time.Second, requests)[0].getTimeToLastFailure(s.fault.end)
		})
		assert.Less(t, lastFailure, recoveryLimit)
	})
}
