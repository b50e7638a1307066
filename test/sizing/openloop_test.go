// The race detector would make these long runs ten times slower. limit_test.go runs the same code under it.
//go:build !race

package sizing

import (
	"cmp"
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"
)

var seedCount = flag.Int("seeds", 2, "runs of each open-loop load, whose mean counts")

// openLoopCase is a load of Poisson arrivals with deadlines, on a server whose dials take 50 ms.
type openLoopCase struct {
	name            string
	request         request
	rate            int           // arrivals per second on each process
	processCount    int           // 0 means 1
	timeout         time.Duration // of each request; 0 means 1 s
	start, duration time.Duration // the requests that arrive in this period are measured
	maxExtraPercent float64       // of failed requests, above the baseline's

	configure  func(*server)        // may be nil
	startOther func(*load, *client) // starts requests that are not measured; may be nil
}

// outcome describes the measured requests of a run, or the mean of several runs.
type outcome struct {
	failedPercent float64
	p99           time.Duration
	limits        []int // of one pool, every 250 ms
}

// recorder collects the results of the requests that it wraps.
type recorder struct {
	mu           sync.Mutex
	latencies    []time.Duration
	failureCount int
}

func (r *recorder) wrapRequest(start time.Duration, inner request) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		arrivedAt := c.server.getElapsed()
		err := inner(ctx, c, rng)
		if arrivedAt < start {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.latencies = append(r.latencies, c.server.getElapsed()-arrivedAt)
		if err != nil {
			r.failureCount++
		}
		return err
	}
}

// opener opens the default pool or the baseline.
type opener func(*server, *testing.T) *client

func openDefaultPool(s *server, t *testing.T) *client { return s.openClient(t) }

func (tc openLoopCase) runOnce(t *testing.T, open opener, seed uint64) (result outcome) {
	runWithServer(t, func(t *testing.T, s *server) {
		s.dialDuration = 50 * ms
		if tc.configure != nil {
			tc.configure(s)
		}
		var r recorder
		var c *client
		l := load{seed: seed}
		end := tc.start + tc.duration
		measured := r.wrapRequest(tc.start, withTimeout(cmp.Or(tc.timeout, time.Second), tc.request))
		for range max(1, tc.processCount) {
			c = open(s, t)
			l.startArrivals(c, tc.rate, end, measured)
			if tc.startOther != nil {
				tc.startOther(&l, c)
			}
		}
		for c.pool != nil && s.getElapsed() < end {
			time.Sleep(250 * ms)
			result.limits = append(result.limits, c.getSizeLimit())
		}
		l.Wait()
		slices.Sort(r.latencies)
		result.p99 = r.latencies[len(r.latencies)*99/100]
		result.failedPercent = 100 * float64(r.failureCount) / float64(len(r.latencies))
	})
	return result
}

// measureMean returns the mean over the seeds, with the limits of the run that failed most.
func (tc openLoopCase) measureMean(t *testing.T, open opener) (mean outcome) {
	runCount := *seedCount
	if testing.Short() {
		runCount = 1
	}
	highestPercent := -1.0
	for i := range runCount {
		run := tc.runOnce(t, open, *firstSeed+uint64(i))
		mean.failedPercent += run.failedPercent / float64(runCount)
		mean.p99 += run.p99 / time.Duration(runCount)
		if run.failedPercent > highestPercent {
			highestPercent = run.failedPercent
			mean.limits = run.limits
		}
	}
	return mean
}

func (tc openLoopCase) compareWithBaseline(t *testing.T) (actual, baseline outcome) {
	actual = tc.measureMean(t, openDefaultPool)
	baseline = tc.measureMean(t, (*server).openBaseline)
	t.Logf("%s: %.2f%% fail, p99 %v; baseline %.2f%%, p99 %v; limits %v", tc.name, actual.failedPercent,
		actual.p99.Round(ms), baseline.failedPercent, baseline.p99.Round(ms), actual.limits)
	return actual, baseline
}
