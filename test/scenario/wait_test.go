package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func TestWaitAtFullPoolEndsAtEarliestLimitWithLimitError(t *testing.T) {
	type testCase struct {
		opts               []pool.Option
		deadline, expected time.Duration
		remedy             string
	}
	withMaxWait := func(d time.Duration) []pool.Option { return []pool.Option{pool.WithMaxWait(d)} }
	runCases(t, map[string]testCase{
		"no deadline":          {nil, 0, 30 * time.Second, "WithMaxWait"},
		"a long deadline":      {nil, time.Hour, time.Hour, "deadline"},
		"max wait 0":           {withMaxWait(0), time.Hour, 0, "WithMaxWait"},
		"max wait first":       {withMaxWait(time.Second), time.Hour, time.Second, "WithMaxWait"},
		"deadline first":       {withMaxWait(time.Hour), time.Second, time.Second, "deadline"},
		"negative max wait":    {withMaxWait(-1), time.Hour, time.Hour, "deadline"},
		"max waiters 0":        {[]pool.Option{pool.WithMaxWaiters(0)}, time.Hour, 0, "WithMaxWaiters"},
		"the largest max wait": {withMaxWait(1<<63 - 1), time.Hour, time.Hour, "deadline"},
	}, func(f *fixture, c testCase) {
		f.openPool(append(c.opts, pool.WithMaxSize(1))...)
		f.server.SetFault(fake.Query, f.blockUntilReleased) // A holder outside the driver would get another remedy.
		f.startQuery(context.Background())
		f.advanceTime(7 * time.Second)
		ctx := f.Context()
		if c.deadline > 0 {
			ctx = f.contextWithTimeout(c.deadline)
		}
		var err error
		assert.Equal(f, c.expected, measureDuration(func() { _, err = f.runQuery(ctx) }))
		require.ErrorIs(f, err, pool.ErrLimitReached)
		assert.NotErrorIs(f, err, driver.ErrBadConn)
		assert.Equal(f, c.expected == c.deadline, errors.Is(err, context.DeadlineExceeded))
		for _, substring := range []string{
			"max size 1, 1 active", fmt.Sprint("waiting ", c.expected),
			fmt.Sprint("held for ", 7*time.Second+c.expected), c.remedy,
		} {
			assert.ErrorContains(f, err, substring)
		}
		assert.EqualValues(f, 1, f.getStats().Timeouts)
		assert.EqualValues(f, min(1, c.expected), f.getStats().Waits, "the wait for the first dial does not count")
		assert.Equal(f, c.expected, f.getStats().WaitDuration)
	})
}

func TestMaxWaitZeroStillWaitsForDialsAndChecks(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(time.Second))
		f.server.SetFault(fake.Ping, delayBy(100*ms))
		f.openPool(pool.WithMaxSize(2), pool.WithMaxWait(0))
		for range 2 {
			waitForFirst, waitForSecond := f.startQuery(f.Context()), f.startQuery(f.Context())
			_, err := f.runQuery(f.Context())
			assert.ErrorIs(f, err, pool.ErrLimitReached)
			assert.NoError(f, errors.Join(waitForFirst(), waitForSecond()))
			f.advanceTime(time.Minute)
		}
	})
}

func TestMaxWaitAppliesOnceTheDialHasFailed(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxWait(0))
		defer f.borrowConn().Close()
		f.server.FailCalls(fake.Connect, errTooManySessions)
		var err error
		assert.Zero(f, measureDuration(func() { _, err = f.runQuery(f.Context()) }))
		assert.ErrorIs(f, err, pool.ErrLimitReached)
		assert.ErrorIs(f, err, errTooManySessions)
		assert.NotContains(f, err.Error(), "increase WithMaxSize")

		f.server.SetFault(fake.Connect, nil)
		f.advanceTime(time.Second)
		f.mustQuery()
	})
}

func TestMaxWaitersExcludesCallersWaitingForADial(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetFault(fake.Connect, delayBy(time.Second))
		f.openPool(pool.WithMaxSize(2), pool.WithMaxWaiters(1))
		admitted := []func() error{f.startQuery(f.Context()), f.startQuery(f.Context()), f.startQuery(f.Context())}
		_, err := f.runQuery(f.Context())
		assert.ErrorIs(f, err, pool.ErrLimitReached)
		for _, waitForQuery := range admitted {
			assert.NoError(f, waitForQuery())
		}
	})
}

// runWaiters starts one caller for each deadline, 0 for none, a millisecond apart. After
// holdTime it returns the only connection. The result is the callers' indexes in the order served.
func runWaiters(f *fixture, holdTime time.Duration, deadlines ...time.Duration) (served []int) {
	f.openPool(pool.WithMaxSize(1))
	held := f.borrowConn()
	var wg sync.WaitGroup
	for i, deadline := range deadlines {
		ctx := f.Context()
		if deadline > 0 {
			ctx = f.contextWithTimeout(deadline)
		}
		wg.Go(func() {
			if conn, err := f.pool.Connect(ctx); err == nil {
				served = append(served, i)
				_ = conn.Close()
			}
		})
		f.advanceTime(ms)
	}
	f.advanceTime(holdTime)
	require.NoError(f, held.Close())
	wg.Wait()
	return served
}

func TestWaitersAreServedInFIFOOrderUnlessDeadlinesAreAtRisk(t *testing.T) {
	type testCase struct {
		holdTime  time.Duration
		deadlines []time.Duration
		expected  []int
	}
	const s = time.Second
	runCases(t, map[string]testCase{
		"FIFO order": {
			10 * ms, []time.Duration{s, 0, 100 * ms, s, 0}, []int{0, 1, 2, 3, 4},
		},
		"one short deadline keeps FIFO order": {
			60 * ms, []time.Duration{5 * s, 100 * ms, 5 * s, 5 * s}, []int{0, 1, 2, 3},
		},
		"overload serves the newest": {
			60 * ms, []time.Duration{100 * ms, 100 * ms, 100 * ms}, []int{2, 1, 0},
		},
		"overload serves a caller with no deadline first": {
			60 * ms, []time.Duration{0, 100 * ms, 100 * ms, 100 * ms}, []int{0, 3, 2, 1},
		},
		"overload serves a caller that waited one second first": {
			1100 * ms, []time.Duration{10 * s, 2 * s, 2 * s}, []int{0, 1, 2},
		},
		"overload defers a caller that cannot complete": {
			1900 * ms, []time.Duration{2 * s, 2 * s, 2 * s}, []int{2, 1, 0},
		},
	}, func(f *fixture, c testCase) {
		assert.Equal(f, c.expected, runWaiters(f, c.holdTime, c.deadlines...))
	})
}

func TestWaiterTakesWhicheverConnectionIsReadyFirst(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool()
		held := f.borrowConn()
		f.server.SetFault(fake.Connect, delayBy(time.Second))
		time.AfterFunc(10*ms, func() { _ = held.Close() })
		assert.Equal(f, 10*ms, measureDuration(func() { assert.Equal(f, 1, f.mustQuery()) }))
	})
}

func TestConnGrantedDuringCancellationIsNotLeaked(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxSize(1))
		for range 50 {
			held := f.borrowConn()
			ctx, cancel := context.WithCancel(f.Context())
			waiting := f.startQuery(ctx)
			cancel()
			require.NoError(f, held.Close())
			require.ErrorIs(f, waiting(), context.Canceled)
			require.Equal(f, 1, f.getStats().Idle)
		}
		assert.Zero(f, f.server.CountCalls(fake.Query))
	})
}

// The load is twice the pool's capacity for five seconds. As on most drivers,
// cancelling a query closes its connection.
func TestOverloadKeepsThroughputAndStarvesNoDeadlineClass(t *testing.T) {
	type testCase struct {
		size      int
		deadlines []time.Duration
	}
	runCases(t, map[string]testCase{
		"30ms": {10, []time.Duration{30 * ms}}, "50ms": {10, []time.Duration{50 * ms}},
		"200ms":                   {10, []time.Duration{200 * ms}},
		"2s":                      {10, []time.Duration{2 * time.Second}},
		"mixed":                   {10, []time.Duration{30 * ms, 50 * ms, 200 * ms}},
		"some without a deadline": {10, []time.Duration{30 * ms, 50 * ms, 200 * ms, 200 * ms, 0}},
		"a small pool":            {2, []time.Duration{50 * ms}},
	}, func(f *fixture, c testCase) {
		const queryTime, duration = 20 * ms, 5 * time.Second
		f.openWarmPool(c.size, pool.WithMaxSize(c.size))
		f.server.SetFault(fake.Connect, delayBy(20*ms))
		f.server.SetFault(fake.Query, func(call fake.Call) error {
			if err := delayBy(queryTime)(call); err != nil {
				return errors.Join(err, driver.ErrBadConn)
			}
			return nil
		})
		var (
			mu                        sync.Mutex
			wg                        sync.WaitGroup
			sentCounts, successCounts = map[time.Duration]int{}, map[time.Duration]int{}
			successTotal              int
			rng                       = rand.New(rand.NewPCG(1, 2))
		)
		for end := time.Now().Add(duration); time.Now().Before(end); {
			deadline, ctx := c.deadlines[rng.IntN(len(c.deadlines))], f.Context()
			if sentCounts[deadline]++; deadline > 0 {
				ctx = f.contextWithTimeout(deadline)
			}
			wg.Go(func() {
				if _, err := f.runQuery(ctx); err == nil {
					mu.Lock()
					defer mu.Unlock()
					successCounts[deadline]++
					if time.Now().Before(end) {
						successTotal++
					}
				}
			})
			time.Sleep(time.Duration(rng.ExpFloat64() * float64(queryTime) / float64(2*c.size)))
		}
		wg.Wait()

		utilization := float64(successTotal) / float64(c.size*int(duration/queryTime))
		f.Logf("%.1f%% of capacity; served %v of %v", 100*utilization, successCounts, sentCounts)
		assert.GreaterOrEqual(f, utilization, 0.85)
		for deadline := range sentCounts {
			assert.GreaterOrEqual(f, 4*successCounts[deadline], sentCounts[deadline], "deadline %v", deadline)
		}
		assert.Equal(f, sentCounts[0], successCounts[0], "callers without a deadline")
	})
}
