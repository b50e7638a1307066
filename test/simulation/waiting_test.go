package simulation

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

func newHealthyConfig(f driverModel) config {
	return config{driver: f, size: 10, dialDuration: 20 * ms}
}

// runWorkloads runs workloads with all connections open, and returns the pool's outcomes.
func runWorkloads(t *testing.T, s config, until time.Duration, workloads ...workload) []outcomes {
	pooled, baseline := runOnPoolAndBaseline(t, s, func(fx *fixture) []outcomes {
		fx.openAllConns()
		return fx.runLoad(1, until, workloads...)
	})
	for i, w := range workloads {
		t.Logf("%v: pool %v, baseline %v", w, pooled[i], baseline[i])
	}
	return pooled
}

// mysql closes its connection on cancellation, and unknown cannot cancel.
var cancellingAndNonCancelling = []driverModel{mysql, unknown}

func TestWaitQueueBehindStandingQueueServesShortDeadlines(t *testing.T) {
	for name, c := range map[string]struct {
		jobs, requests workload
		until          time.Duration
	}{
		"of workers with no deadline": {
			workload{workerCount: 100, queryCount: 1, duration: 100 * ms},
			workload{ratePerSecond: 50, deadline: 500 * ms, queryCount: 1, duration: 5 * ms}, 30 * time.Second,
		},
		"of workers with long deadlines": {
			workload{workerCount: 300, deadline: time.Minute, queryCount: 1, duration: 100 * ms},
			workload{ratePerSecond: 50, deadline: 2 * time.Second, queryCount: 1, duration: 5 * ms}, 30 * time.Second,
		},
		"as a sequential probe": {
			workload{workerCount: 250, queryCount: 1, duration: 100 * ms},
			workload{workerCount: 1, deadline: 2 * time.Second, queryCount: 1, duration: ms}, 30 * time.Second,
		},
		"as a rare probe": {
			workload{workerCount: 250, queryCount: 1, duration: 100 * ms},
			workload{ratePerSecond: 0.3, deadline: 2 * time.Second, queryCount: 1, duration: ms}, time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			runForDrivers(t, cancellingAndNonCancelling, func(t *testing.T, f driverModel) {
				actual := runWorkloads(t, newHealthyConfig(f), c.until, c.jobs, c.requests)
				assert.Zero(t, actual[0].countFailures(), "jobs")
				assert.GreaterOrEqual(t, actual[1].getSuccessRatio(), 0.99, "requests")
			})
		})
	}
}

// At 1.2 times the capacity, no order can serve more than 83%. The periods in which the queue grows
// and drains are excluded, because they would inflate the ratio.
func TestWaitQueueUnderOverloadFinishesMultiQueryRequests(t *testing.T) {
	for _, deadline := range []time.Duration{5 * time.Second, 10 * time.Second} {
		t.Run(fmt.Sprint(deadline), func(t *testing.T) {
			from, to := 5*deadline, 5*deadline+30*time.Second
			pooled, baseline := runOnPoolAndBaseline(t, newHealthyConfig(mysql), func(fx *fixture) outcomes {
				return fx.runLoad(1, to, workload{
					ratePerSecond: 120, deadline: deadline, queryCount: 5, duration: 20 * ms,
				})[0].filterByEnd(from, to)
			})
			t.Logf("pool %v, baseline %v", pooled, baseline)
			assert.GreaterOrEqual(t, pooled.getSuccessRatio(), 0.78)
		})
	}
}

// Serving all the requests takes twice their deadline.
func TestWaitQueueAfterBurstFinishesSomeRequestsInTime(t *testing.T) {
	pooled, baseline := runOnPoolAndBaseline(t, newHealthyConfig(mysql), func(fx *fixture) outcomes {
		fx.openAllConns()
		var arrivals atomic.Int64
		return fx.runConcurrently(200, func() error {
			time.Sleep(time.Duration(arrivals.Add(1)) * time.Microsecond)
			return fx.sendRequest(context.Background(), 5*time.Second, 5, 100*ms)
		})
	})
	t.Logf("pool %v, baseline %v", pooled, baseline)
	assert.Greater(t, pooled.getSuccessRatio(), 0.35)
}

func TestWaitQueueUnderLongDeadlineOverloadServesCallersWithoutDeadline(t *testing.T) {
	runForDrivers(t, cancellingAndNonCancelling, func(t *testing.T, f driverModel) {
		actual := runWorkloads(t, newHealthyConfig(f), 3*time.Minute,
			workload{ratePerSecond: 40, deadline: time.Minute, queryCount: 1, duration: 500 * ms},
			workload{ratePerSecond: 0.3, queryCount: 1, duration: 500 * ms})
		assert.Zero(t, actual[1].countFailures())
	})
}

// runConcurrently starts n requests at once, and waits for them.
func (fx *fixture) runConcurrently(n int, request func() error) outcomes {
	var callers sync.WaitGroup
	results := make(outcomes, n)
	for i := range results {
		callers.Go(func() {
			startedAt, err := fx.getElapsed(), request()
			results[i] = outcome{startedAt: startedAt, endedAt: fx.getElapsed(), err: err}
		})
	}
	callers.Wait()
	return results
}

func TestWaitWithoutDeadlineContinuesWhileConnsAreReturned(t *testing.T) {
	pooled, baseline := runOnPoolAndBaseline(t, newHealthyConfig(pgx), func(fx *fixture) outcomes {
		return fx.runConcurrently(500, func() error {
			return fx.sendRequest(context.Background(), 0, 1, 2*time.Second)
		})
	})
	t.Logf("pool %v, baseline %v", pooled, baseline)
	assert.Equal(t, 500, pooled.countSuccesses())
}

// Plain database/sql would block indefinitely.
func TestWaitWithoutDeadlineTimesOutInDeadlock(t *testing.T) {
	actual := runOnPool(t, newHealthyConfig(pgx), func(fx *fixture) outcomes {
		fx.openAllConns()
		return fx.runConcurrently(fx.size, func() error {
			held, err := fx.db.Conn(context.Background())
			if err != nil {
				return err
			}
			defer held.Close()
			time.Sleep(time.Second)
			return fx.sendWrite(0)
		})
	})
	failures := actual.filter(func(o outcome) bool { return o.err != nil })
	assert.NotEmpty(t, failures)
	for _, o := range failures {
		assert.ErrorIs(t, o.err, pool.ErrLimitReached)
		assert.InDelta(t, 31, (o.endedAt - o.startedAt).Seconds(), 0.1)
	}
}
