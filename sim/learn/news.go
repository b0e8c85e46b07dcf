package learn

import (
	"slices"
	"strings"

	"quipu/core/ids"
	"quipu/sim/client"
)

// tellNews looks at the cluster, and tells how it differs from the last look. Then
// each client tells what it has heard.
func (p *play) tellNews() {
	before := p.logs
	p.logs = p.look()
	for _, topic := range p.topics {
		for _, name := range p.partitions(topic) {
			old, now := before[name], p.logs[name]
			if old != nil {
				p.tellElection(name, old, now)
				p.tellRemovals(name, old, now)
				p.tellISR(name, old, now)
			}
			p.remember(now)
		}
	}
	for _, role := range p.order {
		if teller, ok := role.(interface{ news() }); ok {
			teller.news()
		}
	}
}

func (p *play) remember(state *partition) {
	for _, log := range state.copies {
		p.spend(len(log.entries))
	}
	best := state.best()
	for _, e := range best.entries {
		if e.offset < best.HighWatermark {
			p.wasCommitted[state.stamp(e)] = true
		}
	}
}

func (p *play) tellElection(name client.Partition, old, now *partition) {
	switch {
	case now.LeaderEpoch == old.LeaderEpoch:
	case now.Leader == ids.NoNode:
		p.tell("%v has no leader: no running replica can be trusted to hold all that is committed.", name)
	default:
		p.establish(elected)
		p.tell("%s is elected leader of %v, in epoch %d.", nodeName(now.Leader), name, now.LeaderEpoch)
		if now.LossEpoch == now.LeaderEpoch {
			p.tell("The controller warns that %s may lack committed records.", nodeName(now.Leader))
		}
	}
}

func (p *play) tellISR(name client.Partition, old, now *partition) {
	var changes []string
	if left := missingFrom(now.ISR, old.ISR); len(left) > 0 {
		p.establish(shrunk)
		changes = append(changes, doing(left, "leave"))
	}
	if joined := missingFrom(old.ISR, now.ISR); len(joined) > 0 {
		p.establish(rejoined)
		changes = append(changes, doing(joined, "join"))
	}
	if len(changes) == 0 {
		return
	}
	under := ""
	if len(now.ISR) < now.minISR {
		under = ", under its minimum"
	}
	p.tell("%s the ISR of %v, which now has %s%s.", list(changes, "and"), name, plural(len(now.ISR), "member"), under)
}

func missingFrom(set, nodes []ids.Node) []ids.Node {
	return slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), func(id ids.Node) bool { return slices.Contains(set, id) })
}

// doing gives "n2 joins" or "n2 and n3 join".
func doing(nodes []ids.Node, verb string) string {
	if len(nodes) == 1 {
		verb += "s"
	}
	return list(nodeNames(nodes), "and") + " " + verb
}

// tellRemovals tells of records that have gone from a disk. Where they were says why.
func (p *play) tellRemovals(name client.Partition, old, now *partition) {
	for _, id := range now.Replicas {
		was, is := old.copies[id], now.copies[id]
		gone := map[fact][]string{}
		for _, e := range was.entries {
			switch there, taken := is.at(e.offset); {
			case taken && there.same(e):
			case e.offset < is.Start:
				gone[deleted] = append(gone[deleted], e.text)
			case is.up && !taken && e.offset < is.HighWatermark:
				gone[compacted] = append(gone[compacted], e.text)
			default:
				if gone[cut] = append(gone[cut], e.text); p.wasCommitted[old.stamp(e)] {
					gone[rolledBack] = append(gone[rolledBack], e.text)
				}
			}
		}
		if len(gone[cut]) > 0 && is.up {
			p.establish(cut)
			p.tell("%s cuts %s from its copy of %v.", nodeName(id), spaced(gone[cut]), name)
			if len(gone[rolledBack]) > 0 {
				p.establish(rolledBack)
				p.tell("That included committed records: %s.", spaced(gone[rolledBack]))
			}
		} else if len(gone[cut]) > 0 {
			p.tell("%s had not synced %s of %v, and has lost that.", nodeName(id), spaced(gone[cut]), name)
		}
		if is == now.best() {
			p.tellCleaning(name, is, gone)
		}
	}
}

func (p *play) tellCleaning(name client.Partition, log *replicaLog, gone map[fact][]string) {
	if len(gone[deleted]) > 0 {
		p.establish(deleted)
		p.tell("Retention deletes %s. %v now starts at offset %d.", spaced(gone[deleted]), name, log.Start)
	}
	if len(gone[compacted]) > 0 {
		p.establish(compacted)
		p.tell("Compaction removes %s from %v.", spaced(gone[compacted]), name)
	}
	if slices.ContainsFunc(gone[compacted], func(text string) bool { return strings.HasSuffix(text, ":"+tombstone) }) {
		p.establish(untombed)
	}
}
