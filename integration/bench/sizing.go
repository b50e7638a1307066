package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
)

const (
	sizingCallers = 200
	sizingMaxSize = 100
	// An adaptive pool starts with no connections, and is measured after adaptiveWarmUp.
	adaptiveWarmUp, adaptiveDuration = 4 * time.Second, 2 * time.Second
	fixedWarmUp, fixedDuration       = 300 * ms, time.Second
)

var fixedSizes = []int{10, 32, 100}

// sizingLoad is a load whose best pool size differs greatly from the other's.
type sizingLoad struct {
	name    string
	queries map[string]string // by config.driver
}

var (
	sleepLoad = sizingLoad{"10 ms sleeps", map[string]string{
		pgxConfig.driver:   "select pg_sleep(0.01)",
		mySQLConfig.driver: "do sleep(0.01)",
	}}
	// Each update changes the row, because MariaDB skips one that does not.
	hotRowLoad = sizingLoad{"updates of one row", map[string]string{
		pgxConfig.driver:   "update item set name = md5(name) where id = 1",
		mySQLConfig.driver: "update item set name = md5(name) where id = 1",
	}}
)

func (l sizingLoad) newCall(db *database, driver string) call {
	query := l.queries[driver]
	return func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, query)
		return err
	}
}

func (l sizingLoad) formatScenarioName(driver string) string {
	return fmt.Sprintf("Sizing: %s, %s, %d concurrent", l.name, driver, sizingCallers)
}

func formatFixedName(implementation string, size int) string {
	return fmt.Sprintf("%s of %d", implementation, size)
}

// listSizingScenarios compares an adaptive pool with the alternatives at each of fixedSizes.
func listSizingScenarios() []scenario {
	var all []scenario
	for _, cfg := range []config{pgxConfig, mySQLConfig} {
		for _, load := range []sizingLoad{sleepLoad, hotRowLoad} {
			candidates := []candidate{buildSizingCandidate(poolName, poolName, cfg.withAdaptiveSize(), load)}
			for _, implementation := range cfg.listImplementations()[1:] {
				for _, cfg.maxSize = range fixedSizes {
					name := formatFixedName(implementation, cfg.maxSize)
					candidates = append(candidates, buildSizingCandidate(name, implementation, cfg, load))
				}
			}
			all = append(all, newScenario(load.formatScenarioName(cfg.driver), perSecond, 3, candidates))
		}
	}
	return all
}

func (cfg config) withAdaptiveSize() config {
	cfg.maxSize = sizingMaxSize
	return cfg.withOptions(pool.WithAdaptiveSize())
}

func buildSizingCandidate(name, implementation string, cfg config, load sizingLoad) candidate {
	return candidate{name, func(f *fixture) func() sample {
		return func() sample {
			defer f.closeScenario()
			db := f.open(implementation, cfg)
			warmUp, duration := adaptiveWarmUp, adaptiveDuration
			if db.pool == nil {
				warmUp, duration = fixedWarmUp, fixedDuration
				warmConns(db, cfg.maxSize, "select 1")
			}
			var result sample
			runObservedLoad(load.newCall(db, cfg.driver), func(measureRate func(time.Duration) float64) {
				time.Sleep(warmUp)
				result.value = measureRate(duration)
				if db.pool != nil {
					result.note = fmt.Sprint("limit ", db.pool.Stats().SizeLimit)
				}
			})
			return result
		}
	}}
}

// runObservedLoad runs sizingCallers sequential callers until observe returns. measureRate
// sleeps for its argument, and returns the calls per second that ended in that time.
func runObservedLoad(work call, observe func(measureRate func(time.Duration) float64)) {
	var (
		isStopped atomic.Bool
		callCount atomic.Int64
		g         errgroup.Group
	)
	for range sizingCallers {
		g.Go(func() error {
			for ; !isStopped.Load(); callCount.Add(1) {
				if err := work(context.Background()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	observe(func(duration time.Duration) float64 {
		start, startCount := time.Now(), callCount.Load()
		time.Sleep(duration)
		return float64(callCount.Load()-startCount) / time.Since(start).Seconds()
	})
	isStopped.Store(true)
	panicOnError(g.Wait())
}
