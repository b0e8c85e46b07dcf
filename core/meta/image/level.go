package image

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/refusal"
)

var levelRaised = guard.NewMark("meta: the feature level is raised")

// Level is the cluster's feature level.
func (im *Image) Level() feature.Level { return im.FeatureLevel.OrInitial() }

// RequireLevel refuses what needs a higher feature level than the cluster has.
func (im *Image) RequireLevel(level feature.Level, what string) error {
	if im.Level() >= level {
		return nil
	}
	return refusal.New(kerr.UnsupportedVersion, "%s needs feature level %d, and the cluster has level %d until all its nodes are upgraded",
		what, level, im.Level())
}

// NeedsUpgrade reports whether a refusal is one of RequireLevel's.
func NeedsUpgrade(err error) bool { return errors.Is(err, kerr.UnsupportedVersion) }

// RaiseLevel says that every node knows a higher feature level.
type RaiseLevel struct {
	Level feature.Level `cbor:"1,keyasint"`
	// Epochs are the runs that said so, in the order of the image's nodes. The record
	// counts only while these are all the nodes: a later run may be of an older release.
	Epochs []ids.BrokerEpoch `cbor:"2,keyasint"`
}

func (r *RaiseLevel) apply(t *transition) error {
	im := t.image
	same := slices.EqualFunc(im.NodeList, r.Epochs, func(n *Node, epoch ids.BrokerEpoch) bool { return n.Epoch == epoch })
	if !same || r.Level <= im.Level() {
		return nil
	}
	t.guard.Reach(levelRaised)
	im.FeatureLevel, t.change.Level, t.change.All = r.Level, true, true
	for id, p := range im.Partitions {
		if p.Leader == ids.NoNode || len(p.LastKnown) > 0 {
			t.edit(id, func(d *draft) {
				d.Reports = nil                    // its replicas are to report anew, and say more
				for _, node := range d.LastKnown { // they left after all the others, which is all that the first level noted
					d.Departures = append(d.Departures, Departure{node, d.LeaderEpoch})
				}
			})
		}
	}
	return nil
}
