package console

import (
	"fmt"
	"strings"
	"time"

	"quipu/node/internal/survey"
)

// chart is a series, drawn in a box of 100 by 100 that the page stretches.
type chart struct {
	Title, Latest, Peak, Span string
	// Points is empty until there are two samples.
	Points string
}

func newChart(title string, series survey.Series, format func(float64) string) chart {
	c := chart{Title: title, Latest: "–"}
	if len(series) == 0 {
		return c
	}
	first, last, peak := series[0], series[len(series)-1], 0.0
	if c.Latest = format(last.Value); last.Time <= first.Time {
		return c
	}
	for _, sample := range series {
		peak = max(peak, sample.Value)
	}
	var points strings.Builder
	for _, sample := range series {
		x, y := float64(sample.Time-first.Time)/float64(last.Time-first.Time), 0.0
		if peak > 0 {
			y = sample.Value / peak
		}
		fmt.Fprintf(&points, "%.1f,%.1f ", 100*x, 100-100*y)
	}
	c.Points, c.Peak, c.Span = points.String(), format(peak), duration(time.Duration(last.Time-first.Time)*time.Millisecond)
	return c
}
