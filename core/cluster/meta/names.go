package meta

import (
	"quipu/core/cluster/image"
	"quipu/core/cluster/quorum"
)

// The cluster's state. Package image describes each of these.
type (
	// Image is the whole of it.
	Image = image.Image
	// Node is a node's latest registration.
	Node = image.Node
	// Topic is a topic and its partitions.
	Topic = image.Topic
	// Partition says who holds a partition and who may lead it.
	Partition = image.Partition
	// Delta says what a record did.
	Delta = image.Delta
)

// The parts of requests.
type (
	// Voter is a voter and its peer address.
	Voter = quorum.Peer
	// ISRProposal is a leader's wish for a new ISR.
	ISRProposal = image.ISRProposal
	// ReassignPartition starts, changes or cancels a partition's move.
	ReassignPartition = image.ReassignPartition
	// DataDirInfo is what a data folder shows besides its metadata.
	DataDirInfo = quorum.DataDirInfo
	// LogInfo is what a replica says of its log.
	LogInfo = image.LogInfo
	// ReplicaFailure is one failed replica.
	ReplicaFailure = image.ReplicaFailure
	// QuorumStatus is the controller's view of the Raft group.
	QuorumStatus = quorum.Status
	// ISRMember is a run of a node.
	ISRMember = image.ISRMember
	// Resource is a thing that has settings.
	Resource = image.Resource
	// ResourceKind is a kind of such thing.
	ResourceKind = image.ResourceKind
	// Edit changes one setting.
	Edit = image.Edit
	// Operation is a way to change a setting.
	Operation = image.Operation
)

// The kinds of resource, and the operations on settings.
const (
	TopicResource   = image.TopicResource
	ClusterResource = image.ClusterResource
	NodeResource    = image.NodeResource
	GroupResource   = image.GroupResource

	Set      = image.Set
	Delete   = image.Delete
	Append   = image.Append
	Subtract = image.Subtract
)

// The safeguards of which a partition's leader keeps the other half.
var (
	FencedStayOut   = image.FencedStayOut
	EligibleLeaders = image.EligibleLeaders
)

// CheckTopicName says why no topic can have the name, if none can.
func CheckTopicName(name string) error { return image.CheckTopicName(name) }
