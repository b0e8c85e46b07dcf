package benchcmd

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/load"
)

// A report is one figure, as --json gives it. It is printed only once all that
// was acknowledged has been read back.
type report struct {
	Workload      string    `json:"workload"`
	Unit          load.Unit `json:"unit"`
	Amount        float64   `json:"amount"`
	Seconds       float64   `json:"seconds"`
	PerSecond     float64   `json:"per_second"`
	P50           float64   `json:"p50_ms"`
	P99           float64   `json:"p99_ms"`
	P999          float64   `json:"p999_ms"`
	Max           float64   `json:"max_ms"`
	Histogram     []bucket  `json:"histogram"`
	LeaderChanges int       `json:"leader_changes"`
}

type bucket struct {
	Below float64 `json:"below_ms"`
	Count int64   `json:"count"`
}

func newReport(r load.Result, leaderChanges int) report {
	at := func(percentile float64) float64 { return load.Milliseconds(r.Latency.Percentile(percentile)) }
	var buckets []bucket
	for _, b := range r.Latency.Buckets() {
		buckets = append(buckets, bucket{load.Milliseconds(b.Below), b.Count})
	}
	return report{r.Figure, r.Unit, r.Amount, r.Elapsed.Seconds(), r.Rate(), at(50), at(99), at(99.9), at(100), buckets, leaderChanges}
}

// printer shows each figure as it comes, so its columns have fixed widths.
type printer struct {
	out             io.Writer
	json, histogram bool
	begun           bool
}

const (
	columns  = "%-12s  %10s  %-12s  %8s  %8s  %8s  %8s  %s\n"
	barWidth = 50
)

func (p *printer) print(outcome load.Outcome) error {
	for _, result := range outcome.Results {
		var err error
		if r := newReport(result, outcome.LeaderChanges); p.json {
			err = client.PrintJSON(p.out, r)
		} else {
			_, err = io.WriteString(p.out, p.row(r))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *printer) row(r report) string {
	var text strings.Builder
	if !p.begun {
		p.begun = true
		fmt.Fprintf(&text, columns, "WORKLOAD", "A SECOND", "UNIT", "P50 MS", "P99 MS", "P99.9 MS", "MAX MS", "READ BACK")
	}
	verdict := "ok"
	if r.LeaderChanges > 0 {
		verdict += ", after " + client.Count(r.LeaderChanges, "leader change")
	}
	f := load.Digits
	fmt.Fprintf(&text, columns, r.Workload, f(r.PerSecond), r.Unit, f(r.P50), f(r.P99), f(r.P999), f(r.Max), verdict)
	if p.histogram && len(r.Histogram) > 0 {
		most := slices.MaxFunc(r.Histogram, func(a, b bucket) int { return cmp.Compare(a.Count, b.Count) }).Count
		for _, b := range r.Histogram {
			fmt.Fprintf(&text, "  < %7s ms  %9d  %s\n", f(b.Below), b.Count, strings.Repeat("#", int((b.Count*barWidth+most-1)/most)))
		}
	}
	return text.String()
}

// progress shows what is running, and for how long, if there is a terminal to show it on.
type progress struct {
	bar   *progressbar.ProgressBar
	place string
}

func startProgress(w io.Writer, place, workload string) *progress {
	if !client.IsTerminal(w) {
		return &progress{}
	}
	p := &progress{place: place, bar: progressbar.NewOptions(-1, progressbar.OptionSetWriter(w), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetSpinnerChangeInterval(250*time.Millisecond))}
	p.step("preparing " + workload)
	return p
}

func (p *progress) step(what string) {
	if p.bar != nil {
		p.bar.Describe(p.place + ": " + what)
	}
}

func (p *progress) end() {
	if p.bar != nil {
		_ = p.bar.Finish() // a terminal that has gone is no reason to stop
	}
}
