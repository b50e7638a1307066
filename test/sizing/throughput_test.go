// The race detector would make these long runs ten times slower. limit_test.go runs the same code under it.
//go:build !race

package sizing

import (
	"cmp"
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

var firstSeed = flag.Uint64("seed", 1, "seed of the random query costs")

const phaseDuration = 30 * time.Second

// throughputCase is a load of 200 callers on each pool.
type throughputCase struct {
	name         string
	phases       []request     // they run in turn, each for phaseDuration
	replicaCount int           // pools that share the server; 0 means 1
	duration     time.Duration // 0 means 60 s
	runCount     int           // runs of the adaptive pool, whose median counts; 0 means 1
	minRatio     float64       // to the throughput of the best fixed size
}

type measurement struct {
	throughput float64 // successful requests per second
	limits     []int   // of one pool, at each second
}

// measureThroughput runs r for duration, and ignores the first warmUp of it.
func (tc throughputCase) measureThroughput(
	t *testing.T, r request, seed uint64, warmUp, duration time.Duration, options ...pool.Option,
) (m measurement) {
	runWithServer(t, func(t *testing.T, s *server) {
		l := load{seed: seed}
		var c *client
		for range max(1, tc.replicaCount) {
			c = s.openClient(t, options...)
			l.startCallers(c, 200, duration, r)
		}
		time.Sleep(warmUp)
		warmUpCount := l.successCount.Load()
		for s.getElapsed() < duration {
			time.Sleep(time.Second)
			m.limits = append(m.limits, c.getSizeLimit())
		}
		m.throughput = float64(l.successCount.Load()-warmUpCount) / (duration - warmUp).Seconds()
		l.Wait()
	})
	return m
}

// assertThroughput includes the adaptive pool's cold start. A fixed pool's throughput is
// constant within a phase, so each phase is measured more briefly, after a warm-up.
func (tc throughputCase) assertThroughput(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	duration := cmp.Or(tc.duration, time.Minute)
	var bestThroughput float64
	var bestSize int
	for _, size := range []int{10, 32, 100} {
		var mean float64
		for _, phase := range tc.phases {
			period := duration / time.Duration(len(tc.phases))
			m := tc.measureThroughput(t, phase, *firstSeed, period/15, period/3, pool.WithMaxSize(size))
			mean += m.throughput / float64(len(tc.phases))
		}
		if mean > bestThroughput {
			bestThroughput, bestSize = mean, size
		}
	}
	runCurrentPhase := func(ctx context.Context, c *client, rng *rand.Rand) error {
		return tc.phases[int(c.server.getElapsed()/phaseDuration)%len(tc.phases)](ctx, c, rng)
	}
	runs := make([]measurement, max(1, tc.runCount))
	for i := range runs {
		runs[i] = tc.measureThroughput(t, runCurrentPhase, *firstSeed+uint64(i), 0, duration, adaptiveTo100...)
	}
	slices.SortFunc(runs, func(a, b measurement) int { return cmp.Compare(a.throughput, b.throughput) })
	median := runs[len(runs)/2]
	t.Logf("%s: ratio %.2f (lowest run %.2f) to %.0f/s at a fixed %d; limits %v", tc.name,
		median.throughput/bestThroughput, runs[0].throughput/bestThroughput, bestThroughput, bestSize, median.limits)
	assert.GreaterOrEqual(t, median.throughput/bestThroughput, tc.minRatio)
}

func TestAdaptiveThroughputIsNearBestFixedSize(t *testing.T) {
	for _, tc := range []throughputCase{
		{name: "distant", phases: []request{distant}, minRatio: 0.9},
		{name: "contended", phases: []request{contended}, minRatio: 0.9},
		{name: "intermediate", phases: []request{newQuery(30*ms, 10*ms)}, runCount: 3, minRatio: 0.9},
		{name: "alternating", phases: []request{distant, contended}, duration: 2 * time.Minute, minRatio: 0.9},
		{
			name: "slow outliers", runCount: 3, minRatio: 0.9,
			phases: []request{mixRequests(newQuery(30*ms, 2*ms), newQuery(2*time.Second, 2*ms), 50)},
		},
		{name: "think time", phases: []request{newTxWithThinkTime(ms, 2*ms, 100*ms)}, minRatio: 0.9},
		{name: "distant replicas", phases: []request{newQuery(400*ms, ms)}, replicaCount: 4, minRatio: 0.9},
		{name: "contended replicas", phases: []request{contended}, replicaCount: 4, runCount: 7, minRatio: 0.8},
	} {
		t.Run(tc.name, tc.assertThroughput)
	}
}

// These loads complete fewer or more variable requests, so each probe takes longer or is less certain.
func TestAdaptiveThroughputUnderNoisyLoadsIsNearBestFixedSize(t *testing.T) {
	for _, tc := range []throughputCase{
		{name: "optimum of 20", phases: []request{newQuery(30*ms, 20*ms)}},
		{name: "optimum of 60", phases: []request{newQuery(260*ms, 40*ms)}},
		{name: "variable delay", phases: []request{newVariableQuery(200 * ms)}, runCount: 5},
		{
			name: "slow queries", duration: 5 * time.Minute, runCount: 5,
			phases: []request{newVariableQuery(2 * time.Second)},
		},
		{
			name: "slow contended queries", duration: 5 * time.Minute, runCount: 7,
			phases: []request{newQuery(ms, 500*ms)},
		},
		{
			name: "bimodal delay", runCount: 3,
			phases: []request{mixRequests(newQuery(2*ms, ms), newQuery(400*ms, ms), 2)},
		},
		{name: "contended with think time", phases: []request{newTxWithThinkTime(ms, 30*ms, 100*ms)}},
		{name: "contended with deadlines", phases: []request{withTimeout(time.Second, newQuery(ms, 30*ms))}},
		{
			name: "contended minority", runCount: 5,
			phases: []request{mixRequests(newQuery(2*ms, 0), newQuery(ms, 100*ms), 5)},
		},
		{name: "hot row", phases: []request{newConstantQuery(cost{delay: ms, lockTime: 20 * ms})}},
		{name: "two distances", phases: []request{newQuery(200*ms, ms), newQuery(800*ms, ms)}},
		{name: "intermediate replicas", phases: []request{newQuery(200*ms, 20*ms)}, replicaCount: 4, runCount: 3},
		{
			name: "constant cost replicas", replicaCount: 4, runCount: 3,
			phases: []request{newConstantQuery(cost{delay: ms, cpuTime: 20 * ms})},
		},
	} {
		tc.minRatio = 0.8
		t.Run(tc.name, tc.assertThroughput)
	}
}
