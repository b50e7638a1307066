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
	all := []scenario{
		{"No-op driver, Exec", nanos, throughputRounds, "", buildOverheadCandidates(newUpdateCall)},
		{"No-op driver, query", nanos, throughputRounds, "", buildOverheadCandidates(newPointQueryCall)},
		{"No-op driver, prepared query", nanos, throughputRounds, "", buildOverheadCandidates(newPreparedQueryCall)},
		{"No-op driver, query under a wrapper that hides IsValid", nanos, throughputRounds, "", buildNoOpCandidates(poolAndBaseline, noOpConfig.withWrapper(), newPointQueryCall)},
		{"Direct Connect and Close", nanos, throughputRounds, "", []candidate{{poolName, prepareDirectBorrow(16, pool.LIFO)}, {"puddle", preparePuddleAcquire}}},
		{"Stats", nanos, throughputRounds, "", []candidate{{poolName, preparePoolStats}, {baselineName, prepareBaselineStats}}},
		{"Direct Connect and Close with WithSessionKey, 10,000 connections", nanos, throughputRounds, "", []candidate{{poolName, prepareKeyedBorrow(10_000)}, {"10 connections", prepareKeyedBorrow(10)}}},
	}
	for name, order := range []pool.ReuseOrder{pool.LIFO, pool.FIFO} {
		all = append(all, scenario{
			fmt.Sprintf("Direct Connect and Close, 10,000 connections, %s", []string{"LIFO", "FIFO"}[name]), nanos, throughputRounds, "",
			[]candidate{{poolName, prepareDirectBorrow(10_000, order)}, {"10 connections", prepareDirectBorrow(10, order)}, {"1 connection", prepareDirectBorrow(1, order)}},
		})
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
	f.scenarioCleanups = append(f.scenarioCleanups, func() { _ = c.Close() })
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
			f.scenarioCleanups = append(f.scenarioCleanups, func() { _ = held.Close() })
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
		measure := measureNanosPerCall(func(context.Context) error { return connectAndClose(tenants[rand.IntN(size)], c) })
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
