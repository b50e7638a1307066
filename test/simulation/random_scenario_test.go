package simulation

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pool/pool"
)

var (
	firstSeed     = flag.Uint64("seed", 1, "seed of the first random scenario")
	scenarioCount = flag.Uint64("scenarios", 100, "number of random scenarios to run")
)

// attemptCount is how many consecutive runs must show a regression. database/sql picks waiters at
// random and goroutines run in no fixed order, so one run can differ by chance.
const attemptCount = 3

func TestRandomScenariosShowNoRegression(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs many generated scenarios")
	}
	for seed := *firstSeed; seed < *firstSeed+*scenarioCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if report := generateScenario(seed, 1, 2, 4, 10, 10, 25).reportRegressions(t); report != "" {
				t.Error(report)
			}
		})
	}
}

// This server never slows under load, so the max size is the best size, and the baseline has it from
// the start. The time that an adaptive pool takes to reach it shows in about 3% of the scenarios. In
// those, the pool must still match a baseline of its own initial limit.
func TestRandomScenariosOnAdaptivePoolRarelyShowRegression(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs many generated scenarios")
	}
	var regressionCount uint64
	for seed := *firstSeed; seed < *firstSeed+*scenarioCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := generateScenario(seed, 15, 25, 50, 50)
			s.options = []pool.Option{pool.WithAdaptiveSize()}
			report := s.reportRegressions(t)
			if report == "" {
				return
			}
			t.Log(report)
			regressionCount++
			s.baselineSize = 10
			if report := s.reportRegressions(t); report != "" {
				t.Error("against a baseline of 10: ", report)
			}
		})
	}
	t.Logf("%d of %d scenarios show a regression", regressionCount, *scenarioCount)
	assert.LessOrEqual(t, regressionCount, 1+*scenarioCount/16)
}

// reportRegressions returns "" unless each of attemptCount runs shows a regression.
func (s scenario) reportRegressions(t *testing.T) string {
	var report []string
	for range attemptCount {
		results := s.run(t)
		if report = s.findRegressions(results); len(report) == 0 {
			return ""
		}
		for i, r := range results {
			report = append(report,
				fmt.Sprintf("workload %d, %v: pool %v, baseline %v", i, r.workload, r.pooled, r.baseline))
		}
	}
	return fmt.Sprintf("%v\n%s", s, strings.Join(report, "\n"))
}

func (s scenario) run(t *testing.T) (results []result) {
	pooled, baseline := runOnPoolAndBaseline(t, s.config, func(fx *fixture) []outcomes {
		if s.idlePeriod > 0 {
			fx.openAllConns()
			fx.sleepUntil(s.idlePeriod)
		}
		return fx.runLoad(s.seed, s.until, s.workloads...)
	})
	for i, w := range s.workloads {
		results = append(results, result{w, pooled[i], baseline[i]})
	}
	return results
}
