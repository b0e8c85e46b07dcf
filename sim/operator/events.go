package operator

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"quipu/core"
	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/invariants"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// How the lines about partitions and nodes begin.
const (
	elected      = "this node now leads partitions"
	doubtful     = "leading partitions of which no replica is known to be complete"
	offline      = "partitions have no leader"
	stillOffline = "partitions are still without a leader"
	outOfSync    = "a node's replicas are out of sync"
	leftISR      = "a node's replicas have left the ISR"
	inSync       = "a node's replicas are in sync"
	underMinISR  = "partitions are under min.insync.replicas"
	atMinISR     = "partitions are at min.insync.replicas again"
	started      = "a node has started"
	stopping     = "a node is stopping"
	back         = "a fenced node is back"
	outOfService = "a replica is out of service"
)

var eventLines = []string{elected, doubtful, offline, stillOffline, outOfSync, leftISR, inSync, underMinISR, atMinISR, started, stopping, back, outOfService}

// Events judges what nodes log of elections and ISRs. Each line must be true of the node's metadata as it is written,
// each change between two looks must have its line, and the metrics must count what the lines do.
type Events struct {
	logs map[*world.Machine]*eventLog
}

// eventLog is what one process has logged.
type eventLog struct {
	node   *cluster.Node
	broker *core.Broker
	untrue *invariants.Violation
	// total counts the partitions in all lines, and recent those since the last look.
	total  map[string]int64
	recent map[event]int64
	// partitions are as they were at the last look.
	partitions map[ids.Partition]monitor.Partition
}

type event struct {
	line string
	node ids.Node
}

// WatchEvents begins to read the nodes' logs.
func WatchEvents(c *cluster.Cluster) *Events {
	e := &Events{logs: map[*world.Machine]*eventLog{}}
	for _, n := range c.Nodes {
		e.logs[n.Machine] = &eventLog{node: n}
	}
	c.World.OnLog(func(machine *world.Machine, r slog.Record) {
		if i := slices.IndexFunc(eventLines, func(line string) bool { return strings.HasPrefix(r.Message, line) }); i >= 0 && e.logs[machine] != nil {
			e.logs[machine].current().read(eventLines[i], &r)
		}
	})
	return e
}

// current forgets the lines of an earlier process.
func (l *eventLog) current() *eventLog {
	if l.broker != l.node.Broker() {
		*l = eventLog{node: l.node, broker: l.node.Broker(), untrue: l.untrue, total: map[string]int64{}, recent: map[event]int64{}}
	}
	return l
}

func (l *eventLog) read(line string, r *slog.Record) {
	e, count, first := event{line, ids.NoNode}, int64(1), ""
	r.Attrs(func(a slog.Attr) bool {
		switch a.Key {
		case "node":
			e.node, _ = a.Value.Any().(ids.Node)
		case "partitions":
			count = a.Value.Int64()
		case "first":
			first = a.Value.String()
		}
		return true
	})
	l.total[line] += count
	l.recent[e] += count
	if line == outOfService {
		return
	}
	view := l.broker.View()
	if p, minimum := partitionNamed(view.Image, first); count < 1 || !e.isTrue(l.node.ID, &view, p, minimum) {
		l.untrue = cmp.Or(l.untrue, invariants.Broken(PromiseFigures, "node %d logs %q of node %d and %d partitions. The first, %s, is %+v with a minimum of %d, that node is %+v, and the controller is %d",
			l.node.ID, r.Message, e.node, count, first, p, minimum, view.Image.Node(e.node), view.Controller))
	}
}

func partitionNamed(image *meta.Image, name string) (p *meta.Partition, minISR int) {
	dash := strings.LastIndexByte(name, '-')
	index, err := strconv.ParseInt(name[dash+1:], 10, 32)
	topic := image.Topic(name[:max(dash, 0)])
	if err != nil || topic == nil {
		return nil, 0
	}
	id := ids.Partition{Topic: topic.ID, Index: int32(index)}
	return image.Partition(id), image.MinISR(id)
}

func (e event) isTrue(self ids.Node, view *core.View, p *meta.Partition, minISR int) bool {
	node := view.Image.Node(e.node)
	switch e.line {
	case started, stopping, back:
		return view.Controller == self && node != nil && (e.line == started || e.line == stopping && node.InControlledShutdown || e.line == back && !node.Fenced)
	case offline, stillOffline:
		return p != nil && p.Leader == ids.NoNode && (view.Controller == self || e.line == stillOffline && slices.Contains(p.Replicas, self))
	}
	if p == nil || p.Leader != self {
		return false
	}
	switch planned := node == nil || node.InControlledShutdown || !slices.Contains(p.Replicas, e.node); e.line {
	case doubtful:
		return p.PossibleLossEpoch >= 0
	case outOfSync, leftISR:
		return e.node != ids.NoNode && !slices.Contains(p.ISR, e.node) && planned == (e.line == leftISR)
	case inSync:
		return e.node != self && slices.Contains(p.ISR, e.node)
	case underMinISR, atMinISR:
		return len(p.ISR) < minISR == (e.line == underMinISR)
	}
	return true
}

// Check looks at one node. It changes nothing there.
func (e *Events) Check(n *cluster.Node) *invariants.Violation {
	if !n.Up() || n.Broker() == nil || n.Broker().Monitor() == nil {
		return e.logs[n.Machine].untrue
	}
	l, m := e.logs[n.Machine].current(), n.Broker().Monitor()
	report, why := m.Report(), ""
	logged := monitor.Changes{Elections: l.total[elected], ISRShrinks: l.total[outOfSync] + l.total[leftISR], ISRExpands: l.total[inSync]}
	if logged.DoubtfulElections = max(l.total[doubtful], report.DoubtfulElections); report.Changes != logged { // It also counts truncations.
		why = fmt.Sprintf("counts %+v, and has logged %+v", report.Changes, logged)
	} else if report.Failed > 0 && l.total[outOfService] == 0 {
		why = fmt.Sprintf("has %d failed replicas, and has logged none", report.Failed)
	}
	earlier, due := l.partitions, map[event]int64{}
	l.partitions = map[ids.Partition]monitor.Partition{}
	for _, topic := range m.Layout().Topics {
		for i, p := range topic.Partitions {
			if l.partitions[topic.Partition(i)] = p; p.Leader == n.ID && earlier[topic.Partition(i)].Partition != nil {
				for _, e := range eventsBetween(earlier[topic.Partition(i)], p) {
					if due[e]++; due[e] > l.recent[e]+l.recent[event{leftISR, e.node}] {
						why = fmt.Sprintf("has not logged %q of node %d, and %s-%d went from %+v to %+v", e.line, e.node, topic.Name, i, earlier[topic.Partition(i)].Partition, p.Partition)
					}
				}
			}
		}
	}
	if clear(l.recent); why != "" {
		return invariants.Broken(PromiseFigures, "node %d %s", n.ID, why)
	}
	return l.untrue
}

// eventsBetween lists what a partition's leader must have logged, whatever else has happened between two looks.
func eventsBetween(before, now monitor.Partition) (events []event) {
	if before.Leader != now.Leader {
		events = append(events, event{elected, ids.NoNode})
	}
	if before.LeaderEpoch != now.LeaderEpoch {
		if now.PossibleLossEpoch == now.LeaderEpoch && now.PartitionEpoch == before.PartitionEpoch+1 {
			events = append(events, event{doubtful, ids.NoNode})
		}
		return events
	}
	for _, node := range now.Replicas {
		if was, is := slices.Contains(before.ISR, node), slices.Contains(now.ISR, node); was != is {
			events = append(events, event{map[bool]string{true: inSync, false: outOfSync}[is], node})
		}
	}
	// With more steps between, the minimum itself may have changed and changed back.
	if before.MinISR == now.MinISR && now.PartitionEpoch == before.PartitionEpoch+1 && before.UnderMinISR() != now.UnderMinISR() {
		events = append(events, event{map[bool]string{true: underMinISR, false: atMinISR}[now.UnderMinISR()], ids.NoNode})
	}
	return events
}
