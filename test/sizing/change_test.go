//go:build !race

package sizing

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// changeAt is when a load changes, which is after the pool has adapted to it.
const changeAt = 3 * time.Second

// assertFewExtraFailures runs each case, and allows it tc.maxExtraPercent failures more than the baseline.
func assertFewExtraFailures(t *testing.T, cases []openLoopCase) {
	for _, tc := range selectCases(cases) {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			actual, baseline := tc.compareWithBaseline(t)
			assert.LessOrEqual(t, actual.failedPercent, baseline.failedPercent+tc.maxExtraPercent)
		})
	}
}

// computeRate returns the arrivals per second that occupy percent of the default max size.
func computeRate(percent int, meanUseTime time.Duration) int {
	return int(defaultMaxSize*time.Second/meanUseTime) * percent / 100
}

func TestColdStartFailsAlmostNoRequest(t *testing.T) {
	cases := []openLoopCase{
		{name: "uniform", request: newUniformQuery(5*ms, 40*ms), rate: computeRate(70, 45*ms/2)},
		{
			name: "log-normal", request: newLogNormalQuery(20*ms, 650*ms), rate: 500,
			timeout: 2 * time.Second, duration: 10 * time.Second,
		},
		{name: "90% utilization", request: newVariableQuery(20 * ms), rate: computeRate(90, 20*ms)},
		{name: "bimodal", request: mixRequests(newFixedQuery(2*ms), newFixedQuery(300*ms), 10), rate: 1100},
		{name: "transactions", request: newTxWithThinkTime(2*ms, ms, 30*ms), rate: 1000},
		{name: "slow", request: newUniformQuery(600*ms, time.Second), rate: 44, timeout: 3 * time.Second},
		// The limit needs 800 ms to rise, and the slowest queries have little time to spare.
		{name: "100ms", request: newVariableQuery(100 * ms), rate: computeRate(70, 100*ms), maxExtraPercent: 2},
		// Each step of the limit waits for its dials.
		{
			name: "150 ms logins", request: newVariableQuery(40 * ms), rate: computeRate(70, 40*ms),
			configure: func(s *server) { s.dialDuration = 150 * ms },
		},
	}
	for _, mean := range []time.Duration{5 * ms, 10 * ms, 20 * ms, 40 * ms} {
		cases = append(cases,
			openLoopCase{name: mean.String(), request: newVariableQuery(mean), rate: computeRate(70, mean)})
	}
	for i := range cases {
		cases[i].duration = max(cases[i].duration, 5*time.Second)
		cases[i].maxExtraPercent = max(cases[i].maxExtraPercent, 0.1)
	}
	assertFewExtraFailures(t, cases)
}

func TestSlowerServerFailsAlmostNoRequest(t *testing.T) {
	var cases []openLoopCase
	for _, tc := range []struct {
		name            string
		before, after   request
		rate            int
		maxExtraPercent float64
	}{
		{"2 to 50 ms", newFixedQuery(2 * ms), newFixedQuery(50 * ms), 700, 0.1},
		{"2 to 50 ms, variable", newVariableQuery(2 * ms), newVariableQuery(50 * ms), 700, 0.1},
		{"12 to 50 ms", newVariableQuery(12 * ms), newVariableQuery(50 * ms), 700, 1.5},
		{"25 to 50 ms", newVariableQuery(25 * ms), newVariableQuery(50 * ms), 700, 1.5},
		{"5 to 150 ms", newVariableQuery(5 * ms), newUniformQuery(120*ms, 180*ms), 250, 1.5},
		{"5 to 300 ms", newVariableQuery(5 * ms), newUniformQuery(200*ms, 400*ms), 120, 4},
	} {
		cases = append(cases, openLoopCase{
			name: tc.name, request: switchRequest(tc.before, tc.after), rate: tc.rate,
			start: changeAt, duration: 10 * time.Second, maxExtraPercent: tc.maxExtraPercent,
		})
	}
	assertFewExtraFailures(t, cases)
}

func TestLockedTableFailsAlmostNoOtherRequest(t *testing.T) {
	const readerCount, lockDuration = 40, time.Minute
	blockReaders := func(interval time.Duration) func(*load, *client) {
		return func(l *load, c *client) {
			for i := range time.Duration(readerCount) {
				l.startBurst(c, 1, func(ctx context.Context, c *client, _ *rand.Rand) error {
					time.Sleep(changeAt + i*interval)
					return c.execute(ctx, cost{delay: lockDuration - i*interval})
				})
			}
		}
	}
	timeOutReaders := func(l *load, c *client) {
		l.startArrivals(c, 30, lockDuration, withTimeout(time.Second, newFixedQuery(lockDuration)))
	}
	cases := []openLoopCase{
		{name: "a reader every 500 ms", rate: 100, startOther: blockReaders(500 * ms)},
		{name: "a reader every 50 ms", rate: 100, startOther: blockReaders(50 * ms)},
		{name: "few other requests", rate: 5, startOther: blockReaders(500 * ms)},
		{name: "readers with deadlines", rate: 100, startOther: timeOutReaders},
		// This looks like a stalled server until the first waiter times out.
		{name: "all readers at once", rate: 100, startOther: blockReaders(0), maxExtraPercent: 1.5},
	}
	for i := range cases {
		cases[i].request = newQuery(ms, 2*ms)
		cases[i].start, cases[i].duration = changeAt, lockDuration
	}
	assertFewExtraFailures(t, cases)
}

func TestSteadyHighUtilizationAddsLittleLatency(t *testing.T) {
	skipIfShort(t)
	for _, mean := range []time.Duration{10 * ms, 40 * ms} {
		tc := openLoopCase{
			name: mean.String(), request: newVariableQuery(mean), rate: computeRate(90, mean),
			start: 8 * time.Second, duration: 800 * mean,
		}
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			actual, baseline := tc.compareWithBaseline(t)
			assert.Zero(t, actual.failedPercent)
			assert.LessOrEqual(t, actual.p99, baseline.p99*55/45)
		})
	}
}

// Eight processes use 60% of a 16-core server. About 11% of the requests cannot outlast its stall.
func TestServerStallFailsFewLaterRequests(t *testing.T) {
	for _, tc := range selectCases([]struct {
		overhead       float64
		delay, cpuTime time.Duration
	}{{0.005, ms, 30 * ms}, {0.005, ms, 10 * ms}, {0.005, 20 * ms, 5 * ms}, {0, ms, 10 * ms}}) {
		stall := openLoopCase{
			name:    fmt.Sprintf("overhead %v, delay %v, CPU time %v", tc.overhead, tc.delay, tc.cpuTime),
			request: newQuery(tc.delay, tc.cpuTime), rate: int(1200 * ms / tc.cpuTime), processCount: 8,
			start: changeAt, duration: 12 * time.Second,
			configure: func(s *server) {
				s.cpu.coreCount, s.cpu.overhead = 16, tc.overhead
				s.stallStart, s.stallEnd = changeAt, changeAt+2*time.Second
			},
		}
		t.Run(stall.name, func(t *testing.T) {
			t.Parallel()
			actual, _ := stall.compareWithBaseline(t)
			assert.LessOrEqual(t, actual.failedPercent, 17.0)
		})
	}
}

func TestStallOfDistantServerFailsFewLaterRequests(t *testing.T) {
	skipIfShort(t)
	assertFewExtraFailures(t, []openLoopCase{{
		name: "30ms", request: newVariableQuery(30 * ms), rate: 1000, start: changeAt, duration: 12 * time.Second,
		configure:       func(s *server) { s.stallStart, s.stallEnd = changeAt, changeAt+2*time.Second },
		maxExtraPercent: 3,
	}})
}

func TestOverloadedServerFailsFewerRequestsThanBaseline(t *testing.T) {
	for _, tc := range selectCases([]openLoopCase{
		{name: "one process", request: contended, rate: 1200},
		{name: "four processes", request: contended, rate: 250, processCount: 4},
		{name: "four processes near the capacity", request: contended, rate: 150, processCount: 4},
		{name: "at the max size", request: switchRequest(newVariableQuery(30*ms), contended), rate: 1000},
	}) {
		tc.duration = 15 * time.Second
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			actual, baseline := tc.compareWithBaseline(t)
			assert.Less(t, actual.failedPercent, 0.85*baseline.failedPercent)
		})
	}
}
