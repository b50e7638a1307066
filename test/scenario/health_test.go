package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/audit"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestKilledSessionsFailAtMostOneQuery(t *testing.T) {
	type testCase struct {
		interfaces   fake.InterfaceSet
		idleTime     time.Duration
		failureCount int
	}
	for name, c := range map[string]testCase{
		"just after use": {fake.Full, 0, 1},
		"after a second": {fake.Full, time.Second + ms, 0},
		"without Ping":   {fake.NoPing, time.Minute, 1},
	} {
		t.Run(name, func(t *testing.T) {
			runWithInterfaceSet(t, c.interfaces, func(f *fixture) {
				f.openWarmPool(10)
				f.server.KillAllSessions()
				f.advanceTime(c.idleTime)
				assert.Equal(f, c.failureCount, f.countFailedQueries(20))
			})
		})
	}
}

func TestChecksRunConcurrentlyAfterDeadConnIsFound(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(10)
		f.server.KillAllSessions()
		f.server.SetFault(fake.Ping, delayBy(100*ms))
		f.advanceTime(time.Minute)
		assert.Equal(f, 200*ms, measureDuration(func() { f.mustQuery() }))
	})
}

func TestConnActiveWhenAnotherIsFoundDeadIsChecked(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2)
		held := f.borrowConn()
		f.server.KillAllSessions()
		require.Equal(f, 1, f.countFailedQueries(1))
		require.NoError(f, held.Close())
		assert.Zero(f, f.countFailedQueries(5))
	})
}

func TestUnresponsiveConnsDelayCallersOnceAndAreAbandoned(t *testing.T) {
	type testCase struct {
		maxSize           int
		checkTimeout      time.Duration
		pingHonorsContext bool
		delay             time.Duration
		abandonedCount    int
	}
	runCases(t, map[string]testCase{
		"with free slots":      {20, 5 * time.Second, false, time.Second, 10},
		"at a full pool":       {10, 5 * time.Second, false, 5*time.Second + 10*ms, 10},
		"with a short timeout": {10, 300 * ms, false, 310 * ms, 10},
		"with a timeout near the slow-check threshold": {10, 1500 * ms, false, 1510 * ms, 10},
		"where only Close blocks":                      {10, 5 * time.Second, true, 5*time.Second + 20*ms, 10},
	}, func(f *fixture, c testCase) {
		f.openWarmPool(10, pool.WithMaxSize(c.maxSize), pool.WithCheckTimeout(c.checkTimeout))
		f.server.SetFault(fake.Ping, forFirstConns(10, f.blockUntilReleased))
		f.server.SetFault(fake.Close, forFirstConns(10, f.blockUntilReleased))
		if c.pingHonorsContext {
			f.server.SetFault(fake.Ping, forFirstConns(10, delayBy(time.Hour)))
		}
		f.advanceTime(time.Minute)
		assert.Equal(f, c.delay, measureDuration(func() { assert.Zero(f, f.countFailedQueries(20)) }))
		f.advanceTime(2 * time.Second)
		assert.Zero(f, f.runConcurrentQueries(5))
		f.advanceTime(time.Minute)
		assert.Equal(f, c.abandonedCount, f.getStats().Abandoned)
		assert.Equal(f, 1, f.logs.CountOccurrences("abandoned a call"))
		f.releaseBlockedCalls()
		assert.Zero(f, f.getStats().Abandoned)
	})
}

func TestSlowChecksCloseNoConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(3, pool.WithMaxSize(3))
		f.server.SetFault(fake.Ping, delayBy(3*time.Second))
		f.server.SetFault(fake.Reset, delayBy(3*time.Second))
		f.advanceTime(time.Minute)
		f.runConcurrentQueries(3)
		assert.Zero(f, f.server.CountCalls(fake.Close))
	})
}

func TestPoolRecoversFromCallsThatHangOrPanic(t *testing.T) {
	for _, op := range []fake.Op{fake.Connect, fake.Ping, fake.Reset, fake.Close} {
		cases := map[string]bool{string(op) + " hangs": true, string(op) + " panics": false}
		runCases(t, cases, func(f *fixture, hangs bool) {
			f.openWarmPool(1, pool.WithMaxSize(1))
			f.advanceTime(time.Minute)
			fault := func(fake.Call) error { panic("secret") }
			if hangs {
				fault = f.blockUntilReleased
			}
			f.server.SetFault(op, fault)
			if op == fake.Connect || op == fake.Close {
				f.pool.Refresh()
			}
			var err error
			elapsed := measureDuration(func() { _, err = f.runQuery(f.contextWithTimeout(100 * ms)) })
			if hangs {
				assert.ErrorIs(f, err, context.DeadlineExceeded)
				assert.Equal(f, 100*ms, elapsed)
			} else {
				assert.Equal(f, op == fake.Connect, err != nil)
				assert.Equal(f, 1, f.logs.CountOccurrences("recovered from a panic"))
				assert.NotContains(f, f.logs.String(), "secret")
			}

			f.server.SetFault(op, nil)
			f.advanceTime(time.Minute)
			f.mustQuery()
			s := f.getStats()
			assert.Equal(f, []int{1, 0}, []int{s.Idle, s.Active + s.Opening + s.Checking + s.Closing})
			assert.Equal(f, hangs, s.Abandoned == 1)
		})
	}
}

func TestAbandonedCallsAreBounded(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, f.blockUntilReleased)
		f.openPool(pool.WithMaxSize(2), pool.WithConnectTimeout(time.Second))
		_, err := f.runQuery(f.Context())
		assert.ErrorContains(f, err, "opening a connection took longer than 1s")
		assert.Equal(f, 50, f.countFailedQueries(50))
		assert.Equal(f, (1+audit.AbandonedPerSlot)*2, f.server.CountCalls(fake.Connect))
		f.releaseBlockedCalls()
		f.mustQuery()
	})
}

func TestErrorClassDecidesWhetherConnIsCheckedOrClosed(t *testing.T) {
	type testCase struct {
		err                   error
		pingCount, closeCount int
	}
	errCustom := errors.New("my proxy is draining")
	runCases(t, map[string]testCase{
		"a constraint":        {errConstraint, 0, 0},
		"stale":               {errStale, 0, 0},
		"unknown":             {errors.New("unclassified error"), 1, 0},
		"a timeout":           {context.DeadlineExceeded, 1, 0},
		"the network":         {&net.OpError{Op: "read", Err: syscall.ECONNRESET}, 0, 1},
		"a shutdown":          {fake.SQLError("57P01"), 0, 1},
		"read-only":           {errReadOnly, 0, 1},
		"WithErrorClassifier": {errCustom, 0, 1},
	}, func(f *fixture, c testCase) {
		// PostgreSQL needs no rollback after a failed Commit.
		f.openPool(withDriver("postgres"), pool.WithErrorClassifier(func(err error) pool.ErrorClass {
			if errors.Is(err, errCustom) {
				return pool.ClassDead
			}
			return pool.ClassUnknown
		}))
		for i, op := range []fake.Op{fake.Exec, fake.Query, fake.Next, fake.CloseRows, fake.Commit} {
			f.server.FailCalls(op, c.err)
			var err error
			switch op {
			case fake.Exec:
				_, err = f.db.Exec("update t")
			case fake.Commit:
				tx, _ := f.db.Begin()
				err = tx.Commit()
			default:
				_, err = f.runQuery(f.Context())
			}
			//nolint:errorlint // The error value must be identical.
			assert.True(f, err == c.err, "%s returned %v", op, err)
			f.server.SetFault(op, nil)
			f.mustQuery()
			f.advanceTime(time.Second) // Read-only errors close at most one connection per second.
			assert.Equal(f, (i+1)*c.pingCount, f.server.CountCalls(fake.Ping), op)
			assert.Equal(f, (i+1)*c.closeCount, f.server.CountCalls(fake.Close), op)
		}
		assert.Equal(f, 1, f.server.CountCalls(fake.Exec), "a statement is never sent twice")
	})
}

func TestDriverWithoutPingClosesOnlySuspectConns(t *testing.T) {
	runWithInterfaceSet(t, fake.NoPing, func(f *fixture) {
		f.openPool()
		queryAfterError := func(err error) int {
			f.server.FailCalls(fake.Exec, err)
			_, actual := f.db.Exec("update t")
			require.Equal(f, err, actual)
			return f.mustQuery()
		}
		assert.Equal(f, 1, queryAfterError(errors.New("duplicate key")))
		f.advanceTime(time.Hour)
		assert.Equal(f, 1, f.mustQuery())
		assert.Equal(f, 1, queryAfterError(errors.New("lost connection to server")),
			"the message alone does not mark the connection suspect")
		assert.Equal(f, 2, queryAfterError(context.Canceled))
	})
}

func TestWriteErrorInReadOnlyTxKeepsConn(t *testing.T) {
	runCases(t, map[string]bool{"by option": true, "by statement": false}, func(f *fixture, usesTxOptions bool) {
		f.openPool()
		tx, err := f.db.BeginTx(f.Context(), &sql.TxOptions{ReadOnly: usesTxOptions})
		require.NoError(f, err)
		if !usesTxOptions {
			_, err = tx.Exec("SET TRANSACTION READ ONLY")
			require.NoError(f, err)
		}
		f.server.FailCalls(fake.Exec, errReadOnly)
		_, err = tx.Exec("update t")
		require.Equal(f, errReadOnly, err)
		require.NoError(f, tx.Rollback())
		assert.Equal(f, 1, f.mustQuery())
	})
}

func TestContextCancelDoesNotMarkIdleConnsSuspect(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(3)
		f.server.SetFault(fake.Exec, func(call fake.Call) error { <-call.Ctx.Done(); return driver.ErrBadConn })
		_, err := f.db.ExecContext(f.contextWithTimeout(ms), "update t")
		require.Error(f, err)
		closeConns(f.borrowConns(2))
		assert.Zero(f, f.server.CountCalls(fake.Ping))
	})
}

func TestSequentialCallerWaitsForKeepaliveOfItsLastConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Ping, delayBy(100*ms))
		f.openWarmPool(2, pool.WithKeepalive(10*time.Second))
		f.advanceTime(200 * ms)
		lastConnID := f.mustQuery()
		f.advanceTime(10*time.Second + 50*ms)
		assert.Equal(f, lastConnID, f.mustQuery())
	})
}

func TestStalledResetIsCancelledAtCheckTimeout(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1)
		f.advanceTime(time.Minute)
		f.server.SetFault(fake.Reset, func(call fake.Call) error { <-call.Ctx.Done(); return driver.ErrBadConn })
		assert.Equal(f, 2, f.mustQuery())
		assert.Zero(f, f.getStats().Abandoned)
	})
}
