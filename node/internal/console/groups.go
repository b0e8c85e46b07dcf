package console

import (
	"maps"
	"slices"
	"time"

	"quipu/core/auth"
	"quipu/core/group"
	"quipu/core/vitals"
	"quipu/node/internal/survey"
)

// A group's page lists at most maxMembers, and a row names at most maxNamedTopics.
const maxMembers, maxNamedTopics = 200, 4

type groupRow struct {
	survey.Group
	Verdict verdict
	Total   int64
	Known   bool
	Named   []string
	Others  int
	Chart   chart
}

// newGroupRow leaves out the topics that the caller may not describe, and a past that they have a part in.
func (v *visit) newGroupRow(g survey.Group) groupRow {
	hidden := func(topic string) bool { return !v.seesTopic(topic) }
	g.Progress = slices.DeleteFunc(g.Progress, func(p survey.Progress) bool { return hidden(p.Topic) })
	row, topics := groupRow{Group: g, Verdict: verdict{"busy", g.State}}, g.Topics()
	row.Named, row.Others = topics[:min(len(topics), maxNamedTopics)], max(len(topics)-maxNamedTopics, 0)
	row.Total, row.Known = g.Lag()
	switch g.State {
	case "Stable":
		row.Verdict.Level = "good"
	case "Empty":
		row.Verdict.Level = "idle"
	}
	var series survey.Series
	if past := v.history.Lag(g.ID); !slices.ContainsFunc(past.Topics, hidden) {
		series = slices.Clip(past.Series)
	}
	if row.Known && len(g.Progress) > 0 {
		series = append(series, survey.Sample{Time: time.Now().UnixMilli(), Value: float64(row.Total)})
	}
	row.Chart = newChart("Lag", series, short)
	return row
}

type groupsPage struct {
	Rows  []groupRow
	Whole bool
	Pager pager
}

func (v *visit) groups() (err error) {
	page := &groupsPage{}
	v.Title, v.Page = "Groups", page
	var groups []survey.Group
	groups, page.Whole = v.Groups(v.AskAll(vitals.Question{Groups: true}))
	groups = slices.DeleteFunc(groups, func(g survey.Group) bool { return !v.matches(g.ID) || !v.caller.May(auth.Describe, auth.Group(g.ID)) })
	groups, page.Pager, err = paginate(v, groups)
	for _, g := range groups {
		page.Rows = append(page.Rows, v.newGroupRow(g))
	}
	return err
}

type groupPage struct {
	groupRow
	Rows   []progressRow
	Pager  pager
	Listed []group.Member
}

type progressRow struct {
	survey.Progress
	// Owner is nil if no member has the partition.
	Owner *group.Member
	// Share is its lag against the greatest, in percent.
	Share float64
}

func (v *visit) group(id string) error {
	if err := v.caller.Require(auth.Describe, auth.Group(id)); err != nil {
		return err
	}
	g, err := v.Group(id)
	if err != nil {
		return err
	} else if g == nil {
		return notFound("there is no group %.300q", id)
	}
	page := &groupPage{groupRow: v.newGroupRow(*g)}
	v.Title, v.Page = "Group", page
	type place struct {
		topic string
		index int32
	}
	owners := map[place]*group.Member{}
	for i, member := range g.Members {
		maps.DeleteFunc(member.Assigned, func(topic string, _ []int32) bool { return v.Topic(topic) == nil || !v.seesTopic(topic) })
		for topic, partitions := range member.Assigned {
			for _, index := range partitions {
				owners[place{topic, index}] = &g.Members[i]
			}
		}
	}
	page.Listed = g.Members[:min(len(g.Members), maxMembers)]
	var greatest int64
	for _, p := range page.Progress {
		greatest = max(greatest, p.Lag)
	}
	var shown []survey.Progress
	shown, page.Pager, err = paginate(v, page.Progress)
	for _, p := range shown {
		page.Rows = append(page.Rows, progressRow{p, owners[place{p.Topic, p.Partition.Index}], percent(p.Lag, greatest)})
	}
	return err
}
