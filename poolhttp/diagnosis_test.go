package poolhttp

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

func leakRows(t *testing.T, f fixture, count int) {
	for range count {
		f.LeakRows(t, "select 1")
	}
}

func holdConns(t *testing.T, f fixture, count int) (held []*sql.Conn) {
	for range count {
		conn, err := f.DB.Conn(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() }) // The test may have closed it.
		held = append(held, conn)
	}
	return held
}

func startQueries(ctx context.Context, f fixture, count int) {
	for range count {
		go func() { _, _ = f.DB.ExecContext(ctx, "update t set n = 1") }()
	}
}

func delayCalls(f fixture, op fakedriver.Op, delay time.Duration) {
	f.Server.SetFault(op, func(fakedriver.Call) error {
		time.Sleep(delay)
		return nil
	})
}

// startTraffic starts one query in each interval until the test ends.
func startTraffic(t *testing.T, f fixture, interval time.Duration) {
	go func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-t.Context().Done():
				return
			case <-ticks:
				startQueries(t.Context(), f, 1)
			}
		}
	}()
}

func TestDiagnosisNamesCauseOfEachFault(t *testing.T) {
	for _, c := range []struct {
		name           string
		causeFault     func(*testing.T, fixture)
		duration       time.Duration
		expectedStatus status
		expectedReason string // a regular expression
	}{
		{"no fault", func(t *testing.T, f fixture) { leakRows(t, f, 4) }, time.Second, statusHealthy, "responding"},
		{"one held sql.Conn", func(t *testing.T, f fixture) { holdConns(t, f, 1) }, time.Hour, statusHealthy,
			"responding"},
		{"one slow statement", func(t *testing.T, f fixture) {
			f.BlockCalls(t, fakedriver.Exec)
			startQueries(t.Context(), f, 1)
		}, time.Hour, statusHealthy, "responding"},
		{"jobs at the background limit", func(t *testing.T, f fixture) {
			f.BlockCalls(t, fakedriver.Exec)
			startQueries(pool.Background(t.Context()), f, 9)
		}, 10 * time.Second, statusHealthy, "responding"},
		{"leaked Rows", func(t *testing.T, f fixture) { leakRows(t, f, 1) }, time.Minute, statusDegraded,
			`^Possible leak: 1 of 4 connections held with no statement for up to 1m0s\.$`},
		{"leaked sql.Conns", func(t *testing.T, f fixture) { holdConns(t, f, 2) }, time.Minute, statusDegraded,
			"^Possible leak: 2 of 4"},
		{"all leaked", func(t *testing.T, f fixture) { leakRows(t, f, 4) }, time.Minute, statusUnhealthy,
			`^The pool is exhausted, with 4 connections held, and fails its health check after 1m0s without a ` +
				`response\.\nPossible leak: 4 of 4`},
		{"short waits", func(t *testing.T, f fixture) {
			leakRows(t, f, 4)
			startQueries(t.Context(), f, 1)
		}, 20 * time.Millisecond, statusDegraded, "^The pool is full, with 4 connections held and 1 caller waiting"},
		{"waiters behind slow statements", func(t *testing.T, f fixture) {
			f.BlockCalls(t, fakedriver.Exec)
			startQueries(t.Context(), f, 7)
		}, 2 * time.Second, statusDegraded,
			`^The pool is exhausted, with 4 connections held and 3 callers waiting for up to 2s\.\n` +
				`Statements are running on 4 of 4, for up to 2s\.$`},
		{"waiter behind open Rows", func(t *testing.T, f fixture) {
			leakRows(t, f, 4)
			startQueries(t.Context(), f, 1)
		}, 2 * time.Second, statusDegraded, `The application has run no statement on 4 of 4 for up to 2s\.$`},
		{"outage", func(_ *testing.T, f fixture) {
			f.Server.FailCalls(fakedriver.Connect, errDial)
		}, 0, statusUnhealthy,
			`^The health check failed: dials are failing: dial postgres://scott:\*\*\*@db.test/orders: ` +
				`connection refused\.$`},
		{"session limit", func(t *testing.T, f fixture) {
			leakRows(t, f, 1)
			f.Server.FailCalls(fakedriver.Connect, errDial)
			startQueries(t.Context(), f, 1)
		}, time.Second, statusDegraded, "^The last attempt to open a connection failed .*connection refused"},
		{"stalled dials", func(t *testing.T, f fixture) {
			leakRows(t, f, 1)
			f.BlockCalls(t, fakedriver.Connect)
			startQueries(t.Context(), f, 1)
		}, 2 * time.Second, statusDegraded, `^The pool is opening \d connections? .* 1 caller waiting for up to 2s\.$`},
		{"closed", func(t *testing.T, f fixture) { require.NoError(t, f.Connector.Close()) }, 0, statusUnhealthy,
			`^The pool is closed\.$`},
		{"shutdown", func(t *testing.T, f fixture) {
			leakRows(t, f, 2)
			go func() { _ = f.Connector.Shutdown(t.Context()) }()
		}, time.Second, statusUnhealthy, `^The pool is shutting down, with 2 connections still held\.$`},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, pool.WithMaxSize(4))
				c.causeFault(t, f)
				synctest.Sleep(c.duration)
				result := getDiagnosis(t, NewDebugHandler(f.Connector))
				assert.Equal(t, c.expectedStatus, result.Status)
				assert.Regexp(t, c.expectedReason, result.Reason)
				assert.Empty(t, result.History)
			})
		})
	}
}

func TestRejectedCallersDegradePoolForAMinuteAtAnyPollInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithMaxSize(1), pool.WithMaxWait(0))
		conn := holdConns(t, f, 1)[0]
		for range 5 {
			require.ErrorIs(t, f.DB.Ping(), pool.ErrLimitReached)
		}
		require.NoError(t, conn.Close())

		handler := NewDebugHandler(f.Connector)
		for _, age := range []string{"17s", "34s", "51s"} {
			synctest.Sleep(17 * time.Second)
			reason := "5 callers got no connection in the last minute because the pool was full, most recently " +
				age + " ago."
			assert.Equal(t, diagnosis{Status: statusDegraded, Reason: reason}, getDiagnosis(t, handler))
		}
		synctest.Sleep(17 * time.Second)
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
	})
}

func TestRejectionDuringFirstDialIsBlamedOnFullPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithMaxSize(1), pool.WithMaxWait(0))
		delayCalls(f, fakedriver.Connect, 10*time.Millisecond)
		startQueries(t.Context(), f, 20)
		synctest.Sleep(time.Second)
		assert.Regexp(t, "^19 callers got no connection in the last minute because the pool was full",
			getDiagnosis(t, NewDebugHandler(f.Connector)).Reason)
	})
}

func TestTimeoutDuringDialIsNotBlamedOnFullPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		delayCalls(f, fakedriver.Connect, time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, f.DB.PingContext(ctx), context.DeadlineExceeded)
		synctest.Sleep(2 * time.Second)
		assert.Equal(t, "1 caller got no connection in the last minute, most recently 2s ago.",
			getDiagnosis(t, NewDebugHandler(f.Connector)).Reason)
	})
}

func TestEndedDialFailureIsHistoryAndHidesNoLeak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		handler := NewDebugHandler(f.Connector)
		conn := holdConns(t, f, 1)[0]
		f.Server.FailCalls(fakedriver.Connect, errDial)
		require.Error(t, f.DB.Ping())
		require.NoError(t, conn.Close())
		assert.Equal(t, statusDegraded, getDiagnosis(t, handler).Status)

		f.Server.SetFault(fakedriver.Connect, nil)
		for range 120 {
			require.NoError(t, f.DB.Ping())
			synctest.Sleep(time.Second)
		}
		require.Error(t, f.Connector.Stats().DialError, "one connection must have served the traffic")
		result := getDiagnosis(t, handler)
		assert.Equal(t, statusHealthy, result.Status)
		assert.Regexp(t, `failed 2m0s ago, and none has succeeded since: .*connection refused\.$`, result.History)

		f.LeakRows(t, "select 1")
		synctest.Sleep(defaultLeakThreshold)
		result = getDiagnosis(t, handler)
		assert.Regexp(t, "^Possible leak: 1 of", result.Reason)
		assert.Contains(t, result.History, "failed 2m30s ago: dial")
	})
}

func TestTransactionIsLeakOnlyAfterThresholdWithoutStatement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithLeakThreshold(5*time.Second))
		handler := NewDebugHandler(f.Connector)
		tx, err := f.DB.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		for range 25 * time.Second / (40 * time.Millisecond) {
			_, err := tx.Exec("insert into t values (1)")
			require.NoError(t, err)
			synctest.Sleep(40 * time.Millisecond)
			require.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
		}
		synctest.Sleep(5 * time.Second)
		assert.Regexp(t, `^Possible leak: 1 of .* for up to 5s\.$`, getDiagnosis(t, handler).Reason)
		require.NoError(t, tx.Rollback())
	})
}

func TestSlowStatementIsNoLeakWhenItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithLeakThreshold(5*time.Second))
		delayCalls(f, fakedriver.Query, time.Minute)
		f.LeakRows(t, "select 1")
		assert.Equal(t, statusHealthy, getDiagnosis(t, NewDebugHandler(f.Connector)).Status)
	})
}

func TestFailingDialsAndLeakAreBothReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.LeakRows(t, "select 1")
		synctest.Sleep(defaultLeakThreshold)
		f.Server.FailCalls(fakedriver.Connect, errDial)
		assert.Regexp(t, "dials are failing.*\nPossible leak", getDiagnosis(t, NewDebugHandler(f.Connector)).Reason)
	})
}

func TestDiagnosisOfExhaustedPoolAgreesWithFiguresAtEachPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithMaxSize(10), pool.WithMaxWait(450*time.Millisecond),
			pool.WithLeakThreshold(8*time.Second))
		handler := NewDebugHandler(f.Connector)
		held := holdConns(t, f, 10)
		startTraffic(t, f, 70*time.Millisecond)
		var report decodedPool
		for range 12 {
			synctest.Sleep(time.Second)
			report = getPools(t, handler)[0]
			assert.Regexp(t, fmt.Sprintf(
				"^The pool is exhausted, with 10 connections held and %d callers waiting(?s:.*)\n%d callers got no",
				report.Stats.Waiting, report.Recent.Timeouts.Count), report.Reason)
		}
		assert.Equal(t, statusUnhealthy, report.Status)
		assert.Contains(t, report.Reason, "Possible leak: 10 of 10")

		for _, conn := range held {
			require.NoError(t, conn.Close())
		}
		synctest.Wait()
		report = getPools(t, handler)[0]
		assert.Equal(t, statusDegraded, report.Status)
		assert.Regexp(t, `^\d+ callers got no connection in the last minute because the pool was full`, report.Reason)
	})
}

func TestEndOfLeakWithoutTrafficIsReportedAtNextPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, pool.WithMaxSize(1))
		handler := NewDebugHandler(f.Connector)
		conn := holdConns(t, f, 1)[0]
		synctest.Sleep(time.Minute)
		assert.Equal(t, statusUnhealthy, getDiagnosis(t, handler).Status)
		require.NoError(t, conn.Close())
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
	})
}

func TestDiagnosisReportsDeadConnsOnlyWhileRecent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		require.NoError(t, f.DB.Ping())
		for range 2 {
			f.Server.KillAllSessions()
			synctest.Sleep(2 * time.Second)
			require.NoError(t, f.DB.Ping())
		}
		synctest.Sleep(time.Second)
		handler := NewDebugHandler(f.Connector)
		const reason = `2 connections were closed with reason "dead" in the last minute.`
		assert.Equal(t, diagnosis{Status: statusDegraded, Reason: reason}, getDiagnosis(t, handler))
		synctest.Sleep(ongoingPeriod)
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
	})
}

func TestFailedRotationDegradesPoolUntilOneSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		handler := NewDebugHandler(f.Connector)
		target := fakedriver.New(fakedriver.Full)
		target.FailCalls(fakedriver.Connect, errDial)
		require.Error(t, f.Connector.RotateConnector(t.Context(), target))
		synctest.Sleep(time.Hour)
		result := getDiagnosis(t, handler)
		assert.Equal(t, statusDegraded, result.Status)
		assert.Regexp(t, "^A rotation failed 1h0m0s ago.*connection refused", result.Reason)

		target.SetFault(fakedriver.Connect, nil)
		require.NoError(t, f.Connector.RotateConnector(t.Context(), target))
		assert.Equal(t, statusHealthy, getDiagnosis(t, handler).Status)
	})
}
