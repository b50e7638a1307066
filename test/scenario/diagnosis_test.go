package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestTimedOutStatementsCloseAsDiscarded(t *testing.T) {
	type testCase struct {
		driverName string
		queryErr   error
		failingOp  fake.Op // the call that finds the connection closed
	}
	runCases(t, map[string]testCase{
		"found by a ping":       {"pgx", context.DeadlineExceeded, fake.Ping},
		"found by IsValid":      {"mysql", context.DeadlineExceeded, fake.Validate},
		"reported by the query": {"postgres", driver.ErrBadConn, fake.Ping},
	}, func(f *fixture, c testCase) {
		f.openPool(withDriver(c.driverName))
		f.server.FailCalls(c.failingOp, driver.ErrBadConn)
		f.server.SetFault(fake.Query, func(call fake.Call) error {
			<-call.Ctx.Done()
			return c.queryErr
		})
		for range 20 {
			require.Error(f, getError(f.runQuery(f.contextWithTimeout(100*ms))))
		}
		stats := f.getStats()
		assert.Zero(f, stats.Closes[pool.ClosedDead])
		assert.EqualValues(f, 20-stats.Idle, stats.Closes[pool.ClosedDiscarded])
		assert.Empty(f, f.logs.String())
	})
}

func TestClickHouseRollbackClosesConnAsDiscarded(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(3, withDriver("clickhouse"))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		require.NoError(f, tx.Rollback())
		f.mustQuery()
		assert.Equal(f, pool.CloseCounts{pool.ClosedDiscarded: 1}, f.getStats().Closes)
		assert.Zero(f, f.server.CountCalls(fake.Ping), "the other connections are not suspect")
	})
}

func TestErrorAndLogLeadWithDialsThatHangOrFail(t *testing.T) {
	type testCase struct {
		fault     fake.Fault
		heldCount int
		prefix    string
	}
	runCases(t, map[string]testCase{
		"hang": {delayBy(time.Hour), 0, "pool: dials are not completing"},
		"fail": {func(fake.Call) error { return errTooManySessions }, 1, "pool: dials are failing: server error 53300"},
	}, func(f *fixture, c testCase) {
		f.openPool(pool.WithMaxSize(10))
		defer closeConns(f.borrowConns(c.heldCount))
		f.server.SetFault(fake.Connect, c.fault)
		var waits []func() error
		for range 20 {
			waits = append(waits, f.startQuery(f.contextWithTimeout(500*ms)))
		}
		limitErrorCount := 0
		for _, wait := range waits {
			err := wait()
			require.ErrorIs(f, err, context.DeadlineExceeded)
			if errors.Is(err, pool.ErrLimitReached) {
				limitErrorCount++
				assert.True(f, strings.HasPrefix(err.Error(), c.prefix), err)
				assert.NotContains(f, err.Error(), "return connections sooner")
			}
		}
		assert.GreaterOrEqual(f, limitErrorCount, 10)
		assert.Equal(f, 1, f.logs.CountOccurrences("callers are timing out while they wait for dials"))
		assert.NotContains(f, f.logs.String(), "full pool")
	})
}

func TestStalledDialIsLoggedWhenOnlyCallerTimesOut(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(time.Hour))
		f.openPool()
		_, err := f.runQuery(f.contextWithTimeout(100 * ms))
		assert.Equal(f, context.DeadlineExceeded, err)
		assert.Empty(f, f.logs.String(), "the dial may only be slower than this deadline")
		_, err = f.runQuery(f.contextWithTimeout(2 * time.Second))
		assert.Equal(f, context.DeadlineExceeded, err, "the error of database/sql")
		assert.Equal(f, 1, f.logs.CountOccurrences("callers are timing out while they wait for dials"))
	})
}

func TestCheckHealthFollowsCheckQueryUnderSteadyLoad(t *testing.T) {
	type testCase struct {
		callerCount int
		interval    time.Duration
	}
	runCases(t, map[string]testCase{
		"light load":     {2, 100 * ms},
		"none idle":      {3, 0},
		"saturated pool": {20, 0},
	}, func(f *fixture, c testCase) {
		setCheckQueryError := func(err error) {
			f.server.SetFault(fake.Query, func(call fake.Call) error {
				if call.SQL == checkQuery {
					return err
				}
				return delayBy(50 * ms)(call)
			})
		}
		setCheckQueryError(nil)
		f.openPool(pool.WithMaxSize(5), pool.WithCheckQuery(checkQuery), withDriver("postgres"))
		var load sync.WaitGroup
		defer load.Wait()
		load.Go(func() { assert.Zero(f, countFailuresUnderLoad(f.db, c.callerCount, c.interval, 30*time.Second)) })
		for range 100 {
			f.advanceTime(100 * ms)
			require.NoError(f, f.runProbe())
		}
		assert.LessOrEqual(f, f.countCheckQueries(), 3, "one result lasts for five seconds")

		setCheckQueryError(errConstraint)
		f.advanceTime(5 * time.Second)
		for range 5 {
			require.ErrorContains(f, f.runProbe(), "the check query is failing")
			f.advanceTime(time.Second)
		}
		setCheckQueryError(nil)
		assert.NoError(f, f.runProbe())
	})
}

func TestCheckHealthWithCheckQueryAcceptsResponsesIfNoConnCanBeChecked(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1), pool.WithCheckQuery(checkQuery))
		conn, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		defer conn.Close()
		for _, timeout := range []time.Duration{10 * ms, time.Minute} {
			f.advanceTime(pastHealthyWindow)
			require.NoError(f, getError(conn.ExecContext(f.Context(), "select 1")))
			duration := measureDuration(func() { assert.NoError(f, f.pool.CheckHealth(f.contextWithTimeout(timeout))) })
			assert.Less(f, duration, time.Second)
		}
	})
}

func TestLeakLogUsesTimeSinceLastStatement(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithLeakThreshold(5 * time.Second))
		tx, err := f.db.Begin()
		require.NoError(f, err)
		for range 25 * time.Second / (40 * ms) {
			f.advanceTime(40 * ms)
			require.NoError(f, getError(tx.Exec("insert into t values (1)")))
		}
		f.advanceTime(5*time.Second - ms)
		assert.NotContains(f, f.logs.String(), "possible connection leak")
		f.advanceTime(ms)
		assert.Equal(f, 1, f.logs.CountOccurrences("possible connection leak"))
		require.NoError(f, tx.Rollback())
	})
}

func TestHolderThatReadsRowsIsNotLoggedAsLeak(t *testing.T) {
	type testCase struct {
		batchSize int
		pause     time.Duration // after each batch
	}
	runCases(t, map[string]testCase{
		"fast":          {1, ms},
		"slow":          {1, 3 * time.Second},
		"small batches": {10, time.Second},
		"large batches": {1000, 3 * time.Second},
	}, func(f *fixture, c testCase) {
		const threshold = 5 * time.Second
		f.openPool(pool.WithLeakThreshold(threshold))
		rows, err := f.db.Query(fake.EndlessQuery)
		require.NoError(f, err)
		defer rows.Close()
		for range 4 * threshold / c.pause {
			for range c.batchSize {
				require.True(f, rows.Next(), rows.Err())
			}
			f.advanceTime(c.pause)
			require.Less(f, f.pool.Holders()[0].IdleFor, threshold)
		}
		assert.NotContains(f, f.logs.String(), "possible connection leak")
		f.advanceTime(threshold)
		assert.Equal(f, 1, f.logs.CountOccurrences("possible connection leak"))
	})
}
