package controller

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// levelWaitsForAll: the feature level rises only when every node is known to support the next, including nodes
// that are down. One that returned with an older release could not apply the log.
var levelWaitsForAll = guard.NewRule(40, "level-waits-for-all", "KIP-778")

// supportedLevels has the highest feature level of each node, from its heartbeats. It is not in the image,
// since a node of an older release would drop it from its snapshots.
type supportedLevels struct {
	known map[ids.Node]supportedLevel
	// retryTicks counts down until a raise may be proposed again.
	retryTicks int
}

type supportedLevel struct {
	epoch ids.BrokerEpoch
	level feature.Level
}

func (c *Controller) recordMaxLevel(from ids.Node, heartbeat Heartbeat) {
	if heartbeat.Epoch > c.levels.known[from].epoch {
		c.levels.known[from] = supportedLevel{heartbeat.Epoch, heartbeat.MaxLevel.OrInitial()}
		c.maybeRaiseFeatureLevel()
	}
}

// MaxLevelOf is the highest feature level that a node supports. It is 0 if this controller has had no heartbeat
// from its present broker epoch, or if the node is not available: an operator may have stopped it to go back to
// an older release.
func (c *Controller) MaxLevelOf(node ids.Node) feature.Level {
	if known := c.levels.known[node]; known.epoch == c.image.BrokerEpoch(node) && c.image.Node(node).Available() {
		return known.level
	}
	return 0
}

// maybeRaiseFeatureLevel proposes the highest level that all nodes support, if the cluster's is lower.
func (c *Controller) maybeRaiseFeatureLevel() {
	unregistered := slices.ContainsFunc(c.image.Voters, func(id ids.Node) bool { return c.image.Node(id) == nil })
	if c.sessions == nil || c.levels.retryTicks > 0 || c.image.Level() == feature.Highest || unregistered {
		return
	}
	raise := &image.RaiseFeatureLevel{Level: feature.Highest}
	for _, node := range c.image.Nodes() {
		if raise.BrokerEpochs = append(raise.BrokerEpochs, node.Epoch); !node.Fenced || c.guard.Enabled(levelWaitsForAll) {
			raise.Level = min(raise.Level, c.MaxLevelOf(node.ID))
		}
	}
	if raise.Level > c.image.Level() {
		c.levels.retryTicks = proposalRetryTicks
		c.propose(image.Record{RaiseFeatureLevel: raise})
	}
}
