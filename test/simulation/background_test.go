package simulation

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

// getBusyConnCount returns the average number of connections that w's successful requests used between
// from and to.
func (w workload) getBusyConnCount(actual outcomes, from, to time.Duration) float64 {
	return float64(actual.filterByEnd(from, to).countSuccesses()) * w.getQueryTime().Seconds() / (to - from).Seconds()
}

func TestBackgroundLimitLeavesConnsForRequests(t *testing.T) {
	jobs := workload{workerCount: 20, queryCount: 1, duration: 5 * time.Second, isBackground: true}
	requests := workload{ratePerSecond: 50, deadline: 100 * ms, queryCount: 1, duration: 5 * ms}
	runForDrivers(t, cancellingAndNonCancelling, func(t *testing.T, f driverModel) {
		s := newHealthyConfig(f)
		s.options = []pool.Option{pool.WithBackgroundLimit(7)}
		actual := runWorkloads(t, s, 110*time.Second, jobs, requests)
		busyCount := jobs.getBusyConnCount(actual[0], 10*time.Second, 110*time.Second)
		t.Logf("the jobs keep %.2f connections busy", busyCount)
		assert.InDelta(t, 7, busyCount, 0.2)
		assert.Zero(t, actual[0].countFailures(), "jobs")
		assert.Zero(t, actual[1].countFailures(), "requests")
	})
}

func TestBackgroundJobsUnderOverloadAreNotStarved(t *testing.T) {
	jobs := workload{workerCount: 20, queryCount: 1, duration: 200 * ms, isBackground: true}
	for name, requests := range map[string]workload{
		"of short deadlines": {ratePerSecond: 200, deadline: 500 * ms, queryCount: 1, duration: 100 * ms},
		"of long deadlines":  {ratePerSecond: 200, deadline: time.Minute, queryCount: 1, duration: 100 * ms},
		"of workers":         {workerCount: 50, queryCount: 1, duration: 100 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			const from, to = 5 * time.Second, 45 * time.Second
			actual := runWorkloads(t, newHealthyConfig(mysql), to, jobs, requests)
			jobConnCount := jobs.getBusyConnCount(actual[0], from, to)
			requestConnCount := requests.getBusyConnCount(actual[1], from, to)
			t.Logf("the jobs keep %.2f connections busy, and the requests %.2f", jobConnCount, requestConnCount)
			assert.Zero(t, actual[0].countFailures())
			assert.Greater(t, jobConnCount, 0.5)
			assert.Greater(t, requestConnCount, 7.0)
		})
	}
}
