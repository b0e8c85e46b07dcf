package survey

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/group"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/membership"
	"quipu/core/coordinator/runtime"
	"quipu/core/coordinator/share"
)

// Group is a consumer group or a share group, and how far behind it is.
type Group struct {
	group.Summary
	Coordinator ids.Node
	// Progress is sorted by topic and partition.
	Progress []Progress
}

// Progress is a group's committed offset and lag in one partition.
type Progress struct {
	// Offset's Committed is ids.NoOffset in a partition that is assigned, and has no commit.
	group.Offset
	Topic string
	// Known says that the leader has answered. Otherwise the fields below are not set. End is the high watermark.
	Known bool
	End   ids.Offset
	// Lag counts the offsets still to be read, among those that still exist.
	// Without a commit, that is all of them.
	Lag int64
	// Missed counts the offsets after the commit that no longer exist.
	Missed int64
	// PastEnd says that the commit lies beyond the log's end, as after an unclean election.
	PastEnd bool
	// TimeLag is the age of the first record in Lag, if Timed: see [Survey.MeasureTimeLags].
	TimeLag time.Duration
	Timed   bool
	// Status is nil unless it is a share group's. Committed is then the start offset, and Lag counts the offsets that
	// are not settled. Only [Survey.Group] has the leader's part of it.
	Status *share.Status
	// next is the first offset in Lag.
	next ids.Offset
}

// IsShare reports whether it is a share group.
func (g Group) IsShare() bool { return g.Metadata.Type == membership.Share }

// HasCommit is false for a partition that is only assigned.
func (p Progress) HasCommit() bool { return p.Committed != ids.NoOffset }

// Lag adds up the partitions' lags, and reports whether all of them are known.
func (g *Group) Lag() (lag int64, known bool) {
	known = true
	for _, p := range g.Progress {
		lag, known = lag+p.Lag, known && p.Known
	}
	return lag, known
}

// Topics names those in which the group has offsets or assignments.
func (g *Group) Topics() (names []string) {
	for _, p := range g.Progress {
		names = append(names, p.Topic)
	}
	return slices.Compact(names)
}

// Groups computes the lag of each group in the answers, and sorts the groups by name. It reports
// whether the list is whole, which it is not if a coordinator is offline, did not answer or had too
// many groups.
func (s *Survey) Groups(answers Answers) (groups []Group, whole bool) {
	whole = true
	if offsets := s.Topic(meta.OffsetsTopic); offsets != nil {
		for _, p := range offsets.Partitions {
			answer := answers[p.Leader]
			whole = whole && !p.Offline() && (answer == nil || answer.Failure == "" && !answer.MoreGroups)
		}
	}
	topics := map[*monitor.Topic]bool{}
	for node, answer := range answers {
		for _, summary := range answer.Groups {
			if s.coordinator(summary.ID) != node {
				continue // a former coordinator, which may not know yet that it has been replaced
			}
			g := Group{Summary: summary, Coordinator: node}
			for _, p := range s.progressOf(&g) {
				if topic := s.byID[p.Partition.Topic]; topic != nil {
					p.Topic = topic.Name
					topics[topic], g.Progress = true, append(g.Progress, p)
				}
			}
			groups = append(groups, g)
		}
	}
	states := s.ReplicaStates(slices.Collect(maps.Keys(topics))...)
	for _, g := range groups {
		g.computeLag(states)
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.ID, b.ID) })
	return groups, whole
}

// progressOf lists a group's partitions, with what its coordinator knows of each.
func (s *Survey) progressOf(g *Group) (all []Progress) {
	if g.IsShare() {
		for _, status := range g.Shares {
			all = append(all, Progress{Offset: group.Offset{Partition: status.Partition, Committed: status.Stored.Start}, Status: &status})
		}
		return all
	}
	if len(g.Members) > 0 { // a coordinator of the first release sends assignments, but not Uncommitted
		g.FindUncommitted(s.catalogEntry)
	}
	for _, offset := range g.Offsets {
		all = append(all, Progress{Offset: offset})
	}
	for _, partition := range g.Uncommitted {
		all = append(all, Progress{Offset: group.Offset{Partition: partition, Committed: ids.NoOffset}})
	}
	return all
}

func (s *Survey) catalogEntry(name string) (_ catalog.Topic, exists bool) {
	if topic := s.Topic(name); topic != nil {
		return catalog.Topic{ID: topic.ID, Name: name, Partitions: int32(len(topic.Partitions))}, true
	}
	return catalog.Topic{}, false
}

func (g *Group) computeLag(states ReplicaStates) {
	for i := range g.Progress {
		p := &g.Progress[i]
		if leader := states.Leader(p.Partition); leader.Ready {
			p.Known, p.End = true, leader.Bounds.HighWatermark
			p.next = max(p.Committed, leader.Bounds.LogStartOffset)
			p.Lag = int64(max(p.End-p.next, 0))
			if p.PastEnd = p.Committed > leader.Bounds.LogEndOffset; p.HasCommit() {
				p.Missed = int64(max(leader.Bounds.LogStartOffset-p.Committed, 0))
			}
			if p.Status != nil { // records past the start offset may have been settled
				backlog := p.Status.Stored.Backlog(p.End)
				p.Lag, p.Missed = min(p.Lag, backlog), max(backlog-p.Lag, 0)
			}
		}
	}
	slices.SortFunc(g.Progress, func(a, b Progress) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition.Index, b.Partition.Index))
	})
}

// Group measures one group, and lists its members. It gives nil if there is no such group.
func (s *Survey) Group(id string) (*Group, error) {
	answer, err := s.askCoordinator(id, true)
	if err != nil {
		return nil, err
	}
	if groups, _ := s.Groups(Answers{s.coordinator(id): answer}); len(groups) > 0 {
		return &groups[0], nil
	}
	return nil, nil
}

// CommittedOffsets gives a group's committed offsets or start offsets, or none if there is no such group.
func (s *Survey) CommittedOffsets(id string) (map[ids.Partition]ids.Offset, error) {
	answer, err := s.askCoordinator(id, false)
	if err != nil {
		return nil, err
	}
	commits := map[ids.Partition]ids.Offset{}
	for _, summary := range answer.Groups {
		for _, offset := range summary.Offsets {
			commits[offset.Partition] = offset.Committed
		}
		for _, status := range summary.Shares {
			commits[status.Partition] = status.Stored.Start
		}
	}
	return commits, nil
}

func (s *Survey) askCoordinator(id string, withLeaders bool) (*monitor.Result, error) {
	if s.Topic(meta.OffsetsTopic) == nil {
		return &monitor.Result{}, nil
	}
	node := s.coordinator(id)
	if node == ids.NoNode {
		return nil, errors.New("the group has no coordinator just now")
	}
	answer := s.Ask(node, monitor.Query{Group: &id, Shares: withLeaders})
	if answer.Failure != "" {
		return nil, errors.New("the group's coordinator cannot be asked: " + answer.Failure)
	}
	return answer, nil
}

func (s *Survey) coordinator(id string) ids.Node {
	offsets := s.Topic(meta.OffsetsTopic)
	if offsets == nil {
		return ids.NoNode
	}
	return offsets.Partitions[runtime.PartitionForCount(id, len(offsets.Partitions))].Leader
}
