package image

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// trustNeedsEvidence: a node that registers stays electable only if its data folder knows the incarnation that
// the cluster last registered. A crash alone does not end eligibility, so an empty folder or an older copy
// would otherwise stay in the ELR, and lead without the records that the node once had.
var trustNeedsEvidence = guard.NewRule(30, "trust-needs-evidence", "KIP-966")

var (
	markLostLogs             = guard.NewMark("meta: a node registers without the logs of its last run")
	markUncleanRestart       = guard.NewMark("meta: a node registers after an unclean stop")
	markRestartBeforeFencing = guard.NewMark("meta: a node registers before its last run was fenced")
	markUnfenced             = guard.NewMark("meta: a fenced node comes back without a restart")
)

// RegisterBroker registers a new incarnation of a node under a new broker epoch, which ends the incarnation
// before it (KIP-631).
type RegisterBroker struct {
	// Node is the registration. Its Epoch is assigned when the record is applied.
	Node Node `cbor:"1,keyasint"`
	// PreviousEpoch is the node's broker epoch as the sender knows it, or ids.NoBrokerEpoch. The record is
	// ignored unless that is still current. So a retry does nothing, and a dead process's delayed record cannot
	// replace the registration of its successor.
	PreviousEpoch ids.BrokerEpoch `cbor:"2,keyasint"`
	// CleanShutdownEpoch is the broker epoch in the clean-shutdown file (KIP-966), or ids.NoBrokerEpoch.
	CleanShutdownEpoch ids.BrokerEpoch `cbor:"3,keyasint"`
	// MaxLevel is the highest feature level that the node supports. Below the cluster's level, it cannot
	// register.
	MaxLevel feature.Level `cbor:"4,keyasint,omitempty"`

	// The rest is what the data folder shows, and counts from feature.Durability on.

	// KnownIncarnations are the earlier incarnations whose logs the data folder has.
	KnownIncarnations []uint64 `cbor:"5,keyasint,omitempty"`
	// WriteCachingTopics are the topics in which those may have acknowledged records without an fsync. A node that
	// has lost its write-ahead log names ids.AllTopics.
	WriteCachingTopics []ids.Topic `cbor:"6,keyasint,omitempty"`
	// HasLogs says that the data folder has at least one partition's log.
	HasLogs bool `cbor:"7,keyasint,omitempty"`
}

// BrokerEpoch is a node's latest broker epoch, even if it has been unregistered, or ids.NoBrokerEpoch.
func (im *Image) BrokerEpoch(id ids.Node) ids.BrokerEpoch {
	if node := im.Node(id); node != nil {
		return node.Epoch
	}
	if epoch, ok := im.UnregisteredEpochs[id]; ok {
		return epoch
	}
	return ids.NoBrokerEpoch
}

func (r *RegisterBroker) apply(t *transition) error {
	im, id := t.image, r.Node.ID
	if r.PreviousEpoch != im.BrokerEpoch(id) || r.MaxLevel.OrInitial() < im.Level() {
		return nil
	}
	// A node that never ran had nothing to lose.
	clean := r.CleanShutdownEpoch == r.PreviousEpoch || r.PreviousEpoch == ids.NoBrokerEpoch
	if !clean {
		t.guard.Cover(markUncleanRestart)
	}
	if im.Node(id).Available() {
		t.guard.Cover(markRestartBeforeFencing)
	}
	// A node without the logs of its last incarnation has either none or an older copy.
	last := im.Node(id)
	sameLogs := last == nil || slices.Contains(r.KnownIncarnations, last.IncarnationID) || t.guard.DisabledBySimulator(trustNeedsEvidence)
	caching := map[ids.Topic]bool{}
	for _, topic := range r.WriteCachingTopics {
		caching[topic] = true
	}
	delete(im.UnregisteredEpochs, id)
	im.LastBrokerEpoch++
	node := r.Node
	node.Epoch = im.LastBrokerEpoch
	if im.Level() < feature.Listeners {
		node.Endpoints = nil // as an older release drops them
	}
	im.ResultCaches[id] = &ResultCache{Results: map[uint64]Result{}}
	t.updateNode(node, func(pc *partitionChange) {
		pc.removeFromISR(id)
		pc.forgetLogInfo(id)
		switch {
		case im.Level() < feature.Durability:
			if !clean {
				pc.removeFromELR(id)
			}
		case !sameLogs:
			pc.handleLostLogs(id, r.HasLogs)
		case !clean && (caching[pc.topic] || caching[ids.AllTopics]):
			pc.removeFromELR(id)
		case len(pc.Replicas) > 1:
			pc.requireLogComparison(id)
		}
		if len(pc.Replicas) == 1 && len(pc.LastKnownELR) == 1 && !slices.Contains(pc.Stale, id) { // there is no other log to compare with
			pc.possibleLoss, pc.LogStartOffset = true, 0
			pc.setLeader(id)
		}
	})
	return nil
}

// handleLostLogs is for a node, already out of the ISR, whose data folder is empty or an older copy.
func (pc *partitionChange) handleLostLogs(node ids.Node, hasLogs bool) {
	pc.guard.Cover(markLostLogs)
	pc.removeFromELR(node)
	pc.forgetDepartures(node)
	if hasLogs { // an older copy may have missed tombstones that are gone by now, and would bring deleted keys back
		pc.setStale(node)
		pc.addUnaccounted(node)
	}
}

// updateNode stores a node's new registration, and applies change to each partition that it has a replica of.
// Any of those that lacks a leader gets an election.
func (t *transition) updateNode(node Node, change func(*partitionChange)) {
	t.image.putNode(node)
	t.delta.Nodes = true
	t.changePartitionsOn(node.ID, change)
}

// FenceBroker says that the controller has lost touch with a node at that broker epoch. The node loses its
// leaderships and leaves every ISR.
type FenceBroker struct {
	Node  ids.Node        `cbor:"1,keyasint"`
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
}

func (r *FenceBroker) apply(t *transition) error {
	if old := t.image.Node(r.Node); old != nil && old.Epoch == r.Epoch && !old.Fenced {
		node := *old
		node.Fenced = true
		t.updateNode(node, func(pc *partitionChange) { pc.removeFromISR(node.ID) })
	}
	return nil
}

// UnfenceBroker is a fenced node's request to be available again. It has not restarted, so it stays in every
// ELR that it is in, and may be elected at once.
type UnfenceBroker struct{}

func (*UnfenceBroker) apply(t *transition) error {
	if node := *t.image.Node(t.sender); node.Fenced {
		t.guard.Cover(markUnfenced)
		node.Fenced = false
		t.updateNode(node, func(*partitionChange) {})
	}
	return nil
}

// ControlledShutdown takes the sender out of every leadership and ISR before it stops, so that clients need not
// wait for its session to expire.
type ControlledShutdown struct{}

func (*ControlledShutdown) apply(t *transition) error {
	node := *t.image.Node(t.sender)
	node.InControlledShutdown = true
	t.updateNode(node, func(pc *partitionChange) { pc.removeFromISR(node.ID) })
	return nil
}
