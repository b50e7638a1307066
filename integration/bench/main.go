// Bench compares the pool with tuned database/sql and pgxpool, on servers that it starts, over
// loopback and over a link with 1 ms round trips. It prints a table of medians and ratios, and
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
	"slices"

	"github.com/go-sql-driver/mysql"
)

func main() {
	only := flag.String("only", "", "run the scenarios whose names match this regular expression")
	rounds := flag.Int("rounds", 0, "rounds for each scenario, overriding its default")
	chart := flag.String("chart", "", "write the chart to this PNG file")
	sizingChart := flag.String("sizingchart", "", "run an adaptive pool through a changing load, and write its chart to this PNG file")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()
	selected, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal("-only: ", err)
	}
	all := slices.Concat(listLoadScenarios(), listSizingScenarios(), listLinkScenarios(), listThroughputScenarios(), listOverheadScenarios())
	all = slices.DeleteFunc(all, func(s scenario) bool { return !selected.MatchString(s.name) })
	if len(all) == 0 {
		log.Fatalf("no scenario matches %q", *only)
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
	for i, s := range all {
		if *rounds > 0 {
			s.rounds = *rounds
		}
		fmt.Fprintf(os.Stderr, "[%d/%d] %s ", i+1, len(all), s.name)
		results = append(results, s.run(f))
		fmt.Fprintf(os.Stderr, " %s\n", results[i].formatRatios())
	}
	fmt.Printf("\n%s, %d CPUs\n\n", runtime.Version(), runtime.NumCPU())
	printTable(results)
	if *chart != "" {
		panicOnError(drawChart(results, *chart))
	}
	if *sizingChart != "" {
		panicOnError(drawSizingChart(f, results, *sizingChart))
	}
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
