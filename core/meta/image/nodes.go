package image

import (
	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
)

var (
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
	delete(im.Removed, id)
	im.LastBrokerEpoch++
	node := r.Node
	node.Epoch = im.LastBrokerEpoch
	im.Ledgers[id] = &Ledger{Results: map[uint64]Result{}}
	t.updateNode(node, func(d *draft) {
		d.withdraw(id)
		d.forgetReport(id)
		if !clean {
			d.distrust(id)
		}
		if len(d.Replicas) == 1 && len(d.LastKnown) == 1 { // there is no other log to compare with
			d.doubtful = true
			d.lead(id)
		}
	})
	return nil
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
