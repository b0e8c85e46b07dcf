package image

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// trustNeedsEvidence: a node that registers is trusted only if its folder remembers the
// cluster's last run of it. Since a crash costs a replica nothing, an empty folder or an
// old copy would otherwise stay eligible, and lead without the records that it once had.
var trustNeedsEvidence = guard.NewRule(30, "trust-needs-evidence", "KIP-966")

var (
	markLostLogs             = guard.NewMark("meta: a node registers without the logs of its last run")
	markUncleanRestart       = guard.NewMark("meta: a node registers after an unclean stop")
	markRestartBeforeFencing = guard.NewMark("meta: a node registers before its last run was fenced")
	markUnfenced             = guard.NewMark("meta: a fenced node comes back without a restart")
)

// RegisterBroker starts a run of a node, and ends the run before it.
type RegisterBroker struct {
	// Node is the registration, but for its epoch.
	Node Node `cbor:"1,keyasint"`
	// PreviousEpoch is the node's epoch as the sender knows it, or ids.NoBrokerEpoch.
	// The record counts only while that is still so. A repeat therefore does
	// nothing, and a dead run's late record cannot oust the run that followed it.
	PreviousEpoch ids.BrokerEpoch `cbor:"2,keyasint"`
	// CleanShutdownEpoch is the run that left a clean-shutdown marker, or ids.NoBrokerEpoch.
	CleanShutdownEpoch ids.BrokerEpoch `cbor:"3,keyasint"`
	// MaxLevel is the highest feature level that the run knows. Below the cluster's, it cannot register.
	MaxLevel feature.Level `cbor:"4,keyasint,omitempty"`

	// The rest is what the data folder shows, and counts from feature.Durability on.

	// KnownIncarnations are the earlier runs of the node whose logs it has.
	KnownIncarnations []uint64 `cbor:"5,keyasint,omitempty"`
	// WriteCachingTopics are the topics of which those may have acknowledged records without a sync.
	WriteCachingTopics []ids.Topic `cbor:"6,keyasint,omitempty"`
	// HasLogs says that it has any log at all.
	HasLogs bool `cbor:"7,keyasint,omitempty"`
}

// BrokerEpoch is a node's latest broker epoch, or ids.NoBrokerEpoch.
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
		t.guard.Reach(markUncleanRestart)
	}
	if im.Node(id).Available() {
		t.guard.Reach(markRestartBeforeFencing)
	}
	// Without its last run's logs, a node has either none or an older copy.
	last := im.Node(id)
	sameLogs := last == nil || slices.Contains(r.KnownIncarnations, last.IncarnationID) || !t.guard.Holds(trustNeedsEvidence)
	caching := map[ids.Topic]bool{}
	for _, topic := range r.WriteCachingTopics {
		caching[topic] = true
	}
	delete(im.UnregisteredEpochs, id)
	im.LastBrokerEpoch++
	node := r.Node
	node.Epoch = im.LastBrokerEpoch
	im.ResultCaches[id] = &ResultCache{Results: map[uint64]Result{}}
	t.updateNode(node, func(d *partitionChange) {
		d.removeFromISR(id)
		d.forgetLogInfo(id)
		switch {
		case im.Level() < feature.Durability:
			if !clean {
				d.removeFromELR(id)
			}
		case !sameLogs:
			d.handleLostLogs(id, r.HasLogs)
		case !clean && caching[d.topic]:
			d.removeFromELR(id)
		case len(d.Replicas) > 1:
			d.requireLogComparison(id)
		}
		if len(d.Replicas) == 1 && len(d.LastKnownELR) == 1 && !slices.Contains(d.Stale, id) { // there is no other log to compare with
			d.possibleLoss, d.LogStartOffset = true, 0
			d.setLeader(id)
		}
	})
	return nil
}

// handleLostLogs is for a withdrawn node whose logs are not those that it last had.
func (d *partitionChange) handleLostLogs(node ids.Node, hasLogs bool) {
	d.guard.Reach(markLostLogs)
	d.removeFromELR(node)
	d.forgetDepartures(node)
	if hasLogs { // no tombstone has waited for an older copy, so it could bring deleted keys back
		d.setStale(node)
		d.addUnaccounted(node)
	}
}

// updateNode stores a node's new state, and lets its partitions follow.
func (t *transition) updateNode(node Node, edit func(*partitionChange)) {
	t.image.putNode(node)
	t.delta.Nodes = true
	t.changePartitionsOn(node.ID, edit)
}

// FenceBroker says that the controller has lost touch with a run of a node.
type FenceBroker struct {
	Node  ids.Node        `cbor:"1,keyasint"`
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
}

func (r *FenceBroker) apply(t *transition) error {
	if old := t.image.Node(r.Node); old != nil && old.Epoch == r.Epoch && !old.Fenced {
		node := *old
		node.Fenced = true
		t.updateNode(node, func(d *partitionChange) { d.removeFromISR(node.ID) })
	}
	return nil
}

// UnfenceBroker is a fenced node's answer that it is still there. It has kept its
// data, so it stays eligible wherever it was.
type UnfenceBroker struct{}

func (*UnfenceBroker) apply(t *transition) error {
	if node := *t.image.Node(t.sender); node.Fenced {
		t.guard.Reach(markUnfenced)
		node.Fenced = false
		t.updateNode(node, func(*partitionChange) {})
	}
	return nil
}

// ControlledShutdown hands over the work of a node that is about to shut down.
type ControlledShutdown struct{}

func (*ControlledShutdown) apply(t *transition) error {
	node := *t.image.Node(t.sender)
	node.InControlledShutdown = true
	t.updateNode(node, func(d *partitionChange) { d.removeFromISR(node.ID) })
	return nil
}
