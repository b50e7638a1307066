package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pool/pool/integration/internal/servers"
	"github.com/pool/pool/poolcluster"
)

const (
	incrementQuery = "update counter set n = n + 1 returning n"
	counterQuery   = "select n, pg_is_in_recovery() from counter"

	// A read load is readCount reads in about two seconds.
	readCount, readInterval = 600, time.Second / 300
	clusterCallTimeout      = 500 * ms
)

var allRouters = []string{poolName, roundRobinName, dbresolverName, hasqlName}

// hostFault is a failure of a host, and its repair.
type hostFault struct{ start, end func(*servers.Host) }

var (
	stopFault   = hostFault{(*servers.Host).Stop, restartHost}
	crashFault  = hostFault{(*servers.Host).Crash, restartHost}
	freezeFault = hostFault{
		start: func(h *servers.Host) { panicOnError(h.Freeze()) },
		end:   func(h *servers.Host) { panicOnError(h.Thaw()) },
	}
)

func restartHost(h *servers.Host) { panicOnError(h.Start()) }

// listClusterScenarios returns the scenarios on a PostgreSQL primary with two streaming replicas.
func listClusterScenarios() []scenario {
	return []scenario{
		newScenario("One of two replicas stops: 600 reads", failedCalls, 1, buildReplicaFaultCandidates(stopFault)),
		newScenario("One of two replicas becomes unresponsive: 600 reads", failedCalls, 1,
			buildReplicaFaultCandidates(freezeFault)),
		newScenario("One of two replicas is 20 ms slower", p95Millis, 1, buildSlowReplicaCandidates()),
		newScenario("First write after a promotion, the old primary crashed", seconds, 1,
			buildPromotionCandidates(crashFault)),
		newScenario("First write after a promotion, the old primary unresponsive", seconds, 1,
			buildPromotionCandidates(freezeFault)),
		newScenario("600 reads up to 1.5 s after a write, with replay paused at random", staleReads, 1,
			buildReadAfterCandidates()),
		newScenario("Query on the primary through the cluster, 16 concurrent", perSecond, throughputRounds,
			buildRoutingCostCandidates()),
	}
}

// startReplicaSet returns once the counter table is on every host.
func startReplicaSet() *servers.ReplicaSet {
	set := mustSucceed(servers.StartPostgresReplicaSet(2))
	for i, dsn := range listDSNs(set) {
		db := mustSucceed(sql.Open("pgx", dsn))
		if i == 0 {
			mustSucceed(db.Exec("create table counter as select 0::bigint as n"))
		}
		retryUntilSuccess(func(ctx context.Context) error { return readCounter(ctx, newQueryFunc(db)) })
		panicOnError(db.Close())
	}
	return set
}

func listDSNs(set *servers.ReplicaSet) []string { return []string{set.DSN(0), set.DSN(1), set.DSN(2)} }

func readCounter(ctx context.Context, run queryFunc) error {
	return run(ctx, counterQuery, new(int64), new(bool))
}

func (r router) incrementCounter(ctx context.Context) error {
	return r.write(ctx, incrementQuery, new(int64))
}

// retryUntilSuccess repeats work, each time with clusterCallTimeout, and returns the time until it succeeded.
func retryUntilSuccess(work call) time.Duration {
	const timeout = 30 * time.Second
	for start := time.Now(); ; time.Sleep(10 * ms) {
		err := callWithTimeout(clusterCallTimeout, work)
		if err == nil {
			return time.Since(start)
		}
		if time.Since(start) > timeout {
			panic(fmt.Errorf("no call succeeded in %v: %w", timeout, err))
		}
	}
}

// openWarmRouter returns once the implementation has polled the hosts, and has a few connections to each.
func (f *fixture) openWarmRouter(implementation string, dsns []string) router {
	r := f.openRouter(implementation, dsns)
	retryUntilSuccess(r.incrementCounter)
	runOpenLoop(60, 10*ms, func(int) error { return readCounter(context.Background(), r.read) })
	return r
}

// buildReplicaFaultCandidates starts the fault after a tenth of the reads.
func buildReplicaFaultCandidates(fault hostFault) []candidate {
	return buildRoundCandidates(allRouters, func(f *fixture, implementation string) sample {
		set := f.replicaSet()
		r := f.openWarmRouter(implementation, listDSNs(set))
		var failureCount atomic.Int64
		runOpenLoop(readCount, readInterval, func(i int) error {
			read := func(ctx context.Context) error { return readCounter(ctx, r.read) }
			if callWithTimeout(clusterCallTimeout, read) != nil {
				failureCount.Add(1)
			}
			if i == readCount/10 {
				fault.start(set.Hosts[1])
			}
			return nil
		})
		fault.end(set.Hosts[1])
		return sample{value: float64(failureCount.Load())}
	})
}

func buildSlowReplicaCandidates() []candidate {
	return buildRoundCandidates(allRouters, func(f *fixture, implementation string) sample {
		set := f.replicaSet()
		link := mustSucceed(servers.StartLink(set.Hosts[1].Addr(), 20*ms))
		f.scenarioCleanups = append(f.scenarioCleanups, link.Close)
		r := f.openWarmRouter(implementation, []string{set.DSN(0), set.DSNVia(link.Addr()), set.DSN(2)})
		var recorder latencyRecorder
		read := func(ctx context.Context) error { return readCounter(ctx, r.read) }
		runOpenLoop(readCount/2, readInterval, func(int) error { return recorder.record(context.Background(), read) })
		return sample{value: recorder.computePercentileMillis(95)}
	})
}

// buildPromotionCandidates omits round-robin and dbresolver, which never write to another host.
func buildPromotionCandidates(fault hostFault) []candidate {
	return buildRoundCandidates([]string{poolName, hasqlName}, func(f *fixture, implementation string) sample {
		set := startReplicaSet()
		f.scenarioCleanups = append(f.scenarioCleanups, set.Close)
		r := f.openWarmRouter(implementation, listDSNs(set))
		fault.start(set.Hosts[0])
		panicOnError(set.Hosts[1].Promote())
		elapsed := retryUntilSuccess(r.incrementCounter)
		fault.end(set.Hosts[0])
		return sample{value: elapsed.Seconds()}
	})
}

// buildReadAfterCandidates counts the reads that miss their write. Only the pool reads poolcluster.ReadAfter.
// The others would have to send all such reads to the primary.
func buildReadAfterCandidates() []candidate {
	return buildRoundCandidates(allRouters, func(f *fixture, implementation string) sample {
		set := f.replicaSet()
		r := f.openWarmRouter(implementation, listDSNs(set))
		ctx, cancel := context.WithCancel(context.Background())
		var pauses sync.WaitGroup
		defer pauses.Wait()
		defer cancel()
		for i, replica := range set.Hosts[1:] {
			pauses.Go(func() { pauseReplayAtRandom(ctx, replica, uint64(i)) })
		}
		var staleCount, replicaReadCount atomic.Int64
		runOpenLoop(readCount, readInterval, func(i int) error {
			var written, read int64
			var isReplica bool
			if err := r.write(ctx, incrementQuery, &written); err != nil {
				return err
			}
			readCtx := poolcluster.ReadAfter(ctx, time.Now())
			time.Sleep(time.Duration(i%16) * 100 * ms)
			err := r.read(readCtx, counterQuery, &read, &isReplica)
			if read < written {
				staleCount.Add(1)
			}
			if isReplica {
				replicaReadCount.Add(1)
			}
			return err
		})
		note := fmt.Sprintf("%d%% on replicas", 100*replicaReadCount.Load()/readCount)
		return sample{float64(staleCount.Load()), note}
	})
}

// pauseReplayAtRandom alternates periods of up to 1 s with and without replay, until ctx ends.
func pauseReplayAtRandom(ctx context.Context, replica *servers.Host, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	sleep := func() error { return sleepWithContext(ctx, time.Duration(rng.Int64N(int64(time.Second)))) }
	for sleep() == nil {
		panicOnError(replica.PauseReplay())
		_ = sleep() // Replay must resume even if ctx has ended.
		panicOnError(replica.ResumeReplay())
	}
}

func buildRoutingCostCandidates() []candidate {
	const primaryName = "its primary's pool alone"
	return buildCandidates([]string{poolName, primaryName}, func(f *fixture, implementation string) func() sample {
		var run queryFunc
		if implementation == poolName {
			run = f.openCluster(listDSNs(f.replicaSet())).write
		} else {
			db := sql.OpenDB(newHostPool(f.replicaSet().DSN(0)))
			f.closeAfterScenario(db)
			run = newQueryFunc(db)
		}
		return measureThroughput(hostPoolSize, func(ctx context.Context) error { return readCounter(ctx, run) })
	})
}
