package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// beginRawTx leaves a raw SQL transaction open, and returns the ID of its connection.
func (f *fixture) beginRawTx(ctx context.Context) int {
	f.Helper()
	_, err := f.db.ExecContext(ctx, "begin")
	require.NoError(f, err)
	calls := f.server.GetCalls(fake.Exec)
	return calls[len(calls)-1].Conn
}

// openStatefulConns leaves n idle stateful connections. Connection n is returned last.
func (f *fixture) openStatefulConns(n int) {
	f.Helper()
	held := f.borrowConns(n)
	for _, conn := range held {
		require.NoError(f, getError(conn.(poolConn).ExecContext(f.Context(), "set a = 1", nil)))
	}
	closeConns(held)
}

func forConn(id int, fault fake.Fault) fake.Fault {
	return func(call fake.Call) error {
		if call.Conn != id {
			return nil
		}
		return fault(call)
	}
}

func TestSequentialCallerWaitsForSlowCheckOfStatefulConn(t *testing.T) {
	type slowCheck struct {
		driverName string
		op         fake.Op
		opts       []pool.Option
	}
	for _, delay := range []time.Duration{1500 * ms, 4 * time.Second} {
		t.Run(delay.String(), func(t *testing.T) {
			runCases(t, map[string]slowCheck{
				"ping":             {"postgres", fake.Ping, nil},
				"reset":            {"postgres", fake.Reset, nil},
				"reset that pings": {"pgx", fake.Reset, nil},
				"keepalive":        {"postgres", fake.Ping, []pool.Option{pool.WithKeepalive(time.Second)}},
				"FIFO order":       {"postgres", fake.Ping, []pool.Option{pool.WithReuseOrder(pool.FIFO)}},
				"session key":      {"postgres", fake.Ping, []pool.Option{pool.WithSessionKey(getTenant)}},
			}, func(f *fixture, c slowCheck) {
				f.openWarmPool(3, append(c.opts, withDriver(c.driverName))...)
				defer f.borrowConn().Close()
				expectedConn := f.beginRawTx(f.Context())
				f.server.SetFault(c.op, forConn(expectedConn, delayBy(delay)))
				f.advanceTime(1100 * ms)
				assert.Equal(f, expectedConn, f.mustQuery())
				assert.Zero(f, f.server.CountCalls(fake.Close))
			})
		})
	}
}

func TestSequentialCallerWaitsForBackgroundCleanupOfStatefulConn(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(3, withDriver("postgres"), pool.WithStatementCache(1))
		defer f.borrowConn().Close()
		f.server.SetFault(fake.CloseStmt, func(fake.Call) error { time.Sleep(2 * time.Second); return nil })
		expectedConn := f.beginRawTx(f.Context())
		for i := range 20 {
			ctx := f.contextWithTimeout(time.Minute)
			stmt, err := f.db.PrepareContext(ctx, fmt.Sprintf("insert into t%d values (?)", i))
			require.NoError(f, err)
			_, err = stmt.ExecContext(ctx, 1)
			require.NoError(f, errors.Join(err, stmt.Close()))
		}
		require.NotZero(f, f.server.CountCalls(fake.CloseStmt))
		for _, call := range f.server.GetCalls(fake.Exec) {
			require.Equal(f, expectedConn, call.Conn)
		}
		f.server.SetFault(fake.CloseStmt, nil)
	})
}

func TestHungCheckOfStatefulConnBlocksOnlyOneCaller(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("postgres"), pool.WithMaxSize(2), pool.WithCheckTimeout(time.Hour))
		expectedConn := f.beginRawTx(f.Context())
		f.server.SetFault(fake.Ping, forConn(expectedConn, f.blockUntilReleased))
		f.advanceTime(2 * time.Second)
		waitForResult := startAsync(func() error {
			assert.Equal(f, expectedConn, f.mustQuery())
			return nil
		})
		assert.Zero(f, f.runConcurrentQueries(5))

		f.advanceTime(2 * time.Second)
		held := f.borrowConn()
		require.ErrorIs(f, getError(f.runQuery(f.contextWithTimeout(time.Minute))), pool.ErrLimitReached)
		require.NoError(f, held.Close())
		f.releaseBlockedCalls()
		require.NoError(f, waitForResult())
	})
}

func TestStatefulConnSurvivesCallerTimeoutShorterThanSlowCheckThreshold(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(2, withDriver("postgres"))
		expectedConn := f.beginRawTx(f.Context())
		f.server.SetFault(fake.Ping, forConn(expectedConn, delayBy(4*time.Second)))
		f.advanceTime(2 * time.Second)
		require.ErrorIs(f, getError(f.runQuery(f.contextWithTimeout(100*ms))), context.DeadlineExceeded)
		f.advanceTime(10 * time.Second)
		assert.Equal(f, expectedConn, f.mustQuery())
	})
}

// database/sql keeps two idle connections, so an unresponsive network fails two of its calls.
func TestUnresponsiveStatefulConnsFailAtMostTwoCalls(t *testing.T) {
	runCases(t, map[string]int{"size 1": 1, "size 2": 2, "size 10": 10}, func(f *fixture, size int) {
		f.openPool(withDriver("postgres"), pool.WithMaxSize(size))
		f.openStatefulConns(size)
		f.server.SetFault(fake.Ping, forFirstConns(size, f.blockUntilReleased))
		f.advanceTime(2 * time.Second)
		failureCount := 0
		for range 20 {
			if _, err := f.runQuery(f.contextWithTimeout(2 * time.Second)); err != nil {
				failureCount++
			}
		}
		assert.Equal(f, min(2, size), failureCount)
	})
}

func TestFailedCheckOfConnInRawTxIsTheCallersError(t *testing.T) {
	type failure struct {
		fault       fake.Fault
		expectedErr error
	}
	runCases(t, map[string]failure{
		"check timeout": {delayBy(time.Hour), context.DeadlineExceeded},
		"network error": {
			func(fake.Call) error { return io.ErrUnexpectedEOF }, io.ErrUnexpectedEOF,
		},
		"ErrBadConn, retried without a pool": {func(fake.Call) error { return driver.ErrBadConn }, nil},
	}, func(f *fixture, c failure) {
		f.openPool(withDriver("postgres"))
		f.server.SetFault(fake.Ping, forConn(f.beginRawTx(f.Context()), c.fault))
		f.advanceTime(2 * time.Second)
		assert.ErrorIs(f, getError(f.runQuery(f.Context())), c.expectedErr)
		assert.Equal(f, 2, f.mustQuery())
	})
}

func TestDefaultTimeoutsSkipOnlyTheTwoMostRecentStatefulConns(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("postgres"))
		f.openStatefulConns(4)
		f.advanceTime(time.Hour)
		assert.Equal(f, 2, f.getStats().Idle)
		assert.Equal(f, 4, f.server.CountCalls(fake.Connect), "replacement dials")

		held := f.borrowConns(2)
		assert.Equal(f, []int{4, 3}, []int{f.getConnID(held[0]), f.getConnID(held[1])})
		f.advanceTime(time.Hour)
		assert.Equal(f, 4, f.server.CountCalls(fake.Connect), "replacement dials")

		closeConns(held)
		assert.Zero(f, f.getStats().Closes[pool.ClosedForAge])

		closeConns(f.borrowConns(3))
		assert.EqualValues(f, 2, f.getStats().Closes[pool.ClosedForAge], "three borrows end the exemptions")
	})
}

func TestBusyStatefulConnOutlivesDefaultMaxLifetime(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("postgres"))
		f.beginRawTx(f.Context())
		for range 60 {
			f.advanceTime(time.Minute)
			require.Equal(f, 1, f.mustQuery())
		}
		assert.Equal(f, 1, f.server.CountCalls(fake.Connect))
	})
}

func TestExplicitRetirementClosesStatefulConn(t *testing.T) {
	runCases(t, map[string]pool.Option{
		"WithIdleTimeout": pool.WithIdleTimeout(
			time.Minute,
		),
		"WithMaxLifetime": pool.WithMaxLifetime(time.Minute),
		"Refresh":         nil,
	}, func(f *fixture, option pool.Option) {
		if option == nil {
			f.openPool(withDriver("postgres"))
		} else {
			f.openPool(withDriver("postgres"), option)
		}
		f.mustExec("set a = 1")
		if option == nil {
			f.pool.Refresh()
		}
		f.advanceTime(time.Minute)
		assert.NotEqual(f, 1, f.mustQuery())
	})
}

func TestSuspectStatefulConnIsKeptWhenDriverCannotPing(t *testing.T) {
	runWithInterfaceSet(t, fake.NoPing, func(f *fixture) {
		f.openPool()
		other := f.borrowConn()
		expectedConn := f.beginRawTx(f.Context())
		f.server.SetFault(fake.Exec, forConn(1, func(fake.Call) error { return io.ErrUnexpectedEOF }))
		require.Error(f, getError(other.(driver.ExecerContext).ExecContext(f.Context(), "update t", nil)))
		require.NoError(f, other.Close())
		assert.Equal(f, expectedConn, f.mustQuery())
	})
}

func TestOtherSessionKeysAvoidConnInRawTx(t *testing.T) {
	runCases(
		t, map[string]pool.ReuseOrder{"LIFO": pool.LIFO, "FIFO": pool.FIFO},
		func(f *fixture, order pool.ReuseOrder) {
			f.openWarmPool(2, append(newKeyedTenantOptions(), pool.WithReuseOrder(order))...)
			expectedConn := f.beginRawTx(withTenant(f.Context(), "a"))
			for _, tenant := range []string{"b", "c", "b", "d", "c", "b"} {
				require.NotEqual(f, expectedConn, f.queryAsTenant(tenant))
			}
			assert.Equal(f, expectedConn, f.queryAsTenant("a"))
		},
	)
}

func TestHungCheckOfRetiredStatefulConnDoesNotBlockCallers(t *testing.T) {
	type testCase struct {
		maxSize         int
		isCallerWaiting bool
		expectedWait    time.Duration
	}
	const timeUntilCheckTimeout = 4 * time.Second
	runCases(t, map[string]testCase{
		"free slot":                  {2, false, 0},
		"no free slot":               {1, false, timeUntilCheckTimeout},
		"caller waits for the check": {2, true, timeUntilCheckTimeout},
	}, func(f *fixture, c testCase) {
		f.openPool(withDriver("postgres"), pool.WithMaxSize(c.maxSize), pool.WithKeepalive(time.Second))
		f.mustExec("set a = 1")
		f.server.SetFault(fake.Ping, forConn(1, delayBy(time.Hour)))
		f.advanceTime(2 * time.Second)
		waitForQuery := func() error { return getError(f.runQuery(f.Context())) }
		if c.isCallerWaiting {
			waitForQuery = f.startQuery(f.Context())
		}
		require.NoError(f, f.pool.RotateConnector(f.Context(), f.server))
		assert.Equal(f, c.expectedWait, measureDuration(func() { assert.NoError(f, waitForQuery()) }))
	})
}
