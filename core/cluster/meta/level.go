package meta

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// MaxLevel is the highest feature level that this node agrees to.
func (m *Member) MaxLevel() feature.Level { return m.config.maxLevel() }

// ExplainLevelError passes on a request's outcome. To a refusal for want of a feature
// level it adds the nodes that hold the level back, which only the controller knows.
func (m *Member) ExplainLevelError(outcome error, done func(error)) {
	if !image.NeedsUpgrade(outcome) {
		done(outcome)
		return
	}
	m.DescribeQuorum(func(roll *QuorumStatus, err error) {
		if err != nil {
			done(outcome)
			return
		}
		var older []ids.Node
		for _, member := range roll.Replicas {
			// A controller of the first release knows nobody's level, and is itself the one to name.
			if member.MaxLevel <= m.image.Level() && (roll.KnowsLevels() || member.Key.Node == roll.Leader) {
				older = append(older, member.Key.Node)
			}
		}
		if len(older) > 0 {
			outcome = apierr.New(kerr.UnsupportedVersion, "%s: upgrade, or start, %s", *apierr.Message(outcome), ids.FormatNodes(slices.Compact(older)))
		}
		done(outcome)
	})
}
