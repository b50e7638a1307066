package main

import (
	"context"
	"errors"
	"image/color"
	"slices"
	"sync/atomic"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

const (
	phaseDuration  = 10 * time.Second
	sampleInterval = 250 * ms
)

var sizingPhases = []sizingLoad{sleepLoad, hotRowLoad, sleepLoad}

// recordSizingTimeline runs sizingPhases in turn on one adaptive pool, on PostgreSQL.
func recordSizingTimeline(f *fixture) (limits, rates plotter.XYs) {
	defer f.closeScenario()
	db := f.open(poolName, pgxConfig.withAdaptiveSize())
	var current atomic.Pointer[call]
	current.Store(new(sizingPhases[0].newCall(db, pgxConfig.driver)))
	start := time.Now()
	work := func(ctx context.Context) error { return (*current.Load())(ctx) }
	runObservedLoad(work, func(measureRate func(time.Duration) float64) {
		for i, phase := range sizingPhases {
			current.Store(new(phase.newCall(db, pgxConfig.driver)))
			for time.Since(start) < time.Duration(i+1)*phaseDuration {
				rate := measureRate(sampleInterval)
				elapsed := time.Since(start).Seconds()
				rates = append(rates, plotter.XY{X: elapsed, Y: rate})
				limits = append(limits, plotter.XY{X: elapsed, Y: float64(db.pool.Stats().SizeLimit)})
			}
		}
	})
	return limits, rates
}

// drawSizingChart writes a PNG to path with an adaptive pool's throughput and limit as the load
// changes. The levels of the fixed sizes come from results.
func drawSizingChart(f *fixture, results []result, path string) error {
	var phaseResults []result
	for _, phase := range sizingPhases {
		name := phase.formatScenarioName(pgxConfig.driver)
		index := slices.IndexFunc(results, func(r result) bool { return r.name == name })
		if index < 0 {
			return errors.New("-sizingchart needs the scenarios that match 'Sizing.*pgx'")
		}
		phaseResults = append(phaseResults, results[index])
	}
	limits, rates := recordSizingTimeline(f)

	ratePlot, limitPlot := newPlot(), newPlot()
	ratePlot.Title.Text = "An adaptive pool as the load changes (PostgreSQL, 200 callers, max size 100)"
	ratePlot.Title.Padding = 6
	ratePlot.Y.Label.Text = "Queries per second"
	limitPlot.Y.Label.Text = "Size limit"
	limitPlot.X.Label.Text = "Seconds"
	ratePlot.Legend.Top, ratePlot.Legend.XOffs = true, -8
	blue := color.RGBA{0, 114, 178, 255}
	ratePlot.Legend.Add("adaptive pool", addLine(ratePlot, rates, blue))
	addLine(limitPlot, limits, blue).StepStyle = plotter.PreStep
	for i, size := range []int{10, sizingMaxSize} {
		name := formatFixedName(baselineName, size)
		var levels plotter.XYs
		for phase, r := range phaseResults {
			rate := r.getMedian(r.findCandidate(name)).value
			levels = append(levels,
				plotter.XY{X: getPhaseStart(phase), Y: rate}, plotter.XY{X: getPhaseStart(phase + 1), Y: rate})
		}
		line := addLine(ratePlot, levels, []color.Color{color.RGBA{230, 159, 0, 255}, color.Gray{Y: 110}}[i])
		line.Dashes = []vg.Length{4, 3}
		ratePlot.Legend.Add(name+", steady state", line)
	}
	ratePlot.Y.Max *= 1.4 // for the legend

	var phaseLabels plotter.XYLabels
	for i, phase := range sizingPhases {
		phaseLabels.XYs = append(phaseLabels.XYs, plotter.XY{X: getPhaseStart(i) + 0.2, Y: 1.08 * sizingMaxSize})
		phaseLabels.Labels = append(phaseLabels.Labels, phase.name)
	}
	limitPlot.Add(mustSucceed(plotter.NewLabels(phaseLabels)))
	limitPlot.Y.Max = 1.2 * sizingMaxSize
	for _, p := range []*plot.Plot{ratePlot, limitPlot} {
		p.X.Min, p.X.Max, p.Y.Min = 0, getPhaseStart(len(sizingPhases)), 0
	}
	return savePNG(9*vg.Inch, 5.5*vg.Inch, path, ratePlot, limitPlot)
}

func getPhaseStart(phase int) (seconds float64) { return float64(phase) * phaseDuration.Seconds() }

func addLine(p *plot.Plot, points plotter.XYs, lineColor color.Color) *plotter.Line {
	line := mustSucceed(plotter.NewLine(points))
	line.Color, line.Width = lineColor, 1.5
	p.Add(line)
	return line
}
