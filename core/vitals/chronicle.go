package vitals

import (
	"fmt"
	"log/slog"
	"slices"

	"quipu/core/ids"
	"quipu/core/meta"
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

// chronicle compares the metadata with what it was, and counts and logs the
// difference. Every node sees every change, but only one logs it: a partition's
// leader, or else the controller. What one record does to many partitions is one line.
type chronicle struct {
	Changes
	log     *slog.Logger
	self    ids.Node
	cluster metadata

	nodes      []*meta.Node
	partitions map[ids.Topic][]*meta.Partition
	// news is about the change that is being followed.
	news []news
}

// headline is a kind of news.
type headline struct {
	say     func(log *slog.Logger, message string, details ...any)
	message string
}

var (
	elected    = headline{(*slog.Logger).Info, "this node now leads partitions"}
	doubtful   = headline{(*slog.Logger).Warn, "leading partitions of which no replica is known to be complete: records may have been lost"}
	leaderless = headline{(*slog.Logger).Error, "partitions have no leader, and can be neither written nor read"}
	fellBehind = headline{(*slog.Logger).Warn, "a node's replicas are out of sync"}
	stoodDown  = headline{(*slog.Logger).Info, "a node's replicas have left the ISR, as planned"}
	caughtUp   = headline{(*slog.Logger).Info, "a node's replicas are in sync"}
	tooFew     = headline{(*slog.Logger).Warn, "partitions are under min.insync.replicas, and refuse writes with acks=all"}
	enough     = headline{(*slog.Logger).Info, "partitions are at min.insync.replicas again"}
)

type news struct {
	headline
	node  ids.Node // whom it is about, or ids.NoNode
	first ids.Partition
	count int
}

func newChronicle(log *slog.Logger, self ids.Node, cluster metadata) chronicle {
	image := cluster.Image()
	c := chronicle{log: log, self: self, cluster: cluster, nodes: slices.Clone(image.Nodes()), partitions: map[ids.Topic][]*meta.Partition{}}
	for _, topic := range image.Topics() {
		c.partitions[topic.ID] = slices.Clone(topic.Partitions)
	}
	for id, p := range image.Partitions {
		if p.Leader == self && p.LossEpoch == p.LeaderEpoch { // elected by this run's registration
			c.noteDoubtful(id)
		}
	}
	c.publish(image)
	return c
}

func (c *chronicle) follow(change meta.Change) {
	image := c.cluster.Image()
	if change.Nodes {
		c.followNodes(image)
	}
	for _, topic := range change.Deleted {
		delete(c.partitions, topic.ID)
	}
	if change.All {
		for id := range image.Partitions {
			c.followPartition(image, id)
		}
	}
	for _, id := range change.Partitions {
		c.followPartition(image, id)
	}
	c.publish(image)
}

func (c *chronicle) publish(image *meta.Image) {
	for _, n := range c.news {
		details := []any{"partitions", n.count, "first", fmt.Sprintf("%s-%d", image.TopicByID(n.first.Topic).Name, n.first.Index)}
		if n.node != ids.NoNode {
			details = append([]any{"node", n.node}, details...)
		}
		n.say(c.log, n.message, details...)
	}
	c.news = nil
}

// followNodes leaves fencing to the controller itself, which knows why.
func (c *chronicle) followNodes(image *meta.Image) {
	before := c.nodes
	if c.nodes = slices.Clone(image.Nodes()); c.cluster.Controller() != c.self {
		return
	}
	for _, now := range c.nodes {
		i := slices.IndexFunc(before, func(n *meta.Node) bool { return n.ID == now.ID })
		switch {
		case i < 0 || before[i].Epoch != now.Epoch:
			c.log.Info("a node has started", "node", now.ID, "address", now.ClientAddress)
		case now.Stopping && !before[i].Stopping:
			c.log.Info("a node is stopping", "node", now.ID)
		case before[i].Fenced && now.Available():
			c.log.Info("a fenced node is back", "node", now.ID)
		}
	}
}

func (c *chronicle) followPartition(image *meta.Image, id ids.Partition) {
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
		c.followLed(image, id, before, now)
	case now.Leader == ids.NoNode && before.Leader != ids.NoNode && c.cluster.Controller() == c.self:
		c.note(leaderless, ids.NoNode, id)
	}
}

func (c *chronicle) followLed(image *meta.Image, id ids.Partition, before, now *meta.Partition) {
	if now.LossEpoch > before.LossEpoch {
		c.noteDoubtful(id)
	}
	if before.Leader != c.self {
		c.Elections++
		c.note(elected, ids.NoNode, id)
	}
	for _, node := range before.ISR {
		if slices.Contains(now.ISR, node) {
			continue
		}
		c.ISRShrinks++
		if known := image.Node(node); known == nil || known.Stopping || !slices.Contains(now.Replicas, node) {
			c.note(stoodDown, node, id)
		} else {
			c.note(fellBehind, node, id)
		}
	}
	for _, node := range now.ISR {
		if node != c.self && !slices.Contains(before.ISR, node) {
			c.ISRExpands++
			c.note(caughtUp, node, id)
		}
	}
	switch minimum := image.MinISR(id); {
	case len(now.ISR) < minimum && (len(before.ISR) >= minimum || before.Leader == ids.NoNode):
		c.note(tooFew, ids.NoNode, id)
	case len(now.ISR) >= minimum && len(before.ISR) < minimum && before.Leader != ids.NoNode:
		c.note(enough, ids.NoNode, id)
	}
}

func (c *chronicle) noteDoubtful(id ids.Partition) {
	c.DoubtfulElections++
	c.note(doubtful, ids.NoNode, id)
}

func (c *chronicle) note(h headline, node ids.Node, id ids.Partition) {
	if i := slices.IndexFunc(c.news, func(n news) bool { return n.message == h.message && n.node == node }); i >= 0 {
		c.news[i].count++
	} else {
		c.news = append(c.news, news{h, node, id, 1})
	}
}
