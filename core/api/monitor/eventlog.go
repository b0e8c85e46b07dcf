package monitor

import (
	"fmt"
	"log/slog"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

// Changes counts what has happened to partitions while this node led them, or as
// it came to. So a sum over the nodes counts each change once.
type Changes struct {
	Elections, DoubtfulElections int64
	// A replica that leaves or joins counts as one.
	ISRShrinks, ISRExpands int64
}

// metadata is what a chronicle needs of a meta.Member.
type metadata interface {
	Image() *meta.Image
	Controller() ids.Node
}

// eventLog compares the metadata with what it was, and counts and logs the
// difference. Every node sees every change, but only one logs it: a partition's
// leader, or else the controller. What one record does to many partitions is one line.
type eventLog struct {
	Changes
	log     *slog.Logger
	self    ids.Node
	cluster metadata

	nodes      []*meta.Node
	partitions map[ids.Topic][]*meta.Partition
	// pending is about the change that is being followed.
	pending []event
}

// eventKind is a kind of news.
type eventKind struct {
	logAt   func(log *slog.Logger, message string, details ...any)
	message string
}

var (
	eventElected          = eventKind{(*slog.Logger).Info, "this node now leads partitions"}
	eventDoubtfulElection = eventKind{(*slog.Logger).Warn, "leading partitions of which no replica is known to be complete: records may have been lost"}
	eventOffline          = eventKind{(*slog.Logger).Error, "partitions have no leader, and can be neither written nor read"}
	eventISRShrink        = eventKind{(*slog.Logger).Warn, "a node's replicas are out of sync"}
	eventPlannedISRShrink = eventKind{(*slog.Logger).Info, "a node's replicas have left the ISR, as planned"}
	eventISRExpand        = eventKind{(*slog.Logger).Info, "a node's replicas are in sync"}
	eventUnderMinISR      = eventKind{(*slog.Logger).Warn, "partitions are under min.insync.replicas, and refuse writes with acks=all"}
	eventAtMinISR         = eventKind{(*slog.Logger).Info, "partitions are at min.insync.replicas again"}
)

type event struct {
	eventKind
	node  ids.Node // whom it is about, or ids.NoNode
	first ids.Partition
	count int
}

func newEventLog(log *slog.Logger, self ids.Node, cluster metadata) eventLog {
	image := cluster.Image()
	c := eventLog{log: log, self: self, cluster: cluster, nodes: slices.Clone(image.Nodes()), partitions: map[ids.Topic][]*meta.Partition{}}
	for _, topic := range image.Topics() {
		c.partitions[topic.ID] = slices.Clone(topic.Partitions)
	}
	for id, p := range image.Partitions {
		if p.Leader == self && p.PossibleLossEpoch == p.LeaderEpoch { // elected by this run's registration
			c.recordDoubtfulElection(id)
		}
	}
	c.flush(image)
	return c
}

func (c *eventLog) applyMetadata(change meta.Delta) {
	image := c.cluster.Image()
	if change.Nodes {
		c.logNodeChanges(image)
	}
	for _, topic := range change.Deleted {
		delete(c.partitions, topic.ID)
	}
	if change.All {
		for id := range image.Partitions {
			c.comparePartition(image, id)
		}
	}
	for _, id := range change.Partitions {
		c.comparePartition(image, id)
	}
	c.flush(image)
}

func (c *eventLog) flush(image *meta.Image) {
	for _, n := range c.pending {
		details := []any{"partitions", n.count, "first", fmt.Sprintf("%s-%d", image.TopicByID(n.first.Topic).Name, n.first.Index)}
		if n.node != ids.NoNode {
			details = append([]any{"node", n.node}, details...)
		}
		n.logAt(c.log, n.message, details...)
	}
	c.pending = nil
}

// logNodeChanges leaves fencing to the controller itself, which knows why.
func (c *eventLog) logNodeChanges(image *meta.Image) {
	before := c.nodes
	if c.nodes = slices.Clone(image.Nodes()); c.cluster.Controller() != c.self {
		return
	}
	for _, now := range c.nodes {
		i := slices.IndexFunc(before, func(n *meta.Node) bool { return n.ID == now.ID })
		switch {
		case i < 0 || before[i].Epoch != now.Epoch:
			c.log.Info("a node has started", "node", now.ID, "address", now.ClientAddress)
		case now.InControlledShutdown && !before[i].InControlledShutdown:
			c.log.Info("a node is stopping", "node", now.ID)
		case before[i].Fenced && now.Available():
			c.log.Info("a fenced node is back", "node", now.ID)
		}
	}
}

func (c *eventLog) comparePartition(image *meta.Image, id ids.Partition) {
	now := image.Partition(id)
	if now == nil {
		return
	}
	known := c.partitions[id.Topic]
	for len(known) <= int(id.Index) {
		known = append(known, nil)
	}
	before := known[id.Index]
	known[id.Index], c.partitions[id.Topic] = now, known
	switch {
	case before == nil || before == now: // a new partition is news of its topic
	case now.Leader == c.self:
		c.compareLedPartition(image, id, before, now)
	case now.Leader == ids.NoNode && before.Leader != ids.NoNode && c.cluster.Controller() == c.self:
		c.recordEvent(eventOffline, ids.NoNode, id)
	}
}

func (c *eventLog) compareLedPartition(image *meta.Image, id ids.Partition, before, now *meta.Partition) {
	if now.PossibleLossEpoch > before.PossibleLossEpoch {
		c.recordDoubtfulElection(id)
	}
	if before.Leader != c.self {
		c.Elections++
		c.recordEvent(eventElected, ids.NoNode, id)
	}
	for _, node := range before.ISR {
		if slices.Contains(now.ISR, node) {
			continue
		}
		c.ISRShrinks++
		if known := image.Node(node); known == nil || known.InControlledShutdown || !slices.Contains(now.Replicas, node) {
			c.recordEvent(eventPlannedISRShrink, node, id)
		} else {
			c.recordEvent(eventISRShrink, node, id)
		}
	}
	for _, node := range now.ISR {
		if node != c.self && !slices.Contains(before.ISR, node) {
			c.ISRExpands++
			c.recordEvent(eventISRExpand, node, id)
		}
	}
	switch minimum := image.MinISR(id); {
	case len(now.ISR) < minimum && (len(before.ISR) >= minimum || before.Leader == ids.NoNode):
		c.recordEvent(eventUnderMinISR, ids.NoNode, id)
	case len(now.ISR) >= minimum && len(before.ISR) < minimum && before.Leader != ids.NoNode:
		c.recordEvent(eventAtMinISR, ids.NoNode, id)
	}
}

func (c *eventLog) recordDoubtfulElection(id ids.Partition) {
	c.DoubtfulElections++
	c.recordEvent(eventDoubtfulElection, ids.NoNode, id)
}

func (c *eventLog) recordEvent(h eventKind, node ids.Node, id ids.Partition) {
	if i := slices.IndexFunc(c.pending, func(n event) bool { return n.message == h.message && n.node == node }); i >= 0 {
		c.pending[i].count++
	} else {
		c.pending = append(c.pending, event{h, node, id, 1})
	}
}
