package simulation

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pool/pool"
)

// workload describes one type of caller. Requests either arrive at random, at ratePerSecond, or come
// from workerCount goroutines that each send them in sequence.
type workload struct {
	ratePerSecond float64
	workerCount   int

	deadline      time.Duration // of a whole request; 0 for none
	queryCount    int           // per request
	duration      time.Duration // of a query
	isExponential bool          // duration is the mean of an exponential distribution

	isBackground bool
	onError      func(*fixture)
}

// meanRetryDelay is how long a worker sleeps after a failure, on average.
const meanRetryDelay = 500 * ms

func (w workload) getQueryTime() time.Duration { return time.Duration(w.queryCount) * w.duration }

func (w workload) String() string {
	arrivals := fmt.Sprintf("%.3g per second", w.ratePerSecond)
	if w.workerCount > 0 {
		arrivals = fmt.Sprint(w.workerCount, " workers")
	}
	qualifier := ""
	if w.isExponential {
		qualifier = "about "
	}
	return fmt.Sprintf("%s of %d x %s%v with a deadline of %v", arrivals, w.queryCount, qualifier, w.duration,
		w.deadline)
}

func (w workload) generateQueryDuration(rng random) time.Duration {
	if w.isExponential {
		return rng.generateExponential(w.duration)
	}
	// Jitter of 5% desynchronizes workers that started together.
	return time.Duration(float64(w.duration) * (0.95 + rng.Float64()/10))
}

// runLoad starts the requests of each workload until the time until, and waits for them to end.
// Arrivals depend only on seed, so the pool and the baseline receive the same ones.
func (fx *fixture) runLoad(seed uint64, until time.Duration, workloads ...workload) []outcomes {
	var (
		mu      sync.Mutex
		callers sync.WaitGroup
		results = make([]outcomes, len(workloads))
	)
	for i, w := range workloads {
		ctx := context.Background()
		if w.isBackground {
			ctx = pool.Background(ctx)
		}
		request := func(duration time.Duration) error {
			startedAt := fx.getElapsed()
			err := fx.sendRequest(ctx, w.deadline, w.queryCount, duration)
			if err != nil && w.onError != nil {
				w.onError(fx)
			}
			mu.Lock()
			defer mu.Unlock()
			results[i] = append(results[i], outcome{startedAt, fx.getElapsed(), err})
			return err
		}
		for worker := range w.workerCount {
			rng := newRandom(seed, i, worker)
			callers.Go(func() {
				time.Sleep(rng.generateExponential(w.duration))
				for fx.getElapsed() < until {
					if err := request(w.generateQueryDuration(rng)); err != nil {
						time.Sleep(rng.generateExponential(meanRetryDelay))
					}
					time.Sleep(rng.generateExponential(roundTrip / 10))
				}
			})
		}
		if w.ratePerSecond > 0 {
			rng, interval := newRandom(seed, i, 0), time.Duration(float64(time.Second)/w.ratePerSecond)
			callers.Go(func() {
				time.Sleep(rng.generateExponential(interval))
				for fx.getElapsed() < until {
					duration := w.generateQueryDuration(rng)
					callers.Go(func() { _ = request(duration) })
					time.Sleep(rng.generateExponential(interval))
				}
			})
		}
	}
	callers.Wait()
	return results
}
