package recovery

import (
	"cmp"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// Fate is what a recovery leaves of one partition.
type Fate string

// The fates, from the best to the worst.
const (
	// InSync: a survivor had every acknowledged record, as of the metadata that is left.
	InSync Fate = "in_sync"
	// Behind: the survivors' replicas were out of sync.
	Behind Fate = "behind"
	// Unknown: a survivor has a log that the metadata does not give it. The node will set that aside.
	Unknown Fate = "set_aside"
	// Gone: no survivor has a replica.
	Gone Fate = "lost"
)

var fates = []Fate{InSync, Behind, Unknown, Gone}

// Outcome is the fate of one partition, or of one log that is [Unknown].
type Outcome struct {
	Topic string
	Index int32
	Fate  Fate
	// On are the survivors that have a copy.
	On []ids.Node
	// EndOffset is the furthest that one of those is known to be synced, or ids.NoOffset if none is in the plan's folders.
	EndOffset ids.Offset
}

// Outcomes lists what the recovery leaves of each partition, the worst last.
func (p *Plan) Outcomes() (outcomes []Outcome) {
	ends := map[ids.Partition]ids.Offset{}
	for _, f := range p.Folders {
		for _, log := range f.logs {
			switch state := p.Image.Partition(log.Partition); {
			case state != nil && slices.Contains(state.Replicas, f.Node):
				ends[log.Partition] = max(ends[log.Partition], log.SyncedEndOffset())
			case state != nil || !p.Image.Released(f.Node, log.Partition, log.Topic):
				outcomes = append(outcomes, Outcome{log.Topic, log.Partition.Index, Unknown, []ids.Node{f.Node}, log.SyncedEndOffset()})
			}
		}
	}
	for id, state := range p.Image.Partitions {
		o := Outcome{Topic: p.Image.TopicByID(id.Topic).Name, Index: id.Index, Fate: p.fateOf(state), EndOffset: ids.NoOffset}
		o.On = slices.DeleteFunc(slices.Clone(state.Replicas), func(node ids.Node) bool { return !p.survives(node) })
		if slices.ContainsFunc(p.Folders, func(f *Folder) bool { return slices.Contains(o.On, f.Node) }) {
			o.EndOffset = ends[id]
		}
		outcomes = append(outcomes, o)
	}
	slices.SortStableFunc(outcomes, func(a, b Outcome) int { return cmp.Compare(slices.Index(fates, a.Fate), slices.Index(fates, b.Fate)) })
	return outcomes
}

func (p *Plan) fateOf(state *image.Partition) Fate {
	switch {
	case slices.ContainsFunc(slices.Concat(state.ISR, state.ELR), p.survives):
		return InSync
	case slices.ContainsFunc(state.Replicas, p.survives):
		return Behind
	}
	return Gone
}
