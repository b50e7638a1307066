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

// newThroughputScenario returns a scenario on loopback.
func newThroughputScenario(name string, cfg config, callers int, work workload) scenario {
	implementations := cfg.listImplementations()
	if cfg.opts == nil && !cfg.isWrapped {
		implementations = append(implementations, controlName)
	}
	name = fmt.Sprintf("%s, %s, %d concurrent", name, cfg.driver, callers)
	candidates := buildThroughputCandidates(implementations, cfg, callers, work)
	return newScenario(name, perSecond, throughputRounds, candidates)
}

func buildThroughputCandidates(implementations []string, cfg config, callers int, work workload) []candidate {
	return buildCandidates(implementations, func(f *fixture, implementation string) func() sample {
		return prepareThroughput(f, implementation, cfg, callers, work)
	})
}

func listConcurrencyScenarios() []scenario {
	var all []scenario
	for _, callers := range []int{1, 16, 64, 1000} {
		all = append(all, newThroughputScenario("Point query", pgxConfig, callers, newPointQueryCall))
	}
	all[len(all)-1].chartLabel = "Point queries on loopback (rate)"
	for _, callers := range []int{1, 16, 1000} {
		all = append(all, newThroughputScenario("Prepared", pgxConfig, callers, newPreparedQueryCall))
	}
	// Measuring one implementation twice shows the noise, and any bias toward the first candidate.
	control := buildThroughputCandidates([]string{baselineName, baselineName}, pgxConfig, 16, newPointQueryCall)
	return append(all,
		newScenario("Control: database/sql twice, pgx, 16 concurrent", perSecond, throughputRounds, control))
}

func listDriverScenarios() []scenario {
	var all []scenario
	for _, cfg := range []config{pqConfig, mySQLConfig} {
		autoPrepared := cfg.withOptions(pool.WithAutoPrepare())
		all = append(all,
			newThroughputScenario("Point query", cfg, 16, newPointQueryCall),
			newThroughputScenario("Prepared", cfg, 16, newPreparedQueryCall),
			newThroughputScenario("Point query with WithAutoPrepare", autoPrepared, 16, newPointQueryCall))
	}
	return append(all,
		newThroughputScenario("Point query", sqliteConfig, 1, newPointQueryCall),
		newThroughputScenario("Prepared", sqliteConfig, 1, newPreparedQueryCall).
			withChartLabel("Prepared queries on in-process SQLite (rate)"),
		newThroughputScenario("100,000 rows", sqliteConfig, 1, newTableScanCall))
}

func listCallScenarios() []scenario {
	// Each implementation needs a long warm-up for this row, so it has only two.
	manyStmts := buildThroughputCandidates(poolAndBaseline, pgxConfig, 16, newManyStmtsCall)
	return []scenario{
		newThroughputScenario("Exec", pgxConfig, 16, newUpdateCall),
		newThroughputScenario("100,000 rows", pgxConfig, 1, newTableScanCall),
		newThroughputScenario("Transaction", pgxConfig, 16, newTransactionCall),
		newThroughputScenario("tx.Stmt", pgxConfig, 16, newTxStmtCall),
		newThroughputScenario("db.Conn", pgxConfig, 16, newConnQueryCall),
		newThroughputScenario("One call in ten fails a constraint", pgxConfig, 16, newDuplicateKeyCall),
		newScenario("10,000 prepared statements, pgx, 16 concurrent", perSecond, throughputRounds, manyStmts),
	}
}

func listMonitoringScenarios() []scenario {
	wrapped := pgxConfig.withWrapper()
	return []scenario{
		newThroughputScenario("Point query under a wrapper that hides IsValid", wrapped, 16, newPointQueryCall),
		newThroughputScenario("Prepared under a wrapper that hides IsValid", wrapped, 16, newPreparedQueryCall),
		buildInstrumentedScenario("both adapters", buildAdapterOptions),
		buildInstrumentedScenario("adapters, leak stacks and hooks", buildAllOptions),
	}
}

func buildInstrumentedScenario(description string, opts func() []pool.Option) scenario {
	name := "Point query with " + description + " attached, pgx, 16 concurrent"
	return newScenario(name, perSecond, throughputRounds, []candidate{
		{poolName, func(f *fixture) func() sample {
			return prepareThroughput(f, poolName, pgxConfig.withOptions(opts()...), 16, newPointQueryCall)
		}},
		{"plain pool", func(f *fixture) func() sample {
			return prepareThroughput(f, poolName, pgxConfig, 16, newPointQueryCall)
		}},
	})
}

func prepareThroughput(f *fixture, implementation string, cfg config, callers int, work workload) func() sample {
	db := f.open(implementation, cfg)
	warmConns(db, min(callers, 16), "select 1")
	return measureThroughput(callers, work(db, cfg.driver))
}

func measureThroughput(callers int, work call) func() sample {
	runClosedLoop(callers, 2*sampleDuration, work)
	return func() sample { return sample{value: runClosedLoop(callers, sampleDuration, work)} }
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
