package console

import (
	"cmp"
	"slices"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/protocol/auth"
	"quipu/node/internal/survey"
)

const (
	// maxNamedTopics is how many of its topics a group's row names.
	maxNamedTopics = 4
	// lateAfter is the lag in time from which a group is in trouble, however few records it
	// has left. It is as long as a consumer may take between polls, by default.
	lateAfter = 5 * time.Minute
)

type groupRow struct {
	survey.Group
	// Behind is the total lag. It includes Backlog, the lag in the NoCommit partitions, which are assigned
	// to a member and have no committed offset.
	Behind, Backlog, Missed total
	NoCommit, PastEnd       int
	// Unknown counts the partitions whose leader has not answered.
	Unknown int
	// TimeLag is the greatest among the partitions, in seconds.
	TimeLag total
	// Of a share group's records, Letters counts those that are becoming dead letters, and Removed those that were gone before they were settled.
	Letters, Removed int64

	// The rest is filled in by finishGroupRow.
	Named  []string
	Others int
	Chart  chart
}

// newGroupRows leaves out the topics that the caller may not describe, so they count neither in a row nor for its place.
func (req *pageRequest) newGroupRows(groups ...survey.Group) (rows []groupRow) {
	for i := range groups {
		groups[i].Progress = slices.DeleteFunc(groups[i].Progress, func(p survey.Progress) bool { return !req.mayDescribeTopic(p.Topic) })
	}
	req.MeasureTimeLags(groups...)
	for _, g := range groups {
		rows = append(rows, addUpGroup(g))
	}
	return rows
}

func timeLagOf(p survey.Progress) total { return total{int64(p.TimeLag / time.Second), !p.Timed} }

func addUpGroup(g survey.Group) groupRow {
	row := groupRow{Group: g}
	for _, p := range g.Progress {
		row.TimeLag = total{max(row.TimeLag.N, timeLagOf(p).N), row.TimeLag.Partial || !p.Timed}
		if row.Behind.add(p.Lag, p.Known); p.HasCommit() {
			row.Missed.add(p.Missed, p.Known)
		} else {
			row.Backlog.add(p.Lag, p.Known)
			row.NoCommit++
		}
		if p.Status != nil {
			row.Letters, row.Removed = row.Letters+p.Status.Stored.Letters, row.Removed+p.Status.Stored.Removed+p.Missed
		}
		if p.PastEnd {
			row.PastEnd++
		} else if !p.Known {
			row.Unknown++
		}
	}
	return row
}

// finishGroupRow adds the topics' names and the chart, which only a row on the present page needs. It
// leaves out the lag's history if that includes a topic that the caller may not describe.
func (req *pageRequest) finishGroupRow(row *groupRow) {
	topics := row.Topics()
	row.Named, row.Others = topics[:min(len(topics), maxNamedTopics)], max(len(topics)-maxNamedTopics, 0)
	var series survey.Series
	if past := req.history.Lag(row.ID); !slices.ContainsFunc(past.Topics, func(topic string) bool { return !req.mayDescribeTopic(topic) }) {
		series = slices.Clip(past.Series)
	}
	if !row.Behind.Partial && len(row.Progress) > 0 {
		series = append(series, survey.Sample{Time: time.Now().UnixMilli(), Value: float64(row.Behind.N)})
	}
	title := "Lag"
	if row.IsShare() {
		title = "Backlog"
	}
	if row.Chart = req.newChart(title, series, short); row.Behind.Partial {
		row.Chart.Latest = row.Behind.write(short(float64(row.Behind.N)))
	}
}

// Badge is the group's state, in Kafka's word.
func (r groupRow) Badge() badge {
	switch r.State {
	case "Stable":
		return badge{"good", r.State}
	case "Empty":
		return badge{"idle", r.State}
	}
	return badge{"busy", r.State}
}

// Problems are badges for what the group's state and lag do not show, the worst first.
func (r groupRow) Problems() (problems []badge) {
	if r.Missed.N > 0 {
		problems = append(problems, badge{"bad", "missed " + r.Missed.write(plural(int(r.Missed.N), "record"))})
	}
	if r.PastEnd > 0 {
		problems = append(problems, badge{"bad", plural(r.PastEnd, "commit") + " past the end"})
	}
	if r.Letters > 0 {
		problems = append(problems, badge{"warn", plural(int(r.Letters), "dead letter") + " not written"})
	}
	if r.Unknown > 0 {
		problems = append(problems, badge{"warn", "lag unknown in " + plural(r.Unknown, "partition")})
	}
	if r.Backlog.N > 0 {
		problems = append(problems, badge{"warn", "no commit in " + plural(r.NoCommit, "partition")})
	}
	return problems
}

// Late reports that some record has waited too long for the group.
func (r groupRow) Late() bool { return r.TimeLag.N >= int64(lateAfter/time.Second) }

// compareGroups puts first those that have lost records or will, then those that cannot
// read, then those that are late, and otherwise goes by lag.
func compareGroups(a, b groupRow) int {
	return cmp.Or(
		cmp.Compare(b.Missed.N, a.Missed.N), trueFirst(a.PastEnd > 0, b.PastEnd > 0), trueFirst(a.Unknown > 0, b.Unknown > 0),
		trueFirst(a.Letters > 0, b.Letters > 0), trueFirst(a.Late(), b.Late()), cmp.Compare(b.Behind.N, a.Behind.N), trueFirst(a.Badge().Level == "busy", b.Badge().Level == "busy"),
	)
}

type groupsPage struct {
	Head  []heading
	Rows  []groupRow
	Whole bool
	Pager pager
}

func (req *pageRequest) buildGroupsPage() (err error) {
	page := &groupsPage{}
	req.Title, req.Page = "Groups", page
	var groups []survey.Group
	groups, page.Whole = req.Groups(req.AskAll(monitor.Query{Groups: true}))
	groups = slices.DeleteFunc(groups, func(g survey.Group) bool {
		return !req.matchesSearch(g.ID) || !req.caller.May(auth.Describe, auth.Group(g.ID))
	})
	page.Rows = req.newGroupRows(groups...)
	if req.Sort() == "" { // otherwise equal rows stay in the order of their names, and so in place
		slices.SortStableFunc(page.Rows, compareGroups)
	}
	if page.Head, err = sortRows(req, "sort", page.Rows, groupColumns()); err != nil {
		return err
	}
	if page.Rows, page.Pager, err = paginate(req, page.Rows); err != nil {
		return err
	}
	for i := range page.Rows {
		req.finishGroupRow(&page.Rows[i])
	}
	return nil
}
