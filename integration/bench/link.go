package main

import (
	"fmt"
	"time"

	"github.com/pool/pool"
)

const linkRounds = 7

// listLinkScenarios returns the scenarios on a link with 1 ms latency, where the round-trip
// count determines the time.
func listLinkScenarios() []scenario {
	var all []scenario
	add := func(name string, cfg config, measure func(*database, string) func() sample) {
		candidates := buildCandidates(cfg.listImplementations(), func(f *fixture, implementation string) func() sample {
			return measure(f.open(implementation, cfg.withLink()), cfg.driver)
		})
		name = fmt.Sprintf("1 ms link: %s, %s", name, cfg.driver)
		all = append(all, newScenario(name, millis, linkRounds, candidates))
	}
	setLastChartLabel := func(label string) { all[len(all)-1].chartLabel = label }
	// A statement stays in the cache once it has been executed more often than prepared.
	const statements, warmUpPasses = 300, 3
	manyStatements := measureSequentialCalls(newRoundRobinWorkload(statements), warmUpPasses*statements, 50)
	adHoc := measureSequentialCalls(newPointQueryCall, 5, 50)
	prepared := measureSequentialCalls(newPreparedQueryCall, 5, 50)
	procedure := measureSequentialCalls(newProcedureCall, 5, 10)

	add("ad hoc query", pgxConfig, adHoc)
	setLastChartLabel("Ad hoc query, 1 ms link (time)")
	add("ad hoc query", pqConfig, adHoc)
	add("ad hoc query", mySQLConfig, adHoc)
	add("ad hoc query with WithAutoPrepare", pqConfig.withOptions(pool.WithAutoPrepare()), adHoc)
	add("ad hoc query with WithAutoPrepare", mySQLConfig.withOptions(pool.WithAutoPrepare()), adHoc)
	setLastChartLabel("WithAutoPrepare on MySQL, 1 ms link (time)")
	add("prepared query", pgxConfig, prepared)
	setLastChartLabel("Prepared query, 1 ms link (time)")
	add("prepared query", pqConfig, prepared)
	add("prepared query", mySQLConfig, prepared)
	add("prepared query under a wrapper that hides IsValid", pgxConfig.withWrapper(), prepared)
	add("300 prepared statements round-robin", pgxConfig, manyStatements)
	add("300 prepared statements round-robin", mySQLConfig, manyStatements)
	add("a procedure and five prepared queries", pgxConfig, procedure)
	add("a procedure and five prepared queries", mySQLConfig, procedure)
	add("first query after 1.1 s idle", pgxConfig, measureAfterIdlePeriod)
	add("first query after 1.1 s idle", mySQLConfig, measureAfterIdlePeriod)
	setLastChartLabel("First query after idle time on MySQL, 1 ms link (time)")
	return all
}

// measureSequentialCalls measures one sequential caller in steady state.
func measureSequentialCalls(work workload, warmUps, calls int) func(*database, string) func() sample {
	return func(db *database, driver string) func() sample {
		return measureSteadyState(db, 1, warmUps, calls, work(db, driver))
	}
}

func measureSteadyState(db *database, callers, warmUps, calls int, work call) func() sample {
	repeatCalls(callers, warmUps, work)
	return func() sample {
		// Each connection was idle while other candidates ran, which may cause a check.
		repeatCalls(callers, calls/2, work)
		return db.measureCalls(callers, calls, work)
	}
}

func measureAfterIdlePeriod(db *database, driver string) func() sample {
	const idlePeriod = 1100 * ms
	query := newPointQueryCall(db, driver)
	repeatCalls(1, 5, query)
	lastUse := time.Now()
	return func() sample {
		time.Sleep(idlePeriod - time.Since(lastUse))
		defer func() { lastUse = time.Now() }()
		return db.measureCalls(1, 1, query)
	}
}

// measureCalls returns the mean duration and round-trip count of a call.
func (db *database) measureCalls(callers, calls int, work call) sample {
	before := db.link.RoundTrips()
	elapsed := repeatCalls(callers, calls, work)
	roundTrips := float64(db.link.RoundTrips()-before) / float64(callers*calls)
	return sample{elapsed.Seconds() * 1000, fmt.Sprintf("%.1f round trips", roundTrips)}
}
