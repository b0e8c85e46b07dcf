package meta

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/feature"
	"quipu/core/ids"
	"quipu/core/meta/image"
	"quipu/core/refusal"
)

// HighestLevel is the highest feature level that this node agrees to.
func (m *Member) HighestLevel() feature.Level { return m.config.level() }

// NameOlderNodes passes on a request's outcome. To a refusal for want of a feature
// level it adds the nodes that hold the level back, which only the controller knows.
func (m *Member) NameOlderNodes(outcome error, done func(error)) {
	if !image.NeedsUpgrade(outcome) {
		done(outcome)
		return
	}
	m.CallRoll(func(roll *Roll, err error) {
		if err != nil {
			done(outcome)
			return
		}
		var older []ids.Node
		for _, member := range roll.Members {
			// A controller of the first release knows nobody's level, and is itself the one to name.
			if member.Level <= m.image.Level() && (roll.KnowsLevels() || member.Seat.Node == roll.Leader) {
				older = append(older, member.Seat.Node)
			}
		}
		if len(older) > 0 {
			outcome = refusal.New(kerr.UnsupportedVersion, "%s: upgrade, or start, %s", *refusal.Message(outcome), ids.Phrase(slices.Compact(older)))
		}
		done(outcome)
	})
}
