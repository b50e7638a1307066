package simulation

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var measureCost = flag.Bool("cost", false, "measure the cost of long queues, which needs an idle machine")

// This benchmark is a test because only tests can use virtual time. The queue lasts for minutes, so
// the max wait timer visits every waiter.
func TestCostPerWaiterIsIndependentOfQueueLength(t *testing.T) {
	if !*measureCost {
		t.Skip("run with -cost")
	}
	for _, deadlines := range [][]time.Duration{{0}, {time.Hour}, {2 * time.Minute}, {0, time.Hour}} {
		t.Run(fmt.Sprint(deadlines), func(t *testing.T) {
			shortQueueCost := measureCostPerWaiter(t, 4_000, deadlines)
			longQueueCost := measureCostPerWaiter(t, 40_000, deadlines)
			t.Logf("a waiter costs %v among 4,000, and %v among 40,000", shortQueueCost, longQueueCost)
			assert.Less(t, longQueueCost, 3*shortQueueCost)
		})
	}
}

// measureCostPerWaiter returns the real time per caller when callers arrive for 200 s at four times
// the pool's capacity.
func measureCostPerWaiter(t *testing.T, callers int, deadlines []time.Duration) time.Duration {
	const arrivals = 200 * time.Second
	s, interval := newHealthyConfig(mysql), arrivals/time.Duration(callers)
	start := time.Now()
	runOnPool(t, s, func(fx *fixture) outcomes {
		indexes := make(chan int, callers)
		for i := range callers {
			indexes <- i
		}
		return fx.runConcurrently(callers, func() error {
			i := <-indexes
			fx.sleepUntil(time.Duration(i) * interval)
			return fx.sendRequest(context.Background(), deadlines[i%len(deadlines)], 1,
				4*time.Duration(s.size)*interval)
		})
	})
	return time.Since(start) / time.Duration(callers)
}
