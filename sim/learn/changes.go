package learn

import (
	"slices"
	"strings"

	"quipu/core/base/ids"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

// narrateAllChanges takes a snapshot of every partition, and narrates how it differs from the
// last. Then each client narrates what it has heard since.
func (p *player) narrateAllChanges() {
	p.narrateController()
	before := p.snapshots
	p.snapshots = p.takeSnapshots()
	for _, topic := range p.topics {
		for _, name := range p.partitions(topic) {
			old, now := before[name], p.snapshots[name]
			if old != nil && old.id == now.id {
				p.narrateElection(name, old, now)
				p.narrateRemovals(name, old, now)
				p.narrateISRChange(name, old, now)
			}
			p.noteCommittedRecords(now)
			p.noteLeadership(now)
			p.recordDrawing(name)
		}
	}
	for _, role := range p.clients {
		if narrator, ok := role.(interface{ narrateChanges() }); ok {
			narrator.narrateChanges()
		}
	}
}

// narrateController speaks only in a scene that is about the controller, and does not name
// a new one: which voter wins is chance, and teaches nothing.
func (p *player) narrateController() {
	before, now := p.lastController, p.controller()
	p.lastController = now
	switch {
	case !p.declared.mentionsController:
	case now == ids.NoNode:
		if p.setFact(noController); before != now {
			p.narrate("The cluster has no controller.")
		}
	case now != before:
		p.setFact(newController)
		p.narrate("The voters elect a new controller.")
	}
}

// noteLeadership sets the facts about who leads a partition, and who only believes so.
func (p *player) noteLeadership(state *partitionSnapshot) {
	if state.Leader == ids.NoNode {
		p.setFact(leaderless)
	}
	for id, log := range state.logs {
		if log.leading && id != state.Leader {
			p.setFact(deposed)
		}
	}
}

// noteCommittedRecords remembers the records below the high watermark, so that their truncation can be told from that of others.
func (p *player) noteCommittedRecords(state *partitionSnapshot) {
	for _, log := range state.logs {
		p.chargeEffort(len(log.entries))
	}
	best := state.bestLog()
	for _, e := range best.entries {
		if e.offset < best.HighWatermark {
			p.committedRecords[state.recordID(e)] = true
		}
	}
}

func (p *player) narrateElection(name client.Partition, old, now *partitionSnapshot) {
	switch {
	case now.LeaderEpoch == old.LeaderEpoch:
	case now.Leader == ids.NoNode:
		p.narrate("%v has no leader: no running replica can be trusted to hold all that is committed.", name)
	default:
		p.setFact(elected)
		p.narrate("%s is elected leader of %v, in epoch %d.", cluster.HostName(now.Leader), name, now.LeaderEpoch)
		if now.PossibleLossEpoch == now.LeaderEpoch {
			p.setFact(doubtful)
			p.narrate("The controller warns that %s may lack committed records.", cluster.HostName(now.Leader))
		}
	}
}

func (p *player) narrateISRChange(name client.Partition, old, now *partitionSnapshot) {
	var changes []string
	if left := missingFrom(now.ISR, old.ISR); len(left) > 0 {
		p.setFact(shrunk)
		changes = append(changes, conjugate(left, "leave"))
	}
	if joined := missingFrom(old.ISR, now.ISR); len(joined) > 0 {
		p.setFact(rejoined)
		changes = append(changes, conjugate(joined, "join"))
	}
	if len(changes) == 0 {
		return
	}
	under := ""
	if len(now.ISR) < now.minISR {
		under = ", under its minimum"
	}
	p.narrate("%s the ISR of %v, which now has %s%s.", joinList(changes, "and"), name, plural(len(now.ISR), "member"), under)
}

func missingFrom(set, nodes []ids.Node) []ids.Node {
	return slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), func(id ids.Node) bool { return slices.Contains(set, id) })
}

// conjugate gives "n2 joins" or "n2 and n3 join".
func conjugate(nodes []ids.Node, verb string) string {
	if len(nodes) == 1 {
		verb += "s"
	}
	return joinList(nodeNames(nodes), "and") + " " + verb
}

// narrateRemovals narrates the records that have gone from each replica's disk. One that was below
// the log start offset went by retention, one below the high watermark by compaction, and any other by truncation.
func (p *player) narrateRemovals(name client.Partition, old, now *partitionSnapshot) {
	for _, id := range now.Replicas {
		was, is := old.logs[id], now.logs[id]
		gone := map[fact][]string{}
		for _, e := range was.entries {
			switch there, taken := is.entryAt(e.offset); {
			case taken && there.same(e):
			case e.offset < is.LogStartOffset:
				gone[deleted] = append(gone[deleted], e.text)
			case is.up && !taken && e.offset < is.HighWatermark:
				gone[compacted] = append(gone[compacted], e.text)
			default:
				if gone[truncated] = append(gone[truncated], e.text); p.committedRecords[old.recordID(e)] {
					gone[rolledBack] = append(gone[rolledBack], e.text)
				}
			}
		}
		if len(gone[truncated]) > 0 && is.up {
			p.setFact(truncated)
			p.narrate("%s truncates %s from its copy of %v.", cluster.HostName(id), formatRecords(gone[truncated]), name)
			if len(gone[rolledBack]) > 0 {
				p.setFact(rolledBack)
				p.narrate("That included committed records: %s.", formatRecords(gone[rolledBack]))
			}
		} else if len(gone[truncated]) > 0 {
			p.setFact(unsynced)
			p.narrate("%s had not synced %s of %v, and has lost that.", cluster.HostName(id), formatRecords(gone[truncated]), name)
		}
		if is == now.bestLog() {
			p.narrateCleaning(name, is, gone)
		}
	}
}

func (p *player) narrateCleaning(name client.Partition, log *replicaLog, gone map[fact][]string) {
	if len(gone[deleted]) > 0 {
		p.setFact(deleted)
		p.narrate("Retention deletes %s. %v now starts at offset %d.", formatRecords(gone[deleted]), name, log.LogStartOffset)
	}
	if len(gone[compacted]) > 0 {
		p.setFact(compacted)
		p.narrate("Compaction removes %s from %v.", formatRecords(gone[compacted]), name)
	}
	if slices.ContainsFunc(gone[compacted], func(text string) bool { return strings.HasSuffix(text, ":"+tombstone) }) {
		p.setFact(tombstoneRemoved)
	}
}
