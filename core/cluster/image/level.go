package image

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

var markLevelRaised = guard.NewMark("meta: the feature level is raised")

// Level is the cluster's feature level.
func (im *Image) Level() feature.Level { return im.FeatureLevel.OrInitial() }

// RequireLevel refuses what needs a higher feature level than the cluster has.
func (im *Image) RequireLevel(level feature.Level, what string) error {
	if im.Level() >= level {
		return nil
	}
	return apierr.New(kerr.UnsupportedVersion, "%s needs feature level %d, and the cluster has level %d until all its nodes are upgraded",
		what, level, im.Level())
}

// NeedsUpgrade reports whether a refusal is one of RequireLevel's.
func NeedsUpgrade(err error) bool { return errors.Is(err, kerr.UnsupportedVersion) }

// RaiseFeatureLevel says that every node knows a higher feature level.
type RaiseFeatureLevel struct {
	Level feature.Level `cbor:"1,keyasint"`
	// BrokerEpochs are the runs that said so, in the order of the image's nodes. The record
	// counts only while these are all the nodes: a later run may be of an older release.
	BrokerEpochs []ids.BrokerEpoch `cbor:"2,keyasint"`
}

func (r *RaiseFeatureLevel) apply(t *transition) error {
	im := t.image
	same := slices.EqualFunc(im.NodeList, r.BrokerEpochs, func(n *Node, epoch ids.BrokerEpoch) bool { return n.Epoch == epoch })
	if !same || r.Level <= im.Level() {
		return nil
	}
	t.guard.Reach(markLevelRaised)
	im.FeatureLevel, t.delta.Level, t.delta.All = r.Level, true, true
	for id, p := range im.Partitions {
		if p.Leader == ids.NoNode || len(p.LastKnownELR) > 0 {
			t.changePartition(id, func(d *partitionChange) {
				d.LogInfos = nil                      // its replicas are to report anew, and say more
				for _, node := range d.LastKnownELR { // they left after all the others, which is all that the first level noted
					d.Departures = append(d.Departures, Departure{node, d.LeaderEpoch})
				}
			})
		}
	}
	return nil
}
