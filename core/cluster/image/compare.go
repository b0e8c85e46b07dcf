package image

import (
	"cmp"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// hearEveryReplica: an election of last resort waits for the log of every replica that
// is not stale. If it heard only those that left the ISR last, and they had all lost
// data, one of them would lead, and a whole copy that left earlier would be cut to match.
var hearEveryReplica = guard.NewRule(32, "hear-every-replica", "KIP-966")

// compareAfterRestart: an eligible replica that has restarted leads only if no running
// replica has more. The last sync before a power cut has no recovery point, so if its
// records are gone too, the replica cannot know. It would have the others cut them.
var compareAfterRestart = guard.NewRule(33, "compare-after-restart", "Protocol-Aware Recovery (FAST 2018)")

// laterEpochMayLack: where two logs have diverged, the one that was in the ISR later wins,
// and none that lacks a reported high watermark does. The later epoch alone does not
// decide, since a leader commits the records of earlier epochs without writing any of its
// own. A deposed leader's tail, which nobody copied, would beat those committed records.
var laterEpochMayLack = guard.NewRule(34, "later-epoch-may-lack", "Figure 8 of the Raft paper")

var (
	markElectedAfterRestart   = guard.NewMark("meta: a restarted replica's log is compared, and a leader elected")
	markElectedAsLastResort   = guard.NewMark("meta: a leader is elected by comparing logs")
	markELRMemberLacksRecords = guard.NewMark("meta: an eligible replica turns out to lack committed records")
	markLogsDiverge           = guard.NewMark("meta: an election compares logs that have diverged")
)

// electByComparingLogs is for a partition whose leader can only be found by comparing logs.
func (d *partitionChange) electByComparingLogs() {
	committed := d.committedPrefix()
	for _, node := range d.ELR {
		if r := d.logInfo(node); r != nil && r.State == LogSound && !r.contains(committed) {
			d.guard.Reach(markELRMemberLacksRecords)
			d.removeFromELR(node)
			d.LogInfos = append(d.LogInfos, *r)
		}
	}
	running := filter(d.Replicas, func(n ids.Node) bool { return d.image.Node(n).Available() })
	if slices.ContainsFunc(running, func(n ids.Node) bool { return d.logInfo(n) == nil }) {
		return
	}
	if len(d.ELR) > 0 {
		d.electAmongRestarted(committed)
	} else {
		d.electAsLastResort(committed)
	}
	if d.Leader == ids.NoNode && d.uncleanAllowed {
		d.electUncleanly()
	}
}

// electAsLastResort elects the best log of all, once all are heard. No replica is known
// to hold all that was committed, so any one may have the only copy of a record.
func (d *partitionChange) electAsLastResort(committed LogInfo) {
	heard := d.Replicas
	if !d.guard.Holds(hearEveryReplica) {
		heard, committed = d.LastKnownELR, LogInfo{}
	}
	if slices.ContainsFunc(d.awaitedByLastResort(d.image), func(n ids.Node) bool { return slices.Contains(heard, n) }) {
		return
	}
	if node, ok := d.firstAvailable(d.bestLogs(heard, committed)); ok {
		d.guard.Reach(markElectedAsLastResort)
		d.possibleLoss = true
		d.setLeaderAfterComparison(node)
	}
}

// electAmongRestarted elects an eligible replica that has restarted, or one whose log goes on from that one's.
func (d *partitionChange) electAmongRestarted(committed LogInfo) {
	heard := filter(d.ELR, func(n ids.Node) bool { r := d.logInfo(n); return r != nil && r.State == LogSound })
	if _, ok := d.firstAvailable(heard); !ok {
		return
	}
	// An eligible replica that is away holds no more that is committed than one that runs.
	// One that slept through a loss would bring back a high watermark that the eligible ones lack.
	running := filter(without(d.Replicas, d.Stale...), func(n ids.Node) bool { return d.image.Node(n).Available() && d.isOfCurrentHistory(d.logInfo(n)) })
	if best := d.bestLogs(running, committed); len(best) > 0 {
		d.guard.Reach(markElectedAfterRestart)
		d.partialElection = len(heard) < len(d.ELR)
		d.setLeaderAfterComparison(best[0])
	}
}

// electUncleanly holds an unclean election among the running replicas.
func (d *partitionChange) electUncleanly() {
	running := filter(d.replicasAddingLast(), func(n ids.Node) bool { return d.image.Node(n).Available() })
	silent := filter(without(running, d.Stale...), func(n ids.Node) bool { return d.logInfo(n) == nil })
	if best := append(d.bestLogs(running, LogInfo{}), silent...); len(best) > 0 {
		d.LogStartOffset = 0
		d.setUncleanLeader(best[0])
	}
}

// setLeaderAfterComparison elects the winner of a comparison, and tells it how far the log's start has moved.
func (d *partitionChange) setLeaderAfterComparison(winner ids.Node) {
	for _, r := range d.LogInfos {
		if d.isOfCurrentHistory(&r) {
			d.LogStartOffset = max(d.LogStartOffset, r.LogStartOffset)
		}
	}
	d.LogStartOffset = min(d.LogStartOffset, d.logInfo(winner).LogEndOffset)
	d.setLeader(winner)
}

// awaitedByLastResort lists the replicas for whose logs an election of last resort waits.
func (p *Partition) awaitedByLastResort(im *Image) []ids.Node {
	return filter(p.Replicas, func(n ids.Node) bool {
		awaited := !slices.Contains(p.Stale, n) || slices.Contains(p.LastKnownELR, n) || im.Node(n).Available()
		r := p.logInfo(n)
		return awaited && (r == nil || r.State == LogFailed)
	})
}

// lastCompleteEpoch is the last leader epoch in which a replica is known to have had all that was
// committed before: because it was eligible then, or because it has a batch of that epoch.
// place orders those of one epoch.
func (p *Partition) lastCompleteEpoch(r *LogInfo) (epoch ids.LeaderEpoch, place int) {
	if slices.Contains(p.ELR, r.Node) {
		return p.LeaderEpoch + 1, 0
	}
	i := slices.IndexFunc(p.Departures, func(left Departure) bool { return left.Node == r.Node })
	if i < 0 || r.LastEpoch >= p.Departures[i].LeaderEpoch {
		return r.LastEpoch, len(p.Departures)
	}
	return p.Departures[i].LeaderEpoch, i
}

// isOfCurrentHistory reports whether a replica's high watermark and start are from the partition's
// present history, and not from one that an election has since cut short.
func (p *Partition) isOfCurrentHistory(r *LogInfo) bool {
	epoch, _ := p.lastCompleteEpoch(r)
	return epoch >= p.PossibleLossEpoch && r.State != LogFailed
}

// committedPrefix is the longest log that some replica has reported as committed.
func (d *partitionChange) committedPrefix() (longest LogInfo) {
	for _, r := range d.LogInfos {
		if d.isOfCurrentHistory(&r) && r.HighWatermark > longest.LogEndOffset && d.guard.Holds(laterEpochMayLack) {
			longest = LogInfo{LogEndOffset: r.HighWatermark, LastEpoch: ids.NoEpoch}
			if r.State == LogSound { // a repair has to guess the epochs of what it could not read
				longest.LastEpoch = r.epochAt(r.HighWatermark - 1)
			}
		}
	}
	return longest
}

// contains reports whether a log has all the records of a committed one, as far as the reports show.
func (r *LogInfo) contains(committed LogInfo) bool {
	if r.LogEndOffset < committed.LogEndOffset || committed.LogEndOffset == 0 {
		return r.LogEndOffset >= committed.LogEndOffset
	}
	own := r.epochAt(committed.LogEndOffset - 1)
	return own == committed.LastEpoch || own == ids.NoEpoch || committed.LastEpoch == ids.NoEpoch
}

// covers reports whether a log has all that is of worth in another. It does if it goes on from
// it, and if the other ends among this one's committed records, unless an election has given
// those up and the other has been written to since.
func (d *partitionChange) covers(r, other *LogInfo) bool {
	superseded := other.LogEndOffset <= r.HighWatermark && (d.isOfCurrentHistory(r) || other.LastEpoch <= r.epochAt(r.HighWatermark-1))
	return r.LogEndOffset >= other.LogEndOffset && (other.LogEndOffset == 0 || r.epochAt(other.LogEndOffset-1) == other.LastEpoch || superseded)
}

// bestLogs compares the usable logs of these nodes that hold what is known to be committed.
// It gives the nodes that share the best, eligible ones first.
//
// It takes the logs in order of their standing, and each time keeps only those that cover
// that one, if any do. So the winner goes on from the most trusted log, and is the longest that does.
func (d *partitionChange) bestLogs(nodes []ids.Node, committed LogInfo) (best []ids.Node) {
	usable := func(state LogState) (logs []*LogInfo) {
		for _, node := range nodes {
			if r := d.logInfo(node); r != nil && r.State == state && r.contains(committed) {
				logs = append(logs, r)
			}
		}
		return logs
	}
	logs := usable(LogSound)
	if repaired := usable(LogRepaired); len(repaired) > 0 && !slices.ContainsFunc(logs, func(r *LogInfo) bool { return r.LogEndOffset > 0 }) {
		logs = repaired
	}
	slices.SortStableFunc(logs, func(a, b *LogInfo) int {
		if !d.guard.Holds(laterEpochMayLack) {
			return compareLogs(*b, *a)
		}
		epochA, placeA := d.lastCompleteEpoch(a)
		epochB, placeB := d.lastCompleteEpoch(b)
		return cmp.Or(cmp.Compare(epochB, epochA), cmp.Compare(placeB, placeA))
	})
	kept := logs
	for _, log := range logs {
		if covering := slices.DeleteFunc(slices.Clone(kept), func(r *LogInfo) bool { return !d.covers(r, log) }); len(covering) > 0 {
			kept = covering
		} else {
			d.guard.Reach(markLogsDiverge)
		}
	}
	for _, r := range kept {
		best = append(best, r.Node)
	}
	return best
}
