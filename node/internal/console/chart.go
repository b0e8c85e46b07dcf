package console

import (
	"fmt"
	"strings"
	"time"

	"quipu/node/internal/survey"
)

// gapIntervals is how many sample intervals without a sample break a chart's line.
const gapIntervals = 4

// chart is a series up to now, drawn in a box of 100 by 100 that the page stretches.
type chart struct {
	Title, Latest, Peak, Span string
	// Lines is empty until there are two samples.
	Lines []line
}

// line is a stretch of samples without a gap. From and To are its ends on the time axis.
type line struct{ Points, From, To string }

func (req *pageRequest) newChart(title string, series survey.Series, format func(float64) string) chart {
	return drawChart(title, series, req.Began, gapIntervals*req.SampleInterval(), format)
}

// drawChart leaves a blank wherever two samples, or the last one and now, are more than gap apart.
func drawChart(title string, series survey.Series, now time.Time, gap time.Duration, format func(float64) string) chart {
	c := chart{Title: title, Latest: "–"}
	if len(series) == 0 {
		return c
	}
	first, last, peak := series[0], series[len(series)-1], 0.0
	end := last.Time
	if c.Latest = format(last.Value); now.UnixMilli()-last.Time > gap.Milliseconds() {
		c.Latest, end = "?", now.UnixMilli()
	}
	if last.Time <= first.Time {
		return c
	}
	for _, sample := range series {
		peak = max(peak, sample.Value)
	}
	var points strings.Builder
	var from string
	for i, sample := range series {
		x, y := fmt.Sprintf("%.1f", 100*float64(sample.Time-first.Time)/float64(end-first.Time)), 100.0
		if peak > 0 {
			y -= 100 * sample.Value / peak
		}
		if points.Len() == 0 {
			from = x
		}
		fmt.Fprintf(&points, "%s,%.1f ", x, y)
		if i == len(series)-1 || series[i+1].Time-sample.Time > gap.Milliseconds() {
			c.Lines = append(c.Lines, line{points.String(), from, x})
			points.Reset()
		}
	}
	c.Peak, c.Span = format(peak), duration(time.Duration(end-first.Time)*time.Millisecond)
	return c
}
