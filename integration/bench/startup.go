package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// defaultMaxSize is the max size of a pool with no options.
const defaultMaxSize = 50

// listStartupScenarios returns the scenarios in which a process starts with no connections. The pool has no options.
func listStartupScenarios() []scenario {
	return []scenario{
		newScenario("Cold start into 70% of what 50 connections serve, 1 s deadlines", percentFailed, 3,
			buildColdStartCandidates()),
		newScenario("Deploy 10 s after a burst on three processes, limit of 40 sessions: 75 calls", failedCalls, 1,
			buildDeployCandidates()),
	}
}

// newStartupConfig gives the pool its defaults, and the alternatives the pool's default max size.
func newStartupConfig(implementation string) config {
	if implementation == poolName {
		return config{}
	}
	return config{maxSize: defaultMaxSize}
}

func buildColdStartCandidates() []candidate {
	const (
		queryTime, dialTime = 40 * ms, 50 * ms
		meanInterval        = queryTime / (defaultMaxSize * 70 / 100)
		callCount           = int(2 * time.Second / meanInterval)
	)
	return buildRoundCandidates(allImplementations, func(f *fixture, implementation string) sample {
		cfg := newStartupConfig(implementation)
		cfg.dialDelay = dialTime
		query := newSleepCall(f.open(implementation, cfg), queryTime)
		var recorder latencyRecorder
		failureCount := countFailures(callCount, meanInterval, func(ctx context.Context) error {
			return recorder.record(ctx, query)
		})
		note := fmt.Sprintf(p99Millis.format, recorder.computePercentileMillis(99))
		return sample{100 * float64(failureCount) / float64(callCount), note}
	})
}

// countFailures runs an open loop of calls with 1 s deadlines.
func countFailures(callCount int, meanInterval time.Duration, work call) int64 {
	var failureCount atomic.Int64
	runOpenLoop(callCount, meanInterval, func(int) error {
		if callWithTimeout(time.Second, work) != nil {
			failureCount.Add(1)
		}
		return nil
	})
	return failureCount.Load()
}

func buildDeployCandidates() []candidate {
	build := func(name, implementation string, cfg config) candidate {
		return candidate{name, func(f *fixture) func() sample {
			// The first round starts here, so that the candidates' idle periods overlap.
			deploy := startDeployRound(f, implementation, cfg)
			return func() sample {
				if deploy == nil {
					deploy = startDeployRound(f, implementation, cfg)
				}
				result := deploy()
				deploy = nil
				return result
			}
		}}
	}
	sized := config{maxSize: defaultMaxSize}
	return []candidate{
		build(poolName, poolName, config{}),
		build(baselineName+" with its defaults", baselineName, config{}),
		build(formatFixedName(baselineName, defaultMaxSize), baselineName, sized),
		build(formatFixedName(pgxpoolName, defaultMaxSize), pgxpoolName, sized),
	}
}

// startDeployRound sends a burst to three processes that share a user with a session limit. The function that it
// returns waits for the rest of their idle period, and then starts a fourth.
func startDeployRound(parent *fixture, implementation string, cfg config) (deploy func() sample) {
	const (
		sessionLimit, idlePeriod = 40, 10 * time.Second
		// The burst lasts 2 s, and needs 20 connections in each process.
		burstCallCount, burstInterval, burstQueryTime = 400, 5 * ms, 100 * ms
	)
	f, server := parent.newScope(), parent.postgres()
	cfg.login = mustSucceed(server.CreateLogin())
	panicOnError(server.LimitSessions(cfg.login.User, sessionLimit))
	var processes sync.WaitGroup
	for range 3 {
		query := newSleepCall(f.open(implementation, cfg), burstQueryTime)
		processes.Go(func() { countFailures(burstCallCount, burstInterval, query) })
	}
	processes.Wait()
	deployAt := time.Now().Add(idlePeriod)

	return func() sample {
		defer f.closeScenario()
		time.Sleep(time.Until(deployAt))
		idleCount := len(mustSucceed(server.ListSessions(cfg.login.User)))
		failureCount := countFailures(75, 10*ms, newSleepCall(f.open(implementation, cfg), 5*ms))
		return sample{float64(failureCount), fmt.Sprint(idleCount, " idle sessions")}
	}
}
