package cluster

import (
	"strconv"

	"quipu/core"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/invariants/replicas"
)

// Metadata copies a view's metadata image, which must not be nil, into the checkers' plain
// data. Unless configOf is nil, it says what a topic's settings promise at a replication factor.
func Metadata(view *core.View, configOf func(*meta.Topic, int) replicas.TopicConfig) replicas.Metadata {
	image := view.Image
	m := replicas.Metadata{Applied: view.Applied, AvailableRacks: availableRacks(image), InitialFeatureLevel: image.Level() == feature.Initial}
	for _, n := range image.Nodes() {
		m.Nodes = append(m.Nodes, replicas.NodeState{ID: n.ID, Epoch: n.Epoch, Fenced: n.Fenced, Stopping: n.InControlledShutdown, Cordoned: image.Cordoned(n.ID)})
	}
	for _, topic := range image.Topics() {
		for i, p := range topic.Partitions {
			id := ids.Partition{Topic: topic.ID, Index: int32(i)}
			factor, config := len(p.Replicas), replicas.TopicConfig{}
			var from, to []ids.Node
			if p.Reassignment != nil {
				factor, from, to = len(p.Reassignment.From), p.Reassignment.From, p.Reassignment.To
			}
			if configOf != nil {
				config = configOf(topic, factor)
			}
			m.Partitions = append(m.Partitions, replicas.PartitionState{
				ID: id, Name: topic.Name + "-" + strconv.Itoa(i), TopicConfig: config,
				Replicas: p.Replicas, ISR: p.ISR, Eligible: p.ELR, LastKnown: p.LastKnownELR, Restarted: p.RestartedELR, Stale: p.Stale,
				Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, LossEpoch: p.PossibleLossEpoch,
				PartitionEpoch: p.PartitionEpoch, From: from, To: to, AppliedMinISR: image.MinISR(id),
			})
		}
	}
	return m
}

// availableRacks gives the rack of each node that has one and may be given new replicas.
func availableRacks(image *meta.Image) (racks map[ids.Node]string) {
	for _, n := range image.Nodes() {
		if n.Rack != "" && n.Available() && !image.Cordoned(n.ID) {
			if racks == nil {
				racks = map[ids.Node]string{}
			}
			racks[n.ID] = n.Rack
		}
	}
	return racks
}

// AppendReplicaStates copies the roles and offsets of a view's replicas into the checkers' plain data.
func AppendReplicaStates(states []replicas.ReplicaState, view *core.View) []replicas.ReplicaState {
	for i := range view.Replicas {
		v := &view.Replicas[i]
		states = append(states, replicas.ReplicaState{
			Partition: v.Partition, Ready: v.Ready, Failed: v.Failed, Closed: v.Closed, Leading: v.Leading, LeaderEpoch: v.LeaderEpoch,
			LogStartOffset: v.LogStartOffset, LastStableOffset: v.LastStableOffset, HighWatermark: v.HighWatermark, LogEndOffset: v.LogEndOffset,
			NextOffset: v.NextOffset, EpochStartOffset: v.EpochStartOffset, WaitsFor: v.MaximalISR,
		})
	}
	return states
}
