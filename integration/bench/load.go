package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/testutil/fakedriver"
)

const (
	ms         = time.Millisecond
	sleepQuery = "select pg_sleep($1)"
)

// listLoadScenarios returns the scenarios whose result depends on the queueing and dialing policies.
func listLoadScenarios() []scenario {
	return []scenario{
		newScenario("Spike of 50 queries of 2 ms", p99Millis, 7, buildSpikeCandidates(2*ms)).
			withChartLabel("Spike of short queries (p99)"),
		newScenario("Spike of 50 queries of 500 ms", p99Millis, 3, buildSpikeCandidates(500*ms)).
			withChartLabel("Spike of long queries (p99)"),
		newScenario("Saturation: 200 callers on 10 connections", p99Millis, 3, buildSaturationCandidates()).
			withChartLabel("200 callers on 10 connections (p99)"),
		newScenario("Replacement: 1 s max lifetime at 1,000 queries a second", p99Millis, 3,
			buildReplacementCandidates()).withChartLabel("Connections being replaced (p99)"),
		newScenario("Overload: twice the capacity, 200 ms deadlines", percentOfCapacity, 3,
			buildOverloadCandidates(allImplementations, false, 200*ms)).withChartLabel("Overload (successful calls)"),
		newScenario("Overload on a fake driver, 30 ms deadlines", percentOfCapacity, 1,
			buildOverloadCandidates(poolAndBaseline, true, 30*ms)),
		newScenario("Overload on a fake driver, 50 ms deadlines", percentOfCapacity, 1,
			buildOverloadCandidates(poolAndBaseline, true, 50*ms)),
		newScenario("Overload on a fake driver, 30, 50 and 200 ms deadlines mixed", percentOfCapacity, 1,
			buildOverloadCandidates(poolAndBaseline, true, 30*ms, 50*ms, 200*ms)),
		newScenario("1 ms link: requests with 100 ms deadlines and 20 background workers", percentOfRequests, 3,
			buildBackgroundJobCandidates()).withChartLabel("Requests with background jobs (successes)"),
	}
}

func newSleepCall(db *database, d time.Duration) call {
	return func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, sleepQuery, d.Seconds())
		return err
	}
}

// buildWarmCandidates opens each implementation again for every round, with idleCount idle connections.
func buildWarmCandidates(
	implementations []string, newConfig func() config, idleCount int, measure func(*database) sample,
) []candidate {
	return buildRoundCandidates(implementations, func(f *fixture, implementation string) sample {
		db := f.open(implementation, newConfig())
		warmConns(db, idleCount, sleepQuery, 0.0)
		return measure(db)
	})
}

func buildSpikeCandidates(queryTime time.Duration) []candidate {
	newConfig := func() config { return config{maxSize: 50, dialDelay: 150 * ms} }
	return buildWarmCandidates(allImplementations, newConfig, 5, func(db *database) sample {
		var recorder latencyRecorder
		query := newSleepCall(db, queryTime)
		runOpenLoop(50, 0, func(int) error { return recorder.record(context.Background(), query) })
		return sample{recorder.computePercentileMillis(99), fmt.Sprint(db.dials.Load(), " connections")}
	})
}

func buildSaturationCandidates() []candidate {
	newConfig := func() config { return config{maxSize: 10} }
	return buildWarmCandidates(allImplementations, newConfig, 10, func(db *database) sample {
		var recorder latencyRecorder
		query := newSleepCall(db, 2*ms)
		runClosedLoop(200, time.Second, func(ctx context.Context) error { return recorder.record(ctx, query) })
		return sample{value: recorder.computePercentileMillis(99)}
	})
}

func buildReplacementCandidates() []candidate {
	newConfig := func() config {
		return config{maxSize: 10, minSize: 10, maxLifetime: time.Second, dialDelay: 150 * ms}
	}
	return buildWarmCandidates(allImplementations, newConfig, 10, func(db *database) sample {
		var recorder latencyRecorder
		query := newPointQueryCall(db, "pgx")
		runOpenLoop(2000, ms, func(int) error { return recorder.record(context.Background(), query) })
		return sample{value: recorder.computePercentileMillis(99)}
	})
}

// buildOverloadCandidates sends calls at twice the measured capacity. The result is the calls
// that succeed during the overload, as a percentage of that capacity.
func buildOverloadCandidates(implementations []string, onFake bool, deadlines ...time.Duration) []candidate {
	const size, queryTime, dialTime, duration = 10, 20 * ms, 20 * ms, 2 * time.Second
	newConfig := func() config {
		if onFake {
			return config{maxSize: size, inner: newSlowFakeConnector(dialTime, queryTime)}
		}
		return config{maxSize: size, dialDelay: dialTime}
	}
	return buildWarmCandidates(implementations, newConfig, size, func(db *database) sample {
		query := newSleepCall(db, queryTime)
		capacity := runClosedLoop(size, time.Second, query)
		calls := int(2 * capacity * duration.Seconds())
		var (
			start          = time.Now()
			completedCount atomic.Int64
			successCount   = make([]atomic.Int64, len(deadlines))
		)
		runOpenLoop(calls, duration/time.Duration(calls), func(i int) error {
			class := i % len(deadlines)
			if callWithTimeout(deadlines[class], query) == nil {
				successCount[class].Add(1)
				if time.Since(start) < duration {
					completedCount.Add(1)
				}
			}
			return nil
		})
		result := sample{value: 100 * float64(completedCount.Load()) / (capacity * duration.Seconds())}
		if len(deadlines) > 1 {
			var shares []string
			for i := range successCount {
				shares = append(shares, fmt.Sprint(100*int(successCount[i].Load())*len(deadlines)/calls))
			}
			result.note = strings.Join(shares, "/") + "% of each class"
		}
		return result
	})
}

// newSlowFakeConnector returns a driver that closes a connection whose statement is cancelled,
// as pgx and MySQL's do.
func newSlowFakeConnector(dialTime, queryTime time.Duration) driver.Connector {
	server := fakedriver.New(fakedriver.Full)
	server.SetFault(fakedriver.Connect, func(c fakedriver.Call) error { return sleepWithContext(c.Ctx, dialTime) })
	server.SetFault(fakedriver.Exec, func(c fakedriver.Call) error {
		if sleepWithContext(c.Ctx, queryTime) != nil {
			return driver.ErrBadConn
		}
		return nil
	})
	return server
}
