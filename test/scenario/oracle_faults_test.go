package scenario_test

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

// These tests also run plain database/sql, and assert that the fault makes it fail.
// Otherwise the pool could pass because the fault had no effect.

func TestOracleDeadSessionsFailAtMostOneStatement(t *testing.T) {
	t.Parallel()
	const sessionCount, statementCount = 5, 20
	for name, c := range map[string]struct {
		fault                oracletest.Fault
		baselineFailureCount int
	}{
		"ORA-02396": {oracletest.FailWith(2396), 20},
		"ORA-00028": {oracletest.FailWith(28), 5},
		"TCP reset": {oracletest.Reset(), 10},
	} {
		t.Run(name, func(t *testing.T) {
			countFailures := func(f *oracleFixture) (failureCount int) {
				f.warmConns(sessionCount)
				f.server.Inject(c.fault)
				for id := range statementCount {
					if _, err := f.db.ExecContext(f.ctx, "delete from EMPLOYEE where ID = :1", id); err != nil {
						failureCount++
					}
				}
				assert.Len(t, f.server.Statements(), statementCount-failureCount, "each success ran once")
				return failureCount
			}
			baseline, pooled := countFailures(openOracleBaseline(t)), countFailures(openOraclePool(t))
			t.Logf("failures in %d statements: database/sql %d, pool %d", statementCount, baseline, pooled)
			assert.Equal(t, c.baselineFailureCount, baseline)
			assert.LessOrEqual(t, pooled, 1)
		})
	}
}

func TestOracleSocketTimeoutLeaksNoRowToNextCaller(t *testing.T) {
	t.Parallel()
	const oneSecondTimeout = "?TIMEOUT=1"
	readAfterTimeout := func(f *oracleFixture) (string, error) {
		delay := f.server.Delay("first")
		_, err := f.queryEcho(f.ctx, "first")
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		delay.Release()
		return f.queryEcho(f.ctx, "second")
	}

	baseline, baselineErr := readAfterTimeout(newOracleFixture(t).openBaseline(oneSecondTimeout))
	f := newOracleFixture(t).openPooled(oneSecondTimeout)
	pooled, err := readAfterTimeout(f)
	t.Logf("the second caller read: database/sql %q (error %v), pool %q (error %v)", baseline, baselineErr, pooled, err)
	assert.Equal(t, "first", baseline)
	require.NoError(t, err)
	assert.Equal(t, "second", pooled)
	assert.Zero(t, f.server.Counts().Pings, "a ping would read the late row as its own reply")
}

func TestOracleLateCancelDoesNotFailNextCaller(t *testing.T) {
	t.Parallel()
	const update = "update EMPLOYEE set NAME = upper(NAME)"
	queryAfterLateCancel := func(f *oracleFixture) error {
		// An ad hoc call would consume the break marker when it closes its cursor, so prepare the statement.
		stmt, err := f.db.PrepareContext(f.ctx, update)
		require.NoError(t, err)
		defer stmt.Close()
		_, err = stmt.ExecContext(f.newContextCancelledOnStart(f.server.DelayUntilBreak(update)))
		require.NoError(t, err, "the statement completes before the cancel arrives")
		_, err = f.queryEcho(f.ctx, "next")
		return err
	}

	f := openOraclePool(t)
	baseline, pooled := queryAfterLateCancel(openOracleBaseline(t)), queryAfterLateCancel(f)
	t.Logf("the next caller's error: database/sql %v, pool %v", baseline, pooled)
	requireOracleCode(t, 1013, baseline)
	require.NoError(t, pooled)
	// A ping is not sufficient, because the break marker could arrive after it.
	assert.EqualValues(t, 1, f.pool.Stats().Closes[pool.ClosedDiscarded])
}

func TestOracleCancelFailsOnlyTheCancelledCall(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t)
	_, err := f.queryEcho(f.newContextCancelledOnStart(f.server.Delay("slow")), "slow")
	requireOracleCode(t, 1013, err)

	actual, err := f.queryEcho(f.ctx, "next")
	require.NoError(t, err)
	assert.Equal(t, "next", actual)
}

// newContextCancelledOnStart returns a context that is cancelled when the server starts to delay its reply.
func (f *oracleFixture) newContextCancelledOnStart(delay *oracletest.Delay) context.Context {
	ctx, cancel := context.WithCancel(f.ctx)
	go func() {
		defer cancel()
		select {
		case <-delay.Started:
		case <-ctx.Done():
		}
	}()
	return ctx
}

const unresponsiveSessionCount = 10

func TestOracleUnresponsiveConnsBlockPlainDatabaseSQL(t *testing.T) {
	t.Parallel()
	f := openOracleBaseline(t)
	f.warmConns(unresponsiveSessionCount)
	f.server.Inject(oracletest.Silence())

	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var callers sync.WaitGroup
	var returnedCount atomic.Int32
	for range unresponsiveSessionCount {
		callers.Go(func() {
			_, err := f.queryEcho(ctx, "no reply")
			assert.Error(t, err)
			returnedCount.Add(1)
		})
	}
	f.waitUntil("all queries are sent", func() bool { return f.server.Counts().Faulted == unresponsiveSessionCount })
	cancel()
	f.waitUntil("all queries are cancelled", func() bool {
		return f.server.Counts().Breaks == unresponsiveSessionCount
	})
	t.Logf("database/sql: %d of %d callers hang even after their context has ended",
		unresponsiveSessionCount-returnedCount.Load(), unresponsiveSessionCount)
	assert.Zero(t, returnedCount.Load())

	f.server.Stop()
	callers.Wait()
}

func TestOracleUnresponsiveConnsFailNoCallerWithFreeSlots(t *testing.T) {
	t.Parallel()
	// No check can time out, so only a new dial can serve the callers.
	f := openOraclePool(t, pool.WithMaxSize(2*unresponsiveSessionCount), pool.WithCheckTimeout(time.Hour))
	f.queryUnresponsiveConns()
	assert.Equal(t, pool.CloseCounts{}, f.pool.Stats().Closes)
}

func TestOracleUnresponsiveConnsFailNoCallerAtFullPool(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t, pool.WithMaxSize(unresponsiveSessionCount), pool.WithCheckTimeout(1500*time.Millisecond))
	f.queryUnresponsiveConns()
	assert.Positive(t, f.pool.Stats().Abandoned, "go-ora's Ping ignores its context")

	f.server.Stop()
	f.waitUntil("the abandoned pings return", func() bool { return f.pool.Stats().Abandoned == 0 })
}

// queryUnresponsiveConns makes the idle connections unresponsive, and then runs queries sequentially.
func (f *oracleFixture) queryUnresponsiveConns() {
	const queryCount = 20
	f.warmConns(unresponsiveSessionCount)
	f.server.Inject(oracletest.Silence())
	time.Sleep(1100 * time.Millisecond) // Exceed the default of WithCheckAfter.

	start, initialWaitCount := time.Now(), f.waitCount.Load()
	for i := range queryCount {
		expected := fmt.Sprint("caller ", i)
		actual, err := f.queryEcho(f.ctx, expected)
		require.NoError(f.t, err)
		require.Equal(f.t, expected, actual)
	}
	waits := f.waitCount.Load() - initialWaitCount
	f.t.Logf("pool: none of %d queries failed, %d waited, and all took %v", queryCount, waits,
		time.Since(start).Round(10*time.Millisecond))
	assert.EqualValues(f.t, 1, waits, "only one caller waits")
}
