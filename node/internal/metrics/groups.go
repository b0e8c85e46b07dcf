package metrics

import (
	"slices"
	"strconv"

	"quipu/core/api/monitor"
	"quipu/core/protocol/auth"
	"quipu/node/internal/survey"
)

// writeGroups writes the lags of only the groups that this node coordinates, so a sum over the nodes
// counts each once. It reports whether no lag is missing.
func (p *exposition) writeGroups(s *survey.Survey, caller *auth.Caller) (all bool) {
	own := s.Ask(s.Self, monitor.Query{Groups: true})
	groups, _ := s.Groups(survey.Answers{s.Self: own})
	groups = slices.DeleteFunc(groups, func(g survey.Group) bool { return !caller.May(auth.Describe, auth.Group(g.ID)) })
	all = own.Failure == "" && !own.MoreGroups
	committed := slices.Clone(groups)
	for i := range groups {
		g := &groups[i]
		all = all && !slices.ContainsFunc(g.Progress, func(at survey.Progress) bool { return !at.Known })
		g.Progress = slices.DeleteFunc(g.Progress, func(at survey.Progress) bool { return !at.Known || !caller.May(auth.Describe, auth.Topic(at.Topic)) })
		committed[i].Progress = slices.DeleteFunc(slices.Clone(g.Progress), func(at survey.Progress) bool { return !at.HasCommit() })
	}
	s.MeasureTimeLags(committed...)

	p.beginFamily("gauge", "group_members", "Members of a group that this node coordinates.")
	for _, g := range groups {
		p.sample("", float64(g.Size), "group", g.ID)
	}
	p.writeByPartition("group_lag", "Offsets between such a group's commit and the high watermark.", committed,
		func(at *survey.Progress) (float64, bool) { return float64(at.Lag), true })
	untimed := 0
	p.writeByPartition("group_lag_seconds", "Age of the first record among them, or 0 if there is none.", committed,
		func(at *survey.Progress) (float64, bool) {
			if !at.Timed {
				untimed++
			}
			return float64(at.TimeLag.Milliseconds()) / 1000, at.Timed
		})
	p.writeByPartition("group_missed_records", "Offsets between the commit and the log start offset: deleted before the group read them.", committed,
		func(at *survey.Progress) (float64, bool) { return float64(at.Missed), true })
	p.writeByPartition("group_backlog_records", "Offsets in a partition that is assigned to a member of the group, and has no commit.", groups,
		func(at *survey.Progress) (float64, bool) { return float64(at.Lag), !at.HasCommit() })
	p.gauge("scrape_missing_timestamps", "Partitions that have a lag in this scrape, but no lag in seconds.", float64(untimed))
	return all
}

// writeByPartition adds a family with a series for each of the groups' partitions that has a value.
func (p *exposition) writeByPartition(name, help string, groups []survey.Group, valueOf func(*survey.Progress) (value float64, has bool)) {
	p.beginFamily("gauge", name, help)
	for _, g := range groups {
		label := labelValue(g.ID)
		for i := range g.Progress {
			at := &g.Progress[i]
			if value, has := valueOf(at); has {
				p.sample("", value, "group", label, "topic", at.Topic, "partition", strconv.Itoa(int(at.Partition.Index)))
			}
		}
	}
}
