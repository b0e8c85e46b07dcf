package meta

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// MaxLevel is the highest feature level that this node supports.
func (m *Manager) MaxLevel() feature.Level { return m.config.maxLevel() }

// ExplainLevelError passes a request's outcome on to done. If the request needed a higher feature level, it
// first adds the nodes that hold the level back, which only the controller knows.
func (m *Manager) ExplainLevelError(outcome error, done func(error)) {
	if !image.NeedsUpgrade(outcome) {
		done(outcome)
		return
	}
	m.DescribeQuorum(func(status *QuorumStatus, err error) {
		if err != nil {
			done(outcome)
			return
		}
		var older []ids.Node
		for _, replica := range status.Replicas {
			// A controller of the first release knows nobody's level, and is itself the one to name.
			if replica.MaxLevel <= m.image.Level() && (status.KnowsLevels() || replica.Key.Node == status.Leader) {
				older = append(older, replica.Key.Node)
			}
		}
		if len(older) > 0 {
			outcome = apierr.New(kerr.UnsupportedVersion, "%s: upgrade, or start, %s", *apierr.Message(outcome), ids.FormatNodes(slices.Compact(older)))
		}
		done(outcome)
	})
}
