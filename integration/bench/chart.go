package main

import (
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"image/png"
	"math"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

// The limits of the chart's ratio axis, and the thickness of a bar.
const (
	lowestRatio, highestRatio = 0.25, 200
	barWidth                  = vg.Length(9)
)

// drawChart writes a PNG to path with the pool's ratios in each scenario that has a
// chartLabel, from the highest ratio to the lowest. The axis is logarithmic.
func drawChart(results []result, path string) error {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.chartLabel == "" })
	if len(results) == 0 {
		return errors.New("none of the scenarios that ran is in the chart")
	}
	slices.SortFunc(results, func(a, b result) int {
		return cmp.Compare(a.computeRatio(a.findCandidate(baselineName)), b.computeRatio(b.findCandidate(baselineName)))
	})

	p := newPlot()
	p.Title.Text, p.Title.Padding = "The pool's improvement factor (with pgx, unless a row names another driver)", 6
	p.X.Label.Text = "Below 1, the pool is worse. pgxpool is used through database/sql."
	p.Legend.XOffs, p.Legend.YOffs, p.Legend.Padding = -8, 8, 2

	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = nil, color.Gray{Y: 200}
	p.Add(grid)
	addBars(p, results, baselineName, color.RGBA{0, 114, 178, 255}, barWidth/2)
	addBars(p, results, pgxpoolName, color.RGBA{230, 159, 0, 255}, -barWidth/2)

	var names []string
	for _, r := range results {
		names = append(names, r.chartLabel)
	}
	p.NominalY(names...)
	p.Y.Min, p.Y.Max = -0.6, float64(len(results))-0.4
	p.X.Min, p.X.Max = math.Log(lowestRatio), math.Log(highestRatio)
	var ticks plot.ConstantTicks
	for _, ratio := range []float64{0.5, 1, 2, 5, 10, 20, 50, 100} {
		ticks = append(ticks, plot.Tick{Value: math.Log(ratio), Label: fmt.Sprint(ratio, "×")})
	}
	p.X.Tick.Marker = ticks
	return savePNG(9*vg.Inch, 1.2*vg.Inch+vg.Length(len(results))*2.8*barWidth, path, p)
}

func newPlot() *plot.Plot {
	sans := font.Font{Typeface: "Liberation", Variant: "Sans"}
	plot.DefaultFont, plotter.DefaultFont = sans, sans
	return plot.New()
}

// savePNG stacks plots vertically, with a margin and a resolution for high-density screens.
func savePNG(width, height vg.Length, path string, plots ...*plot.Plot) error {
	const margin, dpi = 8, 160
	canvas := vgimg.NewWith(vgimg.UseWH(width, height), vgimg.UseDPI(dpi))
	rows, tiles := slices.Collect(slices.Chunk(plots, 1)), draw.Tiles{Rows: len(plots), Cols: 1, PadY: margin}
	for i, row := range plot.Align(rows, tiles, draw.Crop(draw.New(canvas), margin, -margin, margin, -margin)) {
		plots[i].Draw(row[0])
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(png.Encode(file, canvas.Image()), file.Close())
}

// addBars draws a bar for each scenario that measured the implementation named other.
func addBars(p *plot.Plot, results []result, other string, fill color.Color, offset vg.Length) {
	p.Legend.Add("over "+other, &plotter.BarChart{Color: fill})
	for row, r := range results {
		if r.findCandidate(other) < 0 {
			continue
		}
		ratio := r.computeRatio(r.findCandidate(other))
		length := math.Log(min(max(ratio, lowestRatio), highestRatio))
		bar := mustSucceed(plotter.NewBarChart(plotter.Values{length}, barWidth))
		bar.Horizontal, bar.XMin, bar.Offset = true, float64(row), offset
		bar.Color, bar.LineStyle.Width = fill, 0

		label := mustSucceed(plotter.NewLabels(plotter.XYLabels{
			XYs: plotter.XYs{{X: max(length, 0), Y: float64(row)}}, Labels: []string{formatRatio(ratio)},
		}))
		label.Offset = vg.Point{X: 3, Y: offset}
		label.TextStyle[0].YAlign, label.TextStyle[0].Font.Size = text.YCenter, barWidth
		p.Add(bar, label)
	}
}

func formatRatio(ratio float64) string {
	switch {
	case math.IsInf(ratio, 1):
		return "no successful call"
	case ratio >= 10:
		return fmt.Sprintf("%.0f×", ratio)
	}
	return fmt.Sprintf("%.2f×", ratio)
}
