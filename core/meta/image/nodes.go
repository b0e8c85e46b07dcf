package image

import (
	"slices"

	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
)

// trustNeedsEvidence: a node that registers is trusted only if its folder remembers the
// cluster's last run of it. Since a crash costs a replica nothing, an empty folder or an
// old copy would otherwise stay eligible, and lead without the records that it once had.
var trustNeedsEvidence = guard.NewRule(30, "trust-needs-evidence", "KIP-966")

var (
	otherFolder    = guard.NewMark("meta: a node registers without the logs of its last run")
	uncleanRestart = guard.NewMark("meta: a node registers after an unclean stop")
	liveRestart    = guard.NewMark("meta: a node registers before its last run was fenced")
	unfenced       = guard.NewMark("meta: a fenced node comes back without a restart")
)

// Register starts a run of a node, and ends the run before it.
type Register struct {
	// Node is the registration, but for its epoch.
	Node Node `cbor:"1,keyasint"`
	// Replaces is the node's epoch as the sender knows it, or ids.NoBrokerEpoch.
	// The record counts only while that is still so. A repeat therefore does
	// nothing, and a dead run's late record cannot oust the run that followed it.
	Replaces ids.BrokerEpoch `cbor:"2,keyasint"`
	// CleanEpoch is the run that left a clean-shutdown marker, or ids.NoBrokerEpoch.
	CleanEpoch ids.BrokerEpoch `cbor:"3,keyasint"`
	// Level is the highest feature level that the run knows. Below the cluster's, it cannot register.
	Level feature.Level `cbor:"4,keyasint,omitempty"`

	// The rest is what the data folder shows, and counts from feature.Durability on.

	// Runs are the earlier runs of the node whose logs it has.
	Runs []uint64 `cbor:"5,keyasint,omitempty"`
	// Caching are the topics of which those may have acknowledged records without a sync.
	Caching []ids.Topic `cbor:"6,keyasint,omitempty"`
	// HasLogs says that it has any log at all.
	HasLogs bool `cbor:"7,keyasint,omitempty"`
}

// EpochOf is a node's latest broker epoch, or ids.NoBrokerEpoch.
func (im *Image) EpochOf(id ids.Node) ids.BrokerEpoch {
	if node := im.Node(id); node != nil {
		return node.Epoch
	}
	if epoch, ok := im.Removed[id]; ok {
		return epoch
	}
	return ids.NoBrokerEpoch
}

func (r *Register) apply(t *transition) error {
	im, id := t.image, r.Node.ID
	if r.Replaces != im.EpochOf(id) || r.Level.OrInitial() < im.Level() {
		return nil
	}
	// A node that never ran had nothing to lose.
	clean := r.CleanEpoch == r.Replaces || r.Replaces == ids.NoBrokerEpoch
	if !clean {
		t.guard.Reach(uncleanRestart)
	}
	if im.Node(id).Available() {
		t.guard.Reach(liveRestart)
	}
	// Without its last run's logs, a node has either none or an older copy.
	last := im.Node(id)
	sameLogs := last == nil || slices.Contains(r.Runs, last.Run) || !t.guard.Holds(trustNeedsEvidence)
	caching := map[ids.Topic]bool{}
	for _, topic := range r.Caching {
		caching[topic] = true
	}
	delete(im.Removed, id)
	im.LastBrokerEpoch++
	node := r.Node
	node.Epoch = im.LastBrokerEpoch
	im.Ledgers[id] = &Ledger{Results: map[uint64]Result{}}
	t.updateNode(node, func(d *draft) {
		d.withdraw(id)
		d.forgetReport(id)
		switch {
		case im.Level() < feature.Durability:
			if !clean {
				d.distrust(id)
			}
		case !sameLogs:
			d.distrustFolder(id, r.HasLogs)
		case !clean && caching[d.topic]:
			d.distrust(id)
		case len(d.Replicas) > 1:
			d.restart(id)
		}
		if len(d.Replicas) == 1 && len(d.LastKnown) == 1 && !slices.Contains(d.Stale, id) { // there is no other log to compare with
			d.doubtful, d.LogStart = true, 0
			d.lead(id)
		}
	})
	return nil
}

// distrustFolder is for a withdrawn node whose logs are not those that it last had.
func (d *draft) distrustFolder(node ids.Node, hasLogs bool) {
	d.guard.Reach(otherFolder)
	d.distrust(node)
	d.forgetDepartures(node)
	if hasLogs { // no tombstone has waited for an older copy, so it could bring deleted keys back
		d.markStale(node)
		d.markUnaccounted(node)
	}
}

// updateNode stores a node's new state, and lets its partitions follow.
func (t *transition) updateNode(node Node, edit func(*draft)) {
	t.image.putNode(node)
	t.change.Nodes = true
	t.editAllOf(node.ID, edit)
}

// Fence says that the controller has lost touch with a run of a node.
type Fence struct {
	Node  ids.Node        `cbor:"1,keyasint"`
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
}

func (r *Fence) apply(t *transition) error {
	if old := t.image.Node(r.Node); old != nil && old.Epoch == r.Epoch && !old.Fenced {
		node := *old
		node.Fenced = true
		t.updateNode(node, func(d *draft) { d.withdraw(node.ID) })
	}
	return nil
}

// Unfence is a fenced node's answer that it is still there. It has kept its
// data, so it stays eligible wherever it was.
type Unfence struct{}

func (*Unfence) apply(t *transition) error {
	if node := *t.image.Node(t.from); node.Fenced {
		t.guard.Reach(unfenced)
		node.Fenced = false
		t.updateNode(node, func(*draft) {})
	}
	return nil
}

// Stop hands over the work of a node that is about to shut down.
type Stop struct{}

func (*Stop) apply(t *transition) error {
	node := *t.image.Node(t.from)
	node.Stopping = true
	t.updateNode(node, func(d *draft) { d.withdraw(node.ID) })
	return nil
}
