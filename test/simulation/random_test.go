package simulation

import (
	"math"
	"math/rand/v2"
	"time"
)

type random struct{ *rand.Rand }

func choose[T any](rng random, choices ...T) T { return choices[rng.IntN(len(choices))] }

// generateLogUniform returns a value between low and high, with each order of magnitude equally
// likely.
func (rng random) generateLogUniform(low, high float64) float64 {
	return low * math.Pow(high/low, rng.Float64())
}

func (rng random) generateDuration(low, high time.Duration) time.Duration {
	return time.Duration(rng.generateLogUniform(float64(low), float64(high))).Round(ms)
}

// newRandom returns an independent stream for each worker of each workload.
func newRandom(seed uint64, workload, worker int) random {
	return random{rand.New(rand.NewPCG(seed, uint64(workload)<<32|uint64(worker)))}
}

// generateExponential returns an exponentially distributed duration.
func (rng random) generateExponential(mean time.Duration) time.Duration {
	return time.Duration(rng.ExpFloat64() * float64(mean))
}
