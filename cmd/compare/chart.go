package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth, plotLeft, plotRight = 860, 330, 790
	plotTop, lineHeight, barHeight  = 64, 22, 14
)

// chart draws a bar for each advantage, from 1× on a logarithmic scale, and a tick at its target.
func (all results) chart() string {
	var lines []line
	least, most := 0.5, 10.0
	for _, l := range all.lines() {
		if advantage, known := l.advantage(); known {
			lines, least, most = append(lines, l), min(least, advantage), max(most, advantage, l.target)
		}
	}
	x := func(ratio float64) float64 {
		return plotLeft + (plotRight-plotLeft)*math.Log(ratio/least)/math.Log(most/least)
	}
	bottom := plotTop + len(lines)*lineHeight
	var svg strings.Builder
	draw := func(format string, values ...any) { fmt.Fprintf(&svg, format+"\n", values...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">`, chartWidth, bottom+30)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	draw(`<text x="16" y="26" font-size="16" font-weight="bold">How many times better Quipu, which syncs, is than a warm Apache Kafka, which does not</text>`)
	draw(`<text x="16" y="46" fill="#59636e">Medians, on a logarithmic scale. A black mark is the target, and an orange bar falls short of it.</text>`)
	for _, ratio := range []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000} {
		if ratio >= least && ratio <= most {
			draw(`<path d="M%.1f %dV%d" stroke="#d1d9e0"/>`, x(ratio), plotTop, bottom)
			draw(`<text x="%.1f" y="%d" text-anchor="middle" fill="#59636e">%s</text>`, x(ratio), bottom+18, times(ratio))
		}
	}
	for i, l := range lines {
		advantage, _ := l.advantage()
		top, colour, nodes := plotTop+i*lineHeight, "#2f6fb3", "1 node"
		if advantage < l.target {
			colour = "#d9822b"
		}
		if l.nodes > 1 {
			nodes = fmt.Sprint(l.nodes, " nodes")
		}
		draw(`<text x="%d" y="%d" text-anchor="end">%s, %s</text>`, plotLeft-10, top+15, html.EscapeString(l.title), nodes)
		draw(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`, x(min(advantage, 1)), top+4, math.Abs(x(advantage)-x(1)), barHeight, colour)
		if l.target > 0 {
			draw(`<path d="M%.1f %dv%d" stroke="#1f2328" stroke-width="2"/>`, x(l.target), top+2, barHeight+4)
		}
		draw(`<text x="%.1f" y="%d">%s</text>`, x(max(advantage, l.target, 1))+6, top+15, times(advantage))
	}
	draw(`</svg>`)
	return svg.String()
}
