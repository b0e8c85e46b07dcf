package controller

import (
	"slices"

	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta/image"
)

// levelWaitsForAll: the feature level rises only when every node is known to have the next,
// also those that are down. One that returned with an older release could not follow the log.
var levelWaitsForAll = guard.NewRule(40, "level-waits-for-all", "KIP-778")

// levels is what the nodes' heartbeats have said of their releases. It is not in
// the image, since a node of an older release would drop it from its snapshots.
type levels struct {
	known map[ids.Node]runLevel
	// patience is the ticks until a raise may be proposed again.
	patience int
}

type runLevel struct {
	epoch ids.BrokerEpoch
	level feature.Level
}

func (c *Controller) noteLevel(from ids.Node, note Note) {
	if note.Epoch > c.levels.known[from].epoch {
		c.levels.known[from] = runLevel{note.Epoch, note.Level.OrInitial()}
		c.raiseLevel()
	}
}

// LevelOf is the highest feature level that a node's latest run knows. It is 0 if this
// controller has not heard from that run, or if the node is down or stopping: an
// operator may have stopped it to go back to an older release.
func (c *Controller) LevelOf(node ids.Node) feature.Level {
	if known := c.levels.known[node]; known.epoch == c.image.EpochOf(node) && c.image.Node(node).Available() {
		return known.level
	}
	return 0
}

// raiseLevel proposes the highest level that all nodes know.
func (c *Controller) raiseLevel() {
	unregistered := slices.ContainsFunc(c.image.Voters, func(id ids.Node) bool { return c.image.Node(id) == nil })
	if c.sessions == nil || c.levels.patience > 0 || c.image.Level() == feature.Highest || unregistered {
		return
	}
	raise := &image.RaiseLevel{Level: feature.Highest}
	for _, node := range c.image.Nodes() {
		if raise.Epochs = append(raise.Epochs, node.Epoch); !node.Fenced || c.guard.Holds(levelWaitsForAll) {
			raise.Level = min(raise.Level, c.LevelOf(node.ID))
		}
	}
	if raise.Level > c.image.Level() {
		c.levels.patience = repeatTicks
		c.propose(image.Record{RaiseLevel: raise})
	}
}
