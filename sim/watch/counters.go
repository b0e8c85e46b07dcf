package watch

import (
	"math"

	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core"
	"quipu/core/base/codec"
	"quipu/core/cluster/image"
	"quipu/invariants/elections"
)

// producerIDBlock is how many producer ids a node takes at a time.
const producerIDBlock = 1000

// checkCounters judges what one Raft entry has done to a node's counters, and keeps them for the next.
func (w *Watcher) checkCounters(last *elections.Counters, view *core.View) {
	before, im := *last, view.Image
	*last = elections.Counters{Applied: view.Applied, Values: [...]int64{
		int64(im.NextProducerID), int64(im.LastBrokerEpoch), int64(im.DeletionCount), int64(im.Level()), int64(len(im.TopicList)), int64(len(im.NodeList)),
		int64(len(im.Defaults)), int64(len(im.GroupSettings)), int64(len(im.Access.Users)), int64(len(im.Access.ACLs)),
	}}
	if before.Applied == 0 || view.Applied != before.Applied+1 || before.Values == last.Values {
		return
	}
	var r image.Record
	if entry := w.Raft.Committed(view.Applied); entry != nil && entry.GetType() == pb.EntryNormal && codec.Unmarshal(entry.GetData(), &r) == nil {
		w.noteBrokenRule(elections.CheckCounters(&before, last, stepsOf(&r)))
	}
}

// stepsOf is for a record that has changed some counter. One that is refused or repeated changes none.
func stepsOf(r *image.Record) map[elections.Counter]elections.Step {
	type steps = map[elections.Counter]elections.Step
	by := func(least, most int64) elections.Step { return elections.Step{Least: least, Most: most} }
	anyway := by(math.MinInt64, math.MaxInt64)
	switch {
	case r.AllocateProducerIDs != nil:
		return steps{elections.ProducerIDs: by(producerIDBlock, producerIDBlock)}
	case r.RegisterBroker != nil:
		return steps{elections.BrokerEpochs: by(1, math.MaxInt64), elections.Nodes: by(0, 1), elections.FeatureLevel: by(0, math.MaxInt64)}
	case r.UnregisterBroker != nil:
		return steps{elections.Nodes: by(-1, -1)}
	case r.RaiseFeatureLevel != nil:
		return steps{elections.FeatureLevel: by(1, math.MaxInt64)}
	case r.CreateTopic != nil:
		return steps{elections.Topics: by(1, 1)}
	case r.DeleteTopic != nil:
		return steps{elections.Topics: by(-1, -1), elections.Deletions: by(1, 1)}
	case r.AlterConfigs != nil:
		return steps{elections.Defaults: anyway, elections.GroupSettings: by(-1, 1)}
	case r.AlterUser != nil:
		return steps{elections.Users: by(-1, 1)}
	case r.AlterACLs != nil:
		return steps{elections.ACLs: anyway}
	case r.CreateFirstUser != nil:
		return steps{elections.Users: by(1, 1), elections.ACLs: by(0, math.MaxInt64)}
	}
	return nil
}
