package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
)

// buildBackgroundJobCandidates measures requests while twice as many job workers as
// connections run. Only the pool reads pool.Background; its default limit for such callers is
// 7 of 10 connections.
func buildBackgroundJobCandidates() []candidate {
	const (
		size, workers, meanJobTime       = 10, 20, 400 * ms
		requests, meanInterval, deadline = 150, 10 * ms, 100 * ms
	)
	newConfig := func() config { return config{maxSize: size}.withLink() }
	return buildWarmCandidates(allImplementations, newConfig, size, func(db *database) sample {
		var (
			running            errgroup.Group
			jobs, successCount atomic.Int64
		)
		background, stop := context.WithCancel(pool.Background(context.Background()))
		for range workers {
			running.Go(func() error {
				for {
					err := newSleepCall(db, meanJobTime/2+rand.N(meanJobTime))(background)
					if background.Err() != nil {
						return nil
					}
					if err != nil {
						return err
					}
					jobs.Add(1)
				}
			})
		}
		time.Sleep(meanJobTime / 2) // All workers start together, and no job ends before this.

		query := newPointQueryCall(db, pgxConfig.driver)
		runOpenLoop(requests, meanInterval, func(int) error {
			if callWithTimeout(deadline, query) == nil {
				successCount.Add(1)
			}
			return nil
		})
		stop()
		panicOnError(running.Wait())
		return sample{100 * float64(successCount.Load()) / requests, fmt.Sprint(jobs.Load(), " jobs")}
	})
}
