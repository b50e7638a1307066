//go:build !race

package sizing

import (
	"context"
	"math"
	"math/rand/v2"
	"time"
)

var distant = newQuery(100*ms, ms)

func newConstantQuery(statement cost) request {
	return func(ctx context.Context, c *client, _ *rand.Rand) error { return c.execute(ctx, statement) }
}

// newVariableQuery returns a request whose delay is exponentially distributed.
func newVariableQuery(meanDelay time.Duration) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		return c.execute(ctx, cost{delay: drawExponential(rng, meanDelay)})
	}
}

func newUniformQuery(minDelay, maxDelay time.Duration) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		return c.execute(ctx, cost{delay: minDelay + time.Duration(rng.Int64N(int64(maxDelay-minDelay)))})
	}
}

func newLogNormalQuery(median, p99 time.Duration) request {
	const z99 = 2.326 // the 99th percentile of the standard normal distribution
	sigma := math.Log(float64(p99)/float64(median)) / z99
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		return c.execute(ctx, cost{delay: time.Duration(float64(median) * math.Exp(sigma*rng.NormFloat64()))})
	}
}

func newTxWithThinkTime(delay, meanCPUTime, thinkTime time.Duration) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		statement := cost{delay: delay, cpuTime: drawExponential(rng, meanCPUTime)}
		return c.runInTx(ctx, statement, func() error { return sleepContext(ctx, thinkTime) })
	}
}

// mixRequests returns a request that is rare once in period times, and otherwise common.
func mixRequests(common, rare request, period int) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		if rng.IntN(period) == 0 {
			return rare(ctx, c, rng)
		}
		return common(ctx, c, rng)
	}
}

// switchRequest returns a request that is before until the time changeAt, and then after.
func switchRequest(before, after request) request {
	return func(ctx context.Context, c *client, rng *rand.Rand) error {
		if c.server.getElapsed() < changeAt {
			return before(ctx, c, rng)
		}
		return after(ctx, c, rng)
	}
}
