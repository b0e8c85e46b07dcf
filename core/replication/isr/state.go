package isr

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// State is all that the rules look at: one partition, as its leader sees it at one moment.
type State struct {
	// ISR is the in-sync replicas by the metadata, the leader included.
	ISR    []ids.Node
	MinISR int
	// PendingAdds are the followers that the leader has asked the controller to
	// add to the ISR, and that the controller may already have added.
	PendingAdds []ids.Node
	Followers   []Follower

	// LogEndOffset and DurableEndOffset are how far the leader has written and synced.
	LogEndOffset, DurableEndOffset ids.Offset
	HighWatermark                  ids.Offset
	// EpochStartOffset is where the log ended when this leader was elected.
	EpochStartOffset ids.Offset
	// PromisedLogStartOffset is the highest log start offset that DeleteRecords
	// may have confirmed to a client.
	PromisedLogStartOffset ids.Offset

	Now time.Duration
	// MaxLag is replica.lag.time.max.ms.
	MaxLag time.Duration
	Nodes  Nodes
	Guard  *guard.Guard
}

// Nodes is what the metadata says of the cluster's nodes.
type Nodes interface {
	// Node is nil for a node that is not registered.
	Node(ids.Node) *image.Node
	BrokerEpoch(ids.Node) ids.BrokerEpoch
}

// InISR reports whether the metadata has a node in the ISR.
func (s *State) InISR(node ids.Node) bool { return slices.Contains(s.ISR, node) }

// UnderMinISR reports whether the ISR is smaller than min.insync.replicas.
func (s *State) UnderMinISR() bool { return len(s.ISR) < s.MinISR }
