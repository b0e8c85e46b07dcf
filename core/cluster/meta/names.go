package meta

import (
	"quipu/core/cluster/image"
	"quipu/core/cluster/quorum"
)

// The cluster's state. Package image describes each of these.
type (
	// Image is all of it.
	Image = image.Image
	// Node is a node's latest registration.
	Node = image.Node
	// Topic is a topic and its partitions.
	Topic = image.Topic
	// Partition says which nodes hold a partition and which may lead it.
	Partition = image.Partition
	// Delta says what a record changed.
	Delta = image.Delta
)

// The parts of requests.
type (
	// Voter is a voter and its peer address.
	Voter = quorum.Peer
	// ISRProposal is a leader's request to shrink or expand an ISR.
	ISRProposal = image.ISRProposal
	// ReassignPartition starts, redirects or cancels a reassignment.
	ReassignPartition = image.ReassignPartition
	// DataDirInfo is what a data folder holds besides the metadata.
	DataDirInfo = quorum.DataDirInfo
	// LogInfo is what a replica reports of its log for an election.
	LogInfo = image.LogInfo
	// ReplicaFailure is one failed replica.
	ReplicaFailure = image.ReplicaFailure
	// QuorumStatus is the controller's view of the Raft group.
	QuorumStatus = quorum.Status
	// ISRMember is a replica in a proposed ISR, with its broker epoch.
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

// The safeguards that a partition's leader enforces too.
var (
	FencedStayOut   = image.FencedStayOut
	EligibleLeaders = image.EligibleLeaders
)

// CheckTopicName says why no topic can have the name, if none can.
func CheckTopicName(name string) error { return image.CheckTopicName(name) }
