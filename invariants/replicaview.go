package invariants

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

// NodeState is what the metadata says of a node.
type NodeState struct {
	ID               ids.Node
	Epoch            ids.BrokerEpoch
	Fenced, Stopping bool
}

// PartitionState is what the metadata says of a partition.
type PartitionState struct {
	ID ids.Partition
	// Name is the topic's name and the partition's index, for messages.
	Name                               string
	Replicas, ISR, Eligible, LastKnown []ids.Node
	// Restarted are the eligible replicas that must compare logs before they lead.
	Restarted, Stale []ids.Node
	Leader           ids.Node
	LeaderEpoch      ids.LeaderEpoch
	// LossEpoch is the epoch of the last election that reported possible loss, or ids.NoEpoch.
	LossEpoch ids.LeaderEpoch
	TopicConfig
}

// TopicConfig are the settings that say what a partition has been promised.
type TopicConfig struct {
	MinISR int
	// Durable is false if write.caching may ever be in force, and Unclean is unclean.leader.election.enable.
	Durable, Unclean bool
	Compacted        bool
	// RetentionMs and RetentionBytes are negative where they delete nothing.
	RetentionMs, RetentionBytes int64
	DeleteRetentionMs           int64
	// Recreated says that a topic of this name was deleted, whose producers go on from
	// where they were. ProducersExpire says that one may be forgotten within the run.
	Recreated, ProducersExpire bool
}

// electable reports whether the node could lead without a comparison of logs.
func (p *PartitionState) electable(node ids.Node) bool {
	return p.Leader == node || slices.Contains(p.ISR, node) || slices.Contains(p.Eligible, node)
}

// ReplicaState is what a node believes of one of its replicas.
type ReplicaState struct {
	Partition ids.Partition
	// Ready is false while the offsets are unknown. Failed is true from a failure
	// of the log until it is opened again. A Closed log is not ready, but has the
	// offsets at which its node's stop left it.
	Ready, Failed, Closed, Leading                                bool
	LeaderEpoch                                                   ids.LeaderEpoch
	LogStartOffset, LastStableOffset, HighWatermark, LogEndOffset ids.Offset
	// EpochStartOffset is where a leader's own records begin, which may be past End.
	EpochStartOffset ids.Offset
	// WaitsFor are the replicas without which a leader commits nothing.
	WaitsFor []ids.Node
}

func (s *ReplicaState) equal(t *ReplicaState) bool {
	return s.Ready == t.Ready && s.Failed == t.Failed && s.Closed == t.Closed && s.Leading == t.Leading && s.LeaderEpoch == t.LeaderEpoch &&
		slices.Equal(s.WaitsFor, t.WaitsFor) && s.LogStartOffset == t.LogStartOffset && s.LastStableOffset == t.LastStableOffset && s.HighWatermark == t.HighWatermark && s.LogEndOffset == t.LogEndOffset
}

// Storage lets a checker read a node's disk, whether or not the node is running.
type Storage interface {
	// Changes has a new value whenever Segments may have something new to show.
	Changes(ids.Partition) uint64
	// Segments gives a partition's segment files, in order of their names.
	Segments(ids.Partition) []Segment
	// SetAside gives the segment files of a partition that the node has set aside.
	SetAside(ids.Partition) []Segment
}

// Segment is one file of record batches.
type Segment struct {
	Name string
	// BaseOffset is the offset in the name.
	BaseOffset ids.Offset
	Bytes      []byte
	// Edition stays the same for as long as the file only grows.
	Edition uint64
}
