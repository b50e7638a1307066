package sizing

import (
	"context"
	"math/rand/v2"
	"time"
)

var contended = newQuery(ms, 10*ms)

// request is one unit of an application's work.
type request func(context.Context, *client, *rand.Rand) error

func drawExponential(rng *rand.Rand, mean time.Duration) time.Duration {
	return time.Duration(rng.ExpFloat64() * float64(mean))
}

// newQuery returns a request of one statement, with exponentially distributed CPU time.
func newQuery(delay, meanCPUTime time.Duration) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		return c.execute(ctx, cost{delay: delay, cpuTime: drawExponential(rng, meanCPUTime)})
	}
}

func withTimeout(timeout time.Duration, inner request) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return inner(ctx, c, rng)
	}
}
