// Bench compares the pool with tuned database/sql and pgxpool, on servers that it starts, over
// loopback and over a link with 1 ms round trips. It compares poolcluster with three other ways to
// use replicas. It prints a table of medians and ratios for each question that a user may have, and
// draws the README's chart. Other load on the machine distorts the results.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/go-sql-driver/mysql"
)

func main() {
	only := flag.String("only", "", "run the scenarios whose names or questions match this regular expression")
	shouldList := flag.Bool("list", false, "print the selected questions and scenarios, and run none")
	rounds := flag.Int("rounds", 0, "rounds for each scenario, overriding its default")
	chart := flag.String("chart", "", "write the chart to this PNG file")
	sizingChart := flag.String("sizingchart", "", "run a changing load, and write its chart to this PNG file")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()
	pattern, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal("-only: ", err)
	}
	selected := selectScenarios(pattern)
	if len(selected) == 0 {
		log.Fatalf("no scenario matches %q; -list prints their names", *only)
	}
	if *shouldList {
		for _, s := range selected {
			fmt.Printf("%s\t%s\n", s.question, s.name)
		}
		return
	}

	panicOnError(mysql.SetLogger(log.New(io.Discard, "", 0)))
	f := newFixture()
	defer f.close()
	if *profile != "" {
		file := mustSucceed(os.Create(*profile))
		defer file.Close()
		panicOnError(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}

	var results []result
	for i, s := range selected {
		if *rounds > 0 {
			s.rounds = *rounds
		}
		fmt.Fprintf(os.Stderr, "[%d/%d] %s ", i+1, len(selected), s.name)
		start := time.Now()
		results = append(results, s.run(f))
		fmt.Fprintf(os.Stderr, " %s (%.0f s)\n", results[i].formatRatios(), time.Since(start).Seconds())
	}
	fmt.Printf("\n%s, %d CPUs\n", runtime.Version(), runtime.NumCPU())
	printTables(results)
	if *chart != "" {
		panicOnError(drawChart(results, *chart))
	}
	if *sizingChart != "" {
		panicOnError(drawSizingChart(f, results, *sizingChart))
	}
}

// selectScenarios returns the scenarios whose name or question matches pattern, in the order of the tables.
func selectScenarios(pattern *regexp.Regexp) (selected []scenario) {
	for _, table := range []struct {
		question  string
		scenarios []scenario
	}{
		{"What happens in a spike or an overload?", listLoadScenarios()},
		{"What happens at a cold start or a deploy?", listStartupScenarios()},
		{"Do I have to choose a size?", listSizingScenarios()},
		{"What do I gain with replicas?", listClusterScenarios()},
		{"How many round trips does a query take?", listLinkScenarios()},
		{"What does a tenant's session state cost?", listTenantScenarios()},
		{"How does throughput on loopback vary with the number of callers?", listConcurrencyScenarios()},
		{"How does it vary with the driver?", listDriverScenarios()},
		{"How does it vary with the kind of call?", listCallScenarios()},
		{"What do tracing and metrics cost?", listMonitoringScenarios()},
		{"How much processor time does the pool itself use?", listOverheadScenarios()},
	} {
		for _, s := range table.scenarios {
			s.question = table.question
			if pattern.MatchString(s.name) || pattern.MatchString(s.question) {
				selected = append(selected, s)
			}
		}
	}
	return selected
}

// panicOnError and mustSucceed end the run at the first error. They panic so that the deferred
// fixture.close stops the servers.
func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func mustSucceed[T any](value T, err error) T {
	panicOnError(err)
	return value
}
