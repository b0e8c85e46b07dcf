package survey

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"quipu/core/group"
	"quipu/core/ids"
	"quipu/core/journal"
	"quipu/core/meta"
	"quipu/core/vitals"
)

// Group is a consumer group, and how far behind it is.
type Group struct {
	group.Summary
	Coordinator ids.Node
	// Progress is sorted by topic and partition.
	Progress []Progress
}

// Progress is a group's place in one partition.
type Progress struct {
	group.Offset
	Topic string
	// Known says that the leader has answered. Without it the rest is unknown.
	Known bool
	End   ids.Offset
	// Lag counts the offsets still to be read, among those that still exist.
	Lag int64
}

// Lag adds up the partitions' lags, and reports whether all of them are known.
func (g *Group) Lag() (lag int64, known bool) {
	known = true
	for _, p := range g.Progress {
		lag, known = lag+p.Lag, known && p.Known
	}
	return lag, known
}

// Topics names those in which the group has offsets.
func (g *Group) Topics() (names []string) {
	for _, p := range g.Progress {
		names = append(names, p.Topic)
	}
	return slices.Compact(names)
}

// Groups measures the groups in the answers, and sorts them by name. It reports
// whether those are all that the nodes should have had.
func (s *Survey) Groups(answers Answers) (groups []Group, whole bool) {
	whole = true
	if offsets := s.Topic(meta.OffsetsTopic); offsets != nil {
		for _, p := range offsets.Partitions {
			answer := answers[p.Leader]
			whole = whole && !p.Offline() && (answer == nil || answer.Failure == "" && !answer.MoreGroups)
		}
	}
	topics := map[*vitals.Topic]bool{}
	for node, answer := range answers {
		for _, summary := range answer.Groups {
			if s.coordinator(summary.ID) != node {
				continue // it was deposed, and may not know yet
			}
			g := Group{Summary: summary, Coordinator: node}
			for _, offset := range summary.Offsets {
				if topic := s.byID[offset.Partition.Topic]; topic != nil {
					topics[topic], g.Progress = true, append(g.Progress, Progress{Offset: offset, Topic: topic.Name})
				}
			}
			groups = append(groups, g)
		}
	}
	positions := s.Positions(slices.Collect(maps.Keys(topics))...)
	for _, g := range groups {
		g.measure(positions)
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.ID, b.ID) })
	return groups, whole
}

func (g *Group) measure(positions Positions) {
	for i := range g.Progress {
		p := &g.Progress[i]
		if leader := positions.Leader(p.Partition); leader.Ready {
			p.Known, p.End = true, leader.Bounds.HighWatermark
			p.Lag = int64(max(p.End-max(p.Committed, leader.Bounds.Start), 0))
		}
	}
	slices.SortFunc(g.Progress, func(a, b Progress) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition.Index, b.Partition.Index))
	})
}

// Group measures one group, and lists its members. It gives nil if there is no such group.
func (s *Survey) Group(id string) (*Group, error) {
	if s.Topic(meta.OffsetsTopic) == nil {
		return nil, nil
	}
	node := s.coordinator(id)
	if node == ids.NoNode {
		return nil, errors.New("the group has no coordinator just now")
	}
	answer := s.Ask(node, vitals.Question{Group: &id})
	if answer.Failure != "" {
		return nil, errors.New(answer.Failure)
	}
	if groups, _ := s.Groups(Answers{node: answer}); len(groups) > 0 {
		return &groups[0], nil
	}
	return nil, nil
}

func (s *Survey) coordinator(id string) ids.Node {
	offsets := s.Topic(meta.OffsetsTopic)
	if offsets == nil {
		return ids.NoNode
	}
	return offsets.Partitions[journal.PartitionAmong(id, len(offsets.Partitions))].Leader
}
