package main

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// call is one request's work.
type call func(context.Context) error

func callWithTimeout(timeout time.Duration, work call) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return work(ctx)
}

// warmConns leaves n connections idle. Each runs query twice, which excludes the first-use
// costs of drivers and servers from the measurement.
func warmConns(db *database, n int, query string, args ...any) {
	ctx := context.Background()
	conns := make([]*sql.Conn, n)
	var g errgroup.Group
	for range 2 {
		for i := range conns {
			g.Go(func() (err error) {
				conns[i], err = db.Conn(ctx)
				if err == nil {
					_, err = conns[i].ExecContext(ctx, query, args...)
				}
				return err
			})
		}
		panicOnError(g.Wait())
		for _, conn := range conns {
			panicOnError(conn.Close())
		}
	}
}

// runClosedLoop runs callers sequential callers for duration, each with a cancellable context
// as in a web service, and returns the total calls per second.
func runClosedLoop(callers int, duration time.Duration, work call) float64 {
	var (
		stop  atomic.Bool
		calls atomic.Int64
		g     errgroup.Group
	)
	start := time.Now()
	time.AfterFunc(duration, func() { stop.Store(true) })
	for range callers {
		g.Go(func() error {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			n := int64(0)
			for ; !stop.Load(); n++ {
				if err := work(ctx); err != nil {
					return err
				}
			}
			calls.Add(n)
			return nil
		})
	}
	panicOnError(g.Wait())
	return float64(calls.Load()) / time.Since(start).Seconds()
}

// repeatCalls is runClosedLoop with a fixed number of calls per caller. It returns the mean
// duration of a call.
func repeatCalls(callers, calls int, work call) time.Duration {
	var (
		total atomic.Int64
		g     errgroup.Group
	)
	for range callers {
		g.Go(func() error {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			start := time.Now()
			for range calls {
				if err := work(ctx); err != nil {
					return err
				}
			}
			total.Add(int64(time.Since(start)))
			return nil
		})
	}
	panicOnError(g.Wait())
	return time.Duration(total.Load()) / time.Duration(callers*calls)
}

// runOpenLoop starts n calls at exponentially distributed intervals, whether or not earlier
// calls have returned. The seed is fixed, so every run has the same intervals.
func runOpenLoop(n int, meanInterval time.Duration, work func(i int) error) {
	var g errgroup.Group
	random, startAt := rand.New(rand.NewPCG(1, 2)), time.Now()
	for i := range n {
		startAt = startAt.Add(time.Duration(random.ExpFloat64() * float64(meanInterval)))
		time.Sleep(time.Until(startAt))
		g.Go(func() error { return work(i) })
	}
	panicOnError(g.Wait())
}

// latencyRecorder collects the durations of calls.
type latencyRecorder struct {
	mu        sync.Mutex
	durations []time.Duration
}

func (r *latencyRecorder) record(ctx context.Context, work call) error {
	start := time.Now()
	err := work(ctx)
	elapsed := time.Since(start)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.durations = append(r.durations, elapsed)
	return err
}

func (r *latencyRecorder) computePercentileMillis(percent int) float64 {
	slices.Sort(r.durations)
	return r.durations[len(r.durations)*percent/100].Seconds() * 1000
}
