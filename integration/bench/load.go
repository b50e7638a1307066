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
		{"Spike of 50 queries of 2 ms", p99Millis, 9, "Spike of short queries (p99)", buildSpikeCandidates(2 * ms)},
		{"Spike of 50 queries of 500 ms", p99Millis, 3, "Spike of long queries (p99)", buildSpikeCandidates(500 * ms)},
		{"Saturation: 200 callers on 10 connections", p99Millis, 3, "200 callers on 10 connections (p99)", buildSaturationCandidates()},
		{"Replacement: 1 s max lifetime at 1,000 queries a second", p99Millis, 3, "Connections being replaced (p99)", buildReplacementCandidates()},
		{"Overload: twice the capacity, 200 ms deadlines", percentOfCapacity, 3, "Overload (successful calls)", buildOverloadCandidates(allImplementations, false, 200*ms)},
		{"Overload on a fake driver, 30 ms deadlines", percentOfCapacity, 3, "", buildOverloadCandidates(poolAndBaseline, true, 30*ms)},
		{"Overload on a fake driver, 50 ms deadlines", percentOfCapacity, 3, "", buildOverloadCandidates(poolAndBaseline, true, 50*ms)},
		{"Overload on a fake driver, 30, 50 and 200 ms deadlines mixed", percentOfCapacity, 3, "", buildOverloadCandidates(poolAndBaseline, true, 30*ms, 50*ms, 200*ms)},
	}
}

func newSleepCall(db *database, d time.Duration) call {
	return func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, sleepQuery, d.Seconds())
		return err
	}
}

// buildPerRoundCandidates opens each implementation again for every round, with idleCount idle connections.
func buildPerRoundCandidates(implementations []string, newConfig func() config, idleCount int, measure func(*database) sample) []candidate {
	return buildCandidates(implementations, func(f *fixture, implementation string) func() sample {
		return func() sample {
			defer f.closeScenario()
			db := f.open(implementation, newConfig())
			warmConns(db, idleCount, sleepQuery, 0.0)
			return measure(db)
		}
	})
}

func buildSpikeCandidates(queryTime time.Duration) []candidate {
	newConfig := func() config { return config{maxSize: 50, dialDelay: 150 * ms} }
	return buildPerRoundCandidates(allImplementations, newConfig, 5, func(db *database) sample {
		var recorder latencyRecorder
		runOpenLoop(50, 0, func(int) error { return recorder.record(context.Background(), newSleepCall(db, queryTime)) })
		return sample{recorder.computeP99Millis(), fmt.Sprint(db.dials.Load(), " connections")}
	})
}

func buildSaturationCandidates() []candidate {
	return buildPerRoundCandidates(allImplementations, func() config { return config{maxSize: 10} }, 10, func(db *database) sample {
		var recorder latencyRecorder
		runClosedLoop(200, 2*time.Second, func(ctx context.Context) error { return recorder.record(ctx, newSleepCall(db, 2*ms)) })
		return sample{value: recorder.computeP99Millis()}
	})
}

func buildReplacementCandidates() []candidate {
	newConfig := func() config { return config{maxSize: 10, minSize: 10, maxLifetime: time.Second, dialDelay: 150 * ms} }
	return buildPerRoundCandidates(allImplementations, newConfig, 10, func(db *database) sample {
		var recorder latencyRecorder
		query := newPointQueryCall(db, "pgx")
		runOpenLoop(3000, ms, func(int) error { return recorder.record(context.Background(), query) })
		return sample{value: recorder.computeP99Millis()}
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
	return buildPerRoundCandidates(implementations, newConfig, size, func(db *database) sample {
		query := newSleepCall(db, queryTime)
		capacity := runClosedLoop(size, 400*ms, query)
		calls := int(2 * capacity * duration.Seconds())
		var (
			start          = time.Now()
			completedCount atomic.Int64
			successCount   = make([]atomic.Int64, len(deadlines))
		)
		runOpenLoop(calls, duration/time.Duration(calls), func(i int) error {
			class := i % len(deadlines)
			ctx, cancel := context.WithTimeout(context.Background(), deadlines[class])
			defer cancel()
			if query(ctx) == nil {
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
