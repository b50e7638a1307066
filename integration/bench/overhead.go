package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math/rand/v2"

	"github.com/jackc/puddle/v2"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/nopdriver"
)

// listOverheadScenarios returns the scenarios on the no-op driver, which measure only the pool's overhead.
func listOverheadScenarios() []scenario {
	var all []scenario
	add := func(name string, candidates ...candidate) {
		all = append(all, newScenario(name, nanos, throughputRounds, candidates))
	}
	add("No-op driver, Exec", buildOverheadCandidates(newUpdateCall)...)
	add("No-op driver, query", buildOverheadCandidates(newPointQueryCall)...)
	add("No-op driver, prepared query", buildOverheadCandidates(newPreparedQueryCall)...)
	add("No-op driver, query under a wrapper that hides IsValid",
		buildNoOpCandidates(poolAndBaseline, noOpConfig.withWrapper(), newPointQueryCall)...)
	add("Direct Connect and Close",
		candidate{poolName, prepareDirectBorrow(16, pool.LIFO)}, candidate{"puddle", preparePuddleAcquire})
	add("Stats", candidate{poolName, preparePoolStats}, candidate{baselineName, prepareBaselineStats})
	add("Direct Connect and Close with WithSessionKey, 10,000 connections",
		candidate{poolName, prepareKeyedBorrow(10_000)}, candidate{"10 connections", prepareKeyedBorrow(10)})
	for i, order := range []pool.ReuseOrder{pool.LIFO, pool.FIFO} {
		add("Direct Connect and Close, 10,000 connections, "+[]string{"LIFO", "FIFO"}[i],
			candidate{poolName, prepareDirectBorrow(10_000, order)},
			candidate{"10 connections", prepareDirectBorrow(10, order)},
			candidate{"1 connection", prepareDirectBorrow(1, order)})
	}
	return all
}

func measureNanosPerCall(work call) func() sample {
	return func() sample { return sample{value: 1e9 / runClosedLoop(1, sampleDuration/2, work)} }
}

func buildNoOpCandidates(implementations []string, cfg config, work workload) []candidate {
	return buildCandidates(implementations, func(f *fixture, implementation string) func() sample {
		return measureNanosPerCall(work(f.open(implementation, cfg), cfg.driver))
	})
}

// buildOverheadCandidates adds a sql.DB with no idle connections. Its cost is the lower bound
// for any pool beneath sql.DB.
func buildOverheadCandidates(work workload) []candidate {
	lowerBound := candidate{"database/sql with SetMaxIdleConns(0)", func(f *fixture) func() sample {
		db := f.open(baselineName, noOpConfig)
		db.SetMaxIdleConns(0)
		return measureNanosPerCall(work(db, noOpConfig.driver))
	}}
	return append(buildNoOpCandidates([]string{poolName, baselineName, controlName}, noOpConfig, work), lowerBound)
}

func (f *fixture) openFullPool(size int, opts ...pool.Option) *pool.Connector {
	c := pool.NewConnector(nopdriver.Connector{}, append(opts, pool.WithMaxSize(size), pool.WithInitialSize(size))...)
	f.closeAfterScenario(c)
	panicOnError(c.WaitReady(context.Background()))
	return c
}

// prepareDirectBorrow keeps half of the connections active, so that both the idle and the
// active slice are long.
func prepareDirectBorrow(size int, order pool.ReuseOrder) func(*fixture) func() sample {
	return func(f *fixture) func() sample {
		c := f.openFullPool(size, pool.WithReuseOrder(order))
		for range size / 2 {
			held := mustSucceed(c.Connect(context.Background()))
			f.closeAfterScenario(held)
		}
		return measureNanosPerCall(func(ctx context.Context) error { return connectAndClose(ctx, c) })
	}
}

func connectAndClose(ctx context.Context, c *pool.Connector) error {
	conn, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

// prepareKeyedBorrow gives each connection a distinct session key, and borrows with random keys.
func prepareKeyedBorrow(size int) func(*fixture) func() sample {
	return func(f *fixture) func() sample {
		c := f.openFullPool(size, pool.WithSessionKey(getTenant), pool.WithBorrowHook(runNoOpHook))
		tenants, held := make([]context.Context, size), make([]driver.Conn, size)
		for i := range size {
			tenants[i] = withTenant(context.Background(), i)
			held[i] = mustSucceed(c.Connect(tenants[i]))
		}
		for _, conn := range held {
			panicOnError(conn.Close())
		}
		measure := measureNanosPerCall(func(context.Context) error {
			return connectAndClose(tenants[rand.IntN(size)], c)
		})
		return func() sample {
			switches := c.Stats().SessionKeySwitches
			result := measure()
			result.note = fmt.Sprint(c.Stats().SessionKeySwitches-switches, " switches")
			return result
		}
	}
}

func preparePuddleAcquire(f *fixture) func() sample {
	p := mustSucceed(puddle.NewPool(&puddle.Config[int]{
		Constructor: func(context.Context) (int, error) { return 0, nil }, Destructor: func(int) {}, MaxSize: 16,
	}))
	f.scenarioCleanups = append(f.scenarioCleanups, p.Close)
	return measureNanosPerCall(func(ctx context.Context) error {
		resource, err := p.Acquire(ctx)
		if err == nil {
			resource.Release()
		}
		return err
	})
}

func preparePoolStats(f *fixture) func() sample {
	c := f.openFullPool(10_000)
	return measureNanosPerCall(func(context.Context) error { return c.Stats().DialError })
}

func prepareBaselineStats(f *fixture) func() sample {
	db, stats := f.open(baselineName, noOpConfig), new(sql.DBStats)
	return measureNanosPerCall(func(context.Context) error {
		*stats = db.Stats()
		return nil
	})
}
