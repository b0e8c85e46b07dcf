package replicas

import (
	"slices"

	"quipu/core/base/ids"
)

// Metadata is the cluster's state as one node has applied it.
type Metadata struct {
	// Applied is the index of the last Raft entry in it.
	Applied    uint64
	Nodes      []NodeState
	Partitions []PartitionState
	// InitialFeatureLevel says that the cluster is at the first feature level, which trusts no crashed replica.
	InitialFeatureLevel bool
	// AvailableRacks has the rack of each node that has one, is available and is not cordoned.
	AvailableRacks map[ids.Node]string
}

// Node gives what the metadata says of a node, and whether that is registered.
func (m *Metadata) Node(id ids.Node) (NodeState, bool) {
	if i := slices.IndexFunc(m.Nodes, func(n NodeState) bool { return n.ID == id }); i >= 0 {
		return m.Nodes[i], true
	}
	return NodeState{}, false
}

// IsAvailable reports whether a node is registered, and neither fenced nor stopping.
func (m *Metadata) IsAvailable(node ids.Node) bool {
	return slices.ContainsFunc(m.Nodes, func(n NodeState) bool { return n.ID == node && !n.Fenced && !n.Stopping })
}

// NodeState is what the metadata says of a node.
type NodeState struct {
	ID                         ids.Node
	Epoch                      ids.BrokerEpoch
	Fenced, Stopping, Cordoned bool
}

// PartitionState is what the metadata says of a partition.
type PartitionState struct {
	ID ids.Partition
	// Name is the topic's name and the partition's index, for messages.
	Name string
	// Eligible and LastKnown are the eligible leader replicas and the last known ones, of KIP-966.
	Replicas, ISR, Eligible, LastKnown []ids.Node
	// Restarted are the eligible replicas that must compare logs before they lead.
	// Stale are the replicas that must discard their logs.
	Restarted, Stale []ids.Node
	Leader           ids.Node
	LeaderEpoch      ids.LeaderEpoch
	// LossEpoch is the epoch of the last election that reported possible loss, or ids.NoEpoch.
	LossEpoch      ids.LeaderEpoch
	PartitionEpoch ids.PartitionEpoch
	// From and To are the replicas before and after a reassignment that is in progress, or nil.
	From, To []ids.Node
	// AppliedMinISR is the minimum that the broker goes by. It is to be checked, and is no term of any promise.
	AppliedMinISR int
	TopicConfig
}

// Electable reports whether the node leads, or could be elected in an election that reports no loss.
func (p *PartitionState) Electable(node ids.Node) bool {
	return p.Leader == node || slices.Contains(p.ISR, node) || slices.Contains(p.Eligible, node)
}

// TopicConfig is the settings that decide what a partition has been promised. They come from
// package terms, never from a broker. Where one may have had several values, it has the weakest.
type TopicConfig struct {
	// MinISR is the least that min.insync.replicas may have been, and GreatestMinISR the most.
	MinISR, GreatestMinISR int
	// Durable is false if write.caching may have been in force. Unclean is unclean.leader.election.enable.
	Durable, Unclean bool
	// Compacted and Imported each allow gaps between batches.
	Compacted, Imported bool
	// RetentionMs and RetentionBytes are negative where they delete nothing.
	RetentionMs, RetentionBytes           int64
	DeleteRetentionMs, MinCompactionLagMs int64
	// Recreated says that an earlier topic of this name was deleted, so a producer's first sequence number need not be 0.
	Recreated bool
	// ProducersExpire says that a replica may forget a producer during the run.
	ProducersExpire bool
}

// ReplicaState is what a node believes of one of its replicas.
type ReplicaState struct {
	Partition ids.Partition
	// Ready is false while the offsets are unknown. Failed is true from a failure
	// of the log until it is opened again. A Closed log is not ready, but has the
	// offsets at which its node's shutdown left it.
	Ready, Failed, Closed, Leading                                bool
	LeaderEpoch                                                   ids.LeaderEpoch
	LogStartOffset, LastStableOffset, HighWatermark, LogEndOffset ids.Offset
	// NextOffset is past LogEndOffset while batches that have been appended are still being written.
	NextOffset ids.Offset
	// EpochStartOffset is where a leader's own records begin. It is past LogEndOffset
	// while batches that the leader fetched as a follower are still being written.
	EpochStartOffset ids.Offset
	// WaitsFor are the replicas without which a leader does not advance its high watermark: Kafka's maximal ISR.
	WaitsFor []ids.Node
}

func (s *ReplicaState) equal(t *ReplicaState) bool {
	return s.Ready == t.Ready && s.Failed == t.Failed && s.Closed == t.Closed && s.Leading == t.Leading && s.LeaderEpoch == t.LeaderEpoch &&
		s.LogStartOffset == t.LogStartOffset && s.LastStableOffset == t.LastStableOffset && s.HighWatermark == t.HighWatermark &&
		s.LogEndOffset == t.LogEndOffset && slices.Equal(s.WaitsFor, t.WaitsFor)
}
