package report

import (
	"embed"
	"html/template"
	"io"
	"slices"
	"time"
)

// Limits that keep the page of a long run to a few megabytes. A generated plan
// seldom reaches them.
const (
	maxStates   = 20_000
	maxRequests = 20_000
	maxEvents   = 10_000
)

//go:embed page
var files embed.FS

// WriteHTML writes the timeline as one page.
func (t *Timeline) WriteHTML(w io.Writer) error {
	page, err := template.ParseFS(files, "page/page.html")
	if err != nil {
		return err
	}
	var text [5][]byte
	for i, name := range []string{"page.css", "data.js", "chart.js", "moment.js", "main.js"} {
		if text[i], err = files.ReadFile("page/" + name); err != nil {
			return err
		}
	}
	shown, omitted := t.downsampled()
	return page.Execute(w, map[string]any{
		"Timeline": shown, "Omitted": omitted, "Style": template.CSS(text[0]), "Script": template.JS(slices.Concat(text[1:]...)),
	})
}

// downsampled is a copy within the limits, and how many entries it lacks.
func (t *Timeline) downsampled() (*Timeline, int) {
	c, d := *t, downsampler{focus: t.End}
	if t.Violation != nil {
		d.focus = t.Violation.At
	}
	c.Events = downsample(&d, t.Events, maxEvents, func(i int) (time.Duration, bool) {
		return t.Events[i].At, t.Events[i].Who == FaultSource || t.Events[i].Who == MetadataSource
	})
	var requests, states int
	for _, lane := range t.Clients {
		requests += len(lane.Spans)
	}
	c.Clients = nil
	for _, lane := range t.Clients {
		spans := lane.Spans
		c.Clients = append(c.Clients, &Lane{lane.Name, downsample(&d, spans, proportionalLimit(maxRequests, len(spans), requests), func(i int) (time.Duration, bool) {
			return spans[i].From, spans[i].Kind == Fault
		})})
	}
	for _, p := range t.Partitions {
		for _, r := range p.Replicas {
			states += len(r.States)
		}
	}
	c.Partitions = nil
	for _, p := range t.Partitions {
		shown := &Partition{Name: p.Name, Roles: p.Roles}
		for _, r := range p.Replicas {
			shown.Replicas = append(shown.Replicas, &Replica{r.Node, downsample(&d, r.States, proportionalLimit(maxStates, len(r.States), states), r.classifyState)})
		}
		c.Partitions = append(c.Partitions, shown)
	}
	c.LaterScenes = nil
	for _, scene := range t.LaterScenes {
		shown, omitted := scene.downsampled()
		c.LaterScenes, d.omitted = append(c.LaterScenes, shown), d.omitted+omitted
	}
	return &c, d.omitted
}

// proportionalLimit is one list's part of a limit on all.
func proportionalLimit(limit, length, total int) int {
	return int(int64(limit) * int64(length) / int64(max(total, 1)))
}

// classifyState gives a state's time, and whether it is essential: the first, the last, or next
// to a change of role or a truncation. Mere growth of the log can be left out.
func (r *Replica) classifyState(i int) (time.Duration, bool) {
	differs := func(a, b State) bool {
		return a.Ready != b.Ready || a.Leading != b.Leading || a.LeaderEpoch != b.LeaderEpoch || b.LogEndOffset < a.LogEndOffset
	}
	s := r.States
	return s[i].At, i == 0 || i == len(s)-1 || differs(s[i-1], s[i]) || differs(s[i], s[i+1])
}

type downsampler struct {
	// focus is the moment whose past is kept whole.
	focus   time.Duration
	omitted int
}

// downsample keeps the essential entries and about limit others: half of them the last
// before the focus, and half spread evenly.
func downsample[T any](d *downsampler, all []T, limit int, classify func(int) (at time.Duration, essential bool)) []T {
	if len(all) <= limit {
		return all
	}
	past := 0
	for i := range all {
		if at, _ := classify(i); at <= d.focus {
			past = i + 1
		}
	}
	half := limit/2 + 1
	stride := len(all)/half + 1
	var kept []T
	for i, entry := range all {
		if _, essential := classify(i); essential || i%stride == 0 || past-half <= i && i < past {
			kept = append(kept, entry)
		}
	}
	d.omitted += len(all) - len(kept)
	return kept
}
