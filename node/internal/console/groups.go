package console

import (
	"cmp"
	"net/url"
	"slices"
	"time"

	"quipu/core/auth"
	"quipu/core/vitals"
	"quipu/node/internal/survey"
)

// maxNamedTopics is how many of its topics a group's row names.
const maxNamedTopics = 4

type groupRow struct {
	survey.Group
	// Behind includes Backlog, which is the lag in the NoCommit partitions that are only assigned.
	Behind, Backlog, Missed total
	NoCommit, PastEnd       int
	// Unknown counts the partitions whose leader has not answered.
	Unknown int

	// The rest is filled in by finishGroupRow.
	TimeLag total
	Named   []string
	Others  int
	Chart   chart
}

// newGroupRow leaves out the topics that the caller may not describe.
func (v *visit) newGroupRow(g survey.Group) groupRow {
	g.Progress = slices.DeleteFunc(g.Progress, func(p survey.Progress) bool { return !v.seesTopic(p.Topic) })
	row := groupRow{Group: g}
	for _, p := range g.Progress {
		if row.Behind.add(p.Lag, p.Known); p.HasCommit() {
			row.Missed.add(p.Missed, p.Known)
		} else {
			row.Backlog.add(p.Lag, p.Known)
			row.NoCommit++
		}
		if p.PastEnd {
			row.PastEnd++
		} else if !p.Known {
			row.Unknown++
		}
	}
	return row
}

// finishGroupRow adds what is worth working out only for a row that is shown, once its time lags are measured.
// It leaves out a past in which a topic has a part that the caller may not describe.
func (v *visit) finishGroupRow(row *groupRow) {
	for _, p := range row.Progress {
		row.TimeLag = total{max(row.TimeLag.N, int64(p.TimeLag)), row.TimeLag.Partial || !p.Timed}
	}
	topics := row.Topics()
	row.Named, row.Others = topics[:min(len(topics), maxNamedTopics)], max(len(topics)-maxNamedTopics, 0)
	var series survey.Series
	if past := v.history.Lag(row.ID); !slices.ContainsFunc(past.Topics, func(topic string) bool { return !v.seesTopic(topic) }) {
		series = slices.Clip(past.Series)
	}
	if !row.Behind.Partial && len(row.Progress) > 0 {
		series = append(series, survey.Sample{Time: time.Now().UnixMilli(), Value: float64(row.Behind.N)})
	}
	if row.Chart = v.newChart("Lag", series, short); row.Behind.Partial {
		row.Chart.Latest = row.Behind.write(short(float64(row.Behind.N)))
	}
}

// Verdict is the group's state, in Kafka's word.
func (r groupRow) Verdict() verdict {
	switch r.State {
	case "Stable":
		return verdict{"good", r.State}
	case "Empty":
		return verdict{"idle", r.State}
	}
	return verdict{"busy", r.State}
}

// Troubles are what its state and its lag do not tell, the worst first.
func (r groupRow) Troubles() (troubles []verdict) {
	if r.Missed.N > 0 {
		troubles = append(troubles, verdict{"bad", "missed " + r.Missed.write(plural(int(r.Missed.N), "record"))})
	}
	if r.PastEnd > 0 {
		troubles = append(troubles, verdict{"bad", plural(r.PastEnd, "commit") + " past the end"})
	}
	if r.Unknown > 0 {
		troubles = append(troubles, verdict{"warn", "lag unknown in " + plural(r.Unknown, "partition")})
	}
	if r.Backlog.N > 0 {
		troubles = append(troubles, verdict{"warn", "no commit in " + plural(r.NoCommit, "partition")})
	}
	return troubles
}

// compareGroups puts first those that have lost records or will, then those that cannot read, and then goes by lag.
func compareGroups(a, b groupRow) int {
	return cmp.Or(
		cmp.Compare(b.Missed.N, a.Missed.N), trueFirst(a.PastEnd > 0, b.PastEnd > 0), trueFirst(a.Unknown > 0, b.Unknown > 0),
		cmp.Compare(b.Behind.N, a.Behind.N), trueFirst(a.Verdict().Level == "busy", b.Verdict().Level == "busy"),
	)
}

type groupsPage struct {
	Rows  []groupRow
	Whole bool
	Pager pager
	// Resort links to the list in its other order.
	Resort string
}

func (v *visit) groups() (err error) {
	page := &groupsPage{}
	v.Title, v.Page = "Groups", page
	var groups []survey.Group
	groups, page.Whole = v.Groups(v.AskAll(vitals.Question{Groups: true}))
	for _, g := range groups {
		if v.matches(g.ID) && v.caller.May(auth.Describe, auth.Group(g.ID)) {
			page.Rows = append(page.Rows, v.newGroupRow(g))
		}
	}
	resort := url.Values{}
	if v.Search() != "" {
		resort.Set("q", v.Search())
	}
	if !v.SortsByName() {
		slices.SortStableFunc(page.Rows, compareGroups)
		resort.Set("sort", "name")
	}
	page.Resort = "/groups?" + resort.Encode()
	if page.Rows, page.Pager, err = paginate(v, page.Rows); err != nil {
		return err
	}
	var shown []survey.Group
	for _, row := range page.Rows {
		shown = append(shown, row.Group)
	}
	v.MeasureTimeLags(shown...)
	for i := range page.Rows {
		v.finishGroupRow(&page.Rows[i])
	}
	return nil
}
