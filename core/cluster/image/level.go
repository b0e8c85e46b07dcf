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

// RequireLevel returns UNSUPPORTED_VERSION if what needs a higher feature level than the cluster has.
func (im *Image) RequireLevel(level feature.Level, what string) error {
	if im.Level() >= level {
		return nil
	}
	return apierr.New(kerr.UnsupportedVersion, "%s needs feature level %d, and the cluster has level %d until all its nodes are upgraded",
		what, level, im.Level())
}

// NeedsUpgrade reports whether an error came from RequireLevel.
func NeedsUpgrade(err error) bool { return errors.Is(err, kerr.UnsupportedVersion) }

// RaiseFeatureLevel raises the cluster's feature level, once every node supports it (KIP-778).
type RaiseFeatureLevel struct {
	Level feature.Level `cbor:"1,keyasint"`
	// BrokerEpochs are those of the nodes when they said so, in the order of [Image.Nodes]. The record is
	// ignored if any node has registered since, because that one may run an older release.
	BrokerEpochs []ids.BrokerEpoch `cbor:"2,keyasint"`
}

func (r *RaiseFeatureLevel) apply(t *transition) error {
	im := t.image
	same := slices.EqualFunc(im.NodeList, r.BrokerEpochs, func(n *Node, epoch ids.BrokerEpoch) bool { return n.Epoch == epoch })
	if !same || r.Level <= im.Level() {
		return nil
	}
	t.guard.Cover(markLevelRaised)
	from := im.Level()
	im.FeatureLevel, t.delta.Level, t.delta.All = r.Level, true, true
	if from >= feature.Durability {
		return nil
	}
	for id, p := range im.Partitions {
		if p.Leader == ids.NoNode || len(p.LastKnownELR) > 0 {
			t.changePartition(id, func(pc *partitionChange) {
				pc.LogInfos = nil                      // the replicas must report again, now with LogDetails
				for _, node := range pc.LastKnownELR { // the initial level knows only that these left last
					pc.Departures = append(pc.Departures, Departure{node, pc.LeaderEpoch})
				}
			})
		}
	}
	return nil
}
