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

// metadata is what an eventLog needs of a meta.Manager.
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
	// pending has the events of the change that is being applied.
	pending []event
}

// eventKind is a log line's level and message.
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

// event is one log line, about all the partitions to which the same thing has happened.
type event struct {
	eventKind
	node  ids.Node // whom it is about, or ids.NoNode
	first ids.Partition
	count int
}

func newEventLog(log *slog.Logger, self ids.Node, cluster metadata) eventLog {
	image := cluster.Image()
	l := eventLog{log: log, self: self, cluster: cluster, nodes: slices.Clone(image.Nodes()), partitions: map[ids.Topic][]*meta.Partition{}}
	for _, topic := range image.Topics() {
		l.partitions[topic.ID] = slices.Clone(topic.Partitions)
	}
	for id, p := range image.Partitions {
		if p.Leader == self && p.PossibleLossEpoch == p.LeaderEpoch { // elected by this run's registration
			l.recordDoubtfulElection(id)
		}
	}
	l.flush(image)
	return l
}

func (l *eventLog) applyMetadata(change meta.Delta) {
	image := l.cluster.Image()
	if change.Nodes {
		l.logNodeChanges(image)
	}
	for _, topic := range change.Deleted {
		delete(l.partitions, topic.ID)
	}
	if change.All {
		for id := range image.Partitions {
			l.comparePartition(image, id)
		}
	}
	for _, id := range change.Partitions {
		l.comparePartition(image, id)
	}
	l.flush(image)
}

func (l *eventLog) flush(image *meta.Image) {
	for _, e := range l.pending {
		details := []any{"partitions", e.count, "first", fmt.Sprintf("%s-%d", image.TopicByID(e.first.Topic).Name, e.first.Index)}
		if e.node != ids.NoNode {
			details = append([]any{"node", e.node}, details...)
		}
		e.logAt(l.log, e.message, details...)
	}
	l.pending = nil
}

// logNodeChanges logs on the controller only. It leaves out fencing, which the controller logs with its cause.
func (l *eventLog) logNodeChanges(image *meta.Image) {
	before := l.nodes
	if l.nodes = slices.Clone(image.Nodes()); l.cluster.Controller() != l.self {
		return
	}
	for _, now := range l.nodes {
		i := slices.IndexFunc(before, func(n *meta.Node) bool { return n.ID == now.ID })
		switch {
		case i < 0 || before[i].Epoch != now.Epoch:
			l.log.Info("a node has started", "node", now.ID, "address", now.ClientAddress)
		case now.InControlledShutdown && !before[i].InControlledShutdown:
			l.log.Info("a node is stopping", "node", now.ID)
		case before[i].Fenced && now.Available():
			l.log.Info("a fenced node is back", "node", now.ID)
		}
	}
}

func (l *eventLog) comparePartition(image *meta.Image, id ids.Partition) {
	now := image.Partition(id)
	if now == nil {
		return
	}
	known := l.partitions[id.Topic]
	for len(known) <= int(id.Index) {
		known = append(known, nil)
	}
	before := known[id.Index]
	known[id.Index], l.partitions[id.Topic] = now, known
	switch {
	case before == nil || before == now: // a new partition is logged with its topic
	case now.Leader == l.self:
		l.compareLedPartition(image, id, before, now)
	case now.Leader == ids.NoNode && before.Leader != ids.NoNode && l.cluster.Controller() == l.self:
		l.recordEvent(eventOffline, ids.NoNode, id)
	}
}

func (l *eventLog) compareLedPartition(image *meta.Image, id ids.Partition, before, now *meta.Partition) {
	if now.PossibleLossEpoch > before.PossibleLossEpoch {
		l.recordDoubtfulElection(id)
	}
	if before.Leader != l.self {
		l.Elections++
		l.recordEvent(eventElected, ids.NoNode, id)
	}
	for _, node := range before.ISR {
		if slices.Contains(now.ISR, node) {
			continue
		}
		l.ISRShrinks++
		if known := image.Node(node); known == nil || known.InControlledShutdown || !slices.Contains(now.Replicas, node) {
			l.recordEvent(eventPlannedISRShrink, node, id)
		} else {
			l.recordEvent(eventISRShrink, node, id)
		}
	}
	for _, node := range now.ISR {
		if node != l.self && !slices.Contains(before.ISR, node) {
			l.ISRExpands++
			l.recordEvent(eventISRExpand, node, id)
		}
	}
	switch minimum := image.MinISR(id); {
	case len(now.ISR) < minimum && (len(before.ISR) >= minimum || before.Leader == ids.NoNode):
		l.recordEvent(eventUnderMinISR, ids.NoNode, id)
	case len(now.ISR) >= minimum && len(before.ISR) < minimum && before.Leader != ids.NoNode:
		l.recordEvent(eventAtMinISR, ids.NoNode, id)
	}
}

func (l *eventLog) recordDoubtfulElection(id ids.Partition) {
	l.DoubtfulElections++
	l.recordEvent(eventDoubtfulElection, ids.NoNode, id)
}

func (l *eventLog) recordEvent(kind eventKind, node ids.Node, id ids.Partition) {
	if i := slices.IndexFunc(l.pending, func(e event) bool { return e.message == kind.message && e.node == node }); i >= 0 {
		l.pending[i].count++
	} else {
		l.pending = append(l.pending, event{kind, node, id, 1})
	}
}
