package main

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/pool/pool"
	"github.com/pool/pool/poolotel"
	"github.com/pool/pool/poolprom"
)

// Many short samples average out the machine's noise better than a few long ones.
const (
	sampleDuration   = 50 * ms
	throughputRounds = 41
)

// listThroughputScenarios returns a scenario on loopback for each way to run a statement.
func listThroughputScenarios() []scenario {
	var all []scenario
	add := func(name string, cfg config, callers int, work workload) {
		implementations := cfg.listImplementations()
		if cfg.opts == nil && !cfg.isWrapped {
			implementations = append(implementations, controlName)
		}
		all = append(all, scenario{
			name: fmt.Sprintf("%s, %s, %d concurrent", name, cfg.driver, callers), unit: perSecond, rounds: throughputRounds,
			candidates: buildCandidates(implementations, func(f *fixture, implementation string) func() sample {
				return prepareThroughput(f, implementation, cfg, callers, work)
			}),
		})
	}
	setLastChartLabel := func(label string) { all[len(all)-1].chartLabel = label }
	for _, callers := range []int{1, 16, 64, 1000} {
		add("Prepared", pgxConfig, callers, newPreparedQueryCall)
		add("Point query", pgxConfig, callers, newPointQueryCall)
	}
	setLastChartLabel("Point queries on loopback (rate)")
	for _, cfg := range []config{pqConfig, mySQLConfig} {
		add("Point query", cfg, 16, newPointQueryCall)
		add("Prepared", cfg, 16, newPreparedQueryCall)
		add("Point query with WithAutoPrepare", cfg.withOptions(pool.WithAutoPrepare()), 16, newPointQueryCall)
	}
	// Measuring one implementation twice shows the noise, and any bias toward the first candidate.
	all = append(all, scenario{
		name: "Control: database/sql twice, pgx, 16 concurrent", unit: perSecond, rounds: throughputRounds,
		candidates: buildCandidates([]string{baselineName, baselineName}, func(f *fixture, implementation string) func() sample {
			return prepareThroughput(f, implementation, pgxConfig, 16, newPointQueryCall)
		}),
	})
	add("10,000 prepared statements", pgxConfig, 16, newManyStmtsCall)
	add("Exec", pgxConfig, 16, newUpdateCall)
	add("100,000 rows", pgxConfig, 1, newTableScanCall)
	add("Transaction", pgxConfig, 16, newTransactionCall)
	add("tx.Stmt", pgxConfig, 16, newTxStmtCall)
	add("db.Conn", pgxConfig, 16, newPinnedQueryCall)
	add("One call in ten fails a constraint", pgxConfig, 16, newDuplicateKeyCall)
	add("Point query under a wrapper that hides IsValid", pgxConfig.withWrapper(), 16, newPointQueryCall)
	add("Prepared under a wrapper that hides IsValid", pgxConfig.withWrapper(), 16, newPreparedQueryCall)
	add("Point query", sqliteConfig, 1, newPointQueryCall)
	add("Prepared", sqliteConfig, 1, newPreparedQueryCall)
	setLastChartLabel("Prepared queries on in-process SQLite (rate)")
	add("100,000 rows", sqliteConfig, 1, newTableScanCall)

	return append(all,
		buildInstrumentedScenario("both adapters", buildAdapterOptions),
		buildInstrumentedScenario("adapters, leak stacks and hooks", buildAllOptions))
}

func buildInstrumentedScenario(description string, opts func() []pool.Option) scenario {
	return scenario{
		name: "Point query with " + description + " attached, pgx, 16 concurrent", unit: perSecond, rounds: throughputRounds,
		candidates: []candidate{
			{poolName, func(f *fixture) func() sample {
				return prepareThroughput(f, poolName, pgxConfig.withOptions(opts()...), 16, newPointQueryCall)
			}},
			{"plain pool", func(f *fixture) func() sample {
				return prepareThroughput(f, poolName, pgxConfig, 16, newPointQueryCall)
			}},
		},
	}
}

func prepareThroughput(f *fixture, implementation string, cfg config, callers int, work workload) func() sample {
	db := f.open(implementation, cfg)
	warmConns(db, min(callers, 16), "select 1")
	do := work(db, cfg.driver)
	runClosedLoop(callers, 2*sampleDuration, do)
	return func() sample { return sample{value: runClosedLoop(callers, sampleDuration, do)} }
}

func buildAdapterOptions() []pool.Option {
	return []pool.Option{
		poolprom.WithMetrics(prometheus.NewRegistry(), "bench"),
		poolotel.WithMetrics(metric.NewMeterProvider(metric.WithReader(metric.NewManualReader())), "bench"),
	}
}

// buildAllOptions returns the adapters, leak stacks, and hooks that run no statement.
func buildAllOptions() []pool.Option {
	return append(buildAdapterOptions(), pool.WithLeakThreshold(time.Minute),
		pool.WithConnectHook(runNoOpHook), pool.WithBorrowHook(runNoOpHook), pool.WithReturnHook(runNoOpHook))
}

func runNoOpHook(context.Context, pool.Session) error { return nil }
