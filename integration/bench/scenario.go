package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
)

// unit is what a scenario measures.
type unit struct {
	format        string
	lowerIsBetter bool
}

var (
	p99Millis         = unit{"p99 %.1f ms", true}
	p95Millis         = unit{"p95 %.1f ms", true}
	seconds           = unit{"%.2f s", true}
	failedCalls       = unit{"%.0f fail", true}
	percentFailed     = unit{"%.1f%% fail", true}
	staleReads        = unit{"%.0f miss the write", true}
	millis            = unit{"%.2f ms", true}
	nanos             = unit{"%.0f ns", true}
	perSecond         = unit{"%.0f/s", false}
	percentOfRequests = unit{"%.0f%% of requests", false}
	percentOfCapacity = unit{"%.0f%%", false}
)

func (u unit) computeSpeedup(value, other float64) float64 {
	switch {
	case value == other: // Both may be 0.
		return 1
	case u.lowerIsBetter:
		return other / value
	}
	return value / other
}

// scenario is one row of a table. Its first candidate is compared with each of the others.
type scenario struct {
	question   string // the title of its table
	name       string
	unit       unit
	rounds     int
	chartLabel string // empty if the scenario is not in the chart
	candidates []candidate
}

func newScenario(name string, unit unit, rounds int, candidates []candidate) scenario {
	return scenario{name: name, unit: unit, rounds: rounds, candidates: candidates}
}

func (s scenario) withChartLabel(label string) scenario {
	s.chartLabel = label
	return s
}

// candidate is one implementation in a scenario. prepare opens it and returns a function that
// takes one sample.
type candidate struct {
	name    string
	prepare func(*fixture) func() sample
}

type sample struct {
	value float64
	note  string
}

type result struct {
	scenario
	samples [][]sample // indexed by candidate, then by round
}

// run samples the candidates in an order that rotates each round, so that drift in the
// machine's speed affects all of them equally.
func (s scenario) run(f *fixture) result {
	defer f.closeScenario()
	measures := make([]func() sample, len(s.candidates))
	for i, c := range s.candidates {
		measures[i] = c.prepare(f)
	}
	r := result{s, make([][]sample, len(measures))}
	for round := range s.rounds {
		for offset := range measures {
			i := (round + offset) % len(measures)
			runtime.GC()
			r.samples[i] = append(r.samples[i], measures[i]())
		}
		fmt.Fprint(os.Stderr, ".")
	}
	return r
}

// findCandidate returns the index of the candidate with that name, or -1.
func (s scenario) findCandidate(name string) int {
	return slices.IndexFunc(s.candidates, func(c candidate) bool { return c.name == name })
}

func (r result) getMedian(candidate int) sample {
	sorted := slices.Clone(r.samples[candidate])
	slices.SortFunc(sorted, func(a, b sample) int { return cmp.Compare(a.value, b.value) })
	return sorted[len(sorted)/2]
}

// computeRatio returns the median, over the rounds, of the first candidate's improvement
// factor over the candidate at index other.
func (r result) computeRatio(other int) float64 {
	var ratios []float64
	for round, first := range r.samples[0] {
		ratios = append(ratios, r.unit.computeSpeedup(first.value, r.samples[other][round].value))
	}
	slices.Sort(ratios)
	return ratios[len(ratios)/2]
}

func (r result) formatRatios() string {
	var parts []string
	for other := 1; other < len(r.candidates); other++ {
		parts = append(parts, fmt.Sprintf("%.2f× %s", r.computeRatio(other), r.candidates[other].name))
	}
	return strings.ReplaceAll(strings.Join(parts, ", "), "+Inf", "∞")
}

func (r result) formatMedian(candidate int) string {
	median := r.getMedian(candidate)
	if median.note != "" {
		median.note = ", " + median.note
	}
	return fmt.Sprintf(r.unit.format, median.value) + median.note
}

// printTables prints one Markdown table for each question.
func printTables(results []result) {
	for i, r := range results {
		if i == 0 || r.question != results[i-1].question {
			fmt.Printf("\n### %s\n\n", r.question)
			fmt.Println("| Scenario | pool | Alternatives | Ratio (above 1 is better) |\n|---|---|---|---|")
		}
		var alternatives []string
		for other := 1; other < len(r.candidates); other++ {
			alternatives = append(alternatives, r.candidates[other].name+": "+r.formatMedian(other))
		}
		cells := []string{r.name, r.formatMedian(0), strings.Join(alternatives, "; "), r.formatRatios()}
		fmt.Println("|", strings.Join(cells, " | "), "|")
	}
}
