package image

import (
	"cmp"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// hearEveryReplica: an election of last resort waits for a report from every replica that is not stale. If it
// heard only LastKnownELR, and those had all lost data, one of them would lead, and an intact replica that left
// the ISR earlier would truncate its log to match.
var hearEveryReplica = guard.NewRule(32, "hear-every-replica", "KIP-966")

// compareAfterRestart: a member of the ELR that has restarted leads only if no running replica has more. The
// recovery point does not cover the last fsync before a power cut, so a replica that has lost those records
// cannot tell. As leader it would make the others truncate them.
var compareAfterRestart = guard.NewRule(33, "compare-after-restart", "Protocol-Aware Recovery (FAST 2018)")

// laterEpochMayLack: of two logs that have diverged, the one that was in the ISR later wins, and none wins that
// ends below a reported high watermark. The later leader epoch alone does not decide, since a leader advances
// the high watermark over earlier epochs' records without writing any of its own. A deposed leader's tail,
// which nobody fetched, would otherwise beat those records.
var laterEpochMayLack = guard.NewRule(34, "later-epoch-may-lack", "Figure 8 of the Raft paper")

var (
	markElectedAfterRestart   = guard.NewMark("meta: a restarted replica's log is compared, and a leader elected")
	markElectedAsLastResort   = guard.NewMark("meta: a leader is elected by comparing logs")
	markELRMemberLacksRecords = guard.NewMark("meta: an eligible replica turns out to lack committed records")
	markLogsDiverge           = guard.NewMark("meta: an election compares logs that have diverged")
)

// electByComparingLogs is for a partition with no ISR, and no available member of the ELR that is free to lead
// at once. It is the counterpart of KIP-966's unclean recovery. It decides nothing until every running replica
// has reported its log; each report brings it here again.
func (pc *partitionChange) electByComparingLogs() {
	committed := pc.committedPrefix()
	for _, node := range pc.ELR {
		if r := pc.logInfo(node); r != nil && r.State == LogSound && !r.contains(committed) {
			pc.guard.Cover(markELRMemberLacksRecords)
			pc.removeFromELR(node)
			pc.LogInfos = append(pc.LogInfos, *r)
		}
	}
	running := filter(pc.Replicas, func(n ids.Node) bool { return pc.image.Node(n).Available() })
	if slices.ContainsFunc(running, func(n ids.Node) bool { return pc.logInfo(n) == nil }) {
		return
	}
	if len(pc.ELR) > 0 {
		pc.electAmongRestarted(committed)
	} else {
		pc.electAsLastResort(committed)
	}
	if pc.Leader == ids.NoNode && pc.uncleanAllowed {
		pc.electUncleanly()
	}
}

// electAsLastResort elects the best log of all, once all are reported. The ELR is empty, so any replica may
// have the only copy of an acknowledged record, and even the best may lack some.
func (pc *partitionChange) electAsLastResort(committed LogInfo) {
	reporters := pc.Replicas
	if pc.guard.DisabledBySimulator(hearEveryReplica) {
		reporters, committed = pc.LastKnownELR, LogInfo{}
	}
	if slices.ContainsFunc(pc.awaitedByLastResort(pc.image), func(n ids.Node) bool { return slices.Contains(reporters, n) }) {
		return
	}
	if node, ok := pc.firstAvailable(pc.bestLogs(reporters, committed)); ok {
		pc.guard.Cover(markElectedAsLastResort)
		pc.possibleLoss = true
		pc.setLeaderAfterComparison(node)
	}
}

// electAmongRestarted elects a member of the ELR that has restarted, or a replica whose log extends that one's.
func (pc *partitionChange) electAmongRestarted(committed LogInfo) {
	reporters := filter(pc.ELR, func(n ids.Node) bool { r := pc.logInfo(n); return r != nil && r.State == LogSound })
	if _, ok := pc.firstAvailable(reporters); !ok {
		return
	}
	// A member of the ELR that is down has no more below the high watermark than one that runs, so it is not
	// awaited. A replica that was down during an election with possible loss is left out: its log is of a
	// history that was given up.
	running := filter(without(pc.Replicas, pc.Stale...), func(n ids.Node) bool {
		return pc.image.Node(n).Available() && pc.isOfCurrentHistory(pc.logInfo(n))
	})
	if best := pc.bestLogs(running, committed); len(best) > 0 {
		pc.guard.Cover(markElectedAfterRestart)
		pc.partialElection = len(reporters) < len(pc.ELR)
		pc.setLeaderAfterComparison(best[0])
	}
}

// electUncleanly elects the best running replica without waiting for the others. One that has not reported its
// log comes last.
func (pc *partitionChange) electUncleanly() {
	running := filter(pc.replicasAddingLast(), func(n ids.Node) bool { return pc.image.Node(n).Available() })
	unreported := filter(without(running, pc.Stale...), func(n ids.Node) bool { return pc.logInfo(n) == nil })
	if best := append(pc.bestLogs(running, LogInfo{}), unreported...); len(best) > 0 {
		pc.LogStartOffset = 0
		pc.setUncleanLeader(best[0])
	}
}

// setLeaderAfterComparison makes the winner the leader, and passes it the highest log start offset that was
// reported.
func (pc *partitionChange) setLeaderAfterComparison(winner ids.Node) {
	for _, r := range pc.LogInfos {
		if pc.isOfCurrentHistory(&r) {
			pc.LogStartOffset = max(pc.LogStartOffset, r.LogStartOffset)
		}
	}
	pc.LogStartOffset = min(pc.LogStartOffset, pc.logInfo(winner).LogEndOffset)
	pc.setLeader(winner)
}

// awaitedByLastResort lists the replicas whose reports an election of last resort still needs.
func (p *Partition) awaitedByLastResort(im *Image) []ids.Node {
	return filter(p.Replicas, func(n ids.Node) bool {
		awaited := !slices.Contains(p.Stale, n) || slices.Contains(p.LastKnownELR, n) || im.Node(n).Available()
		r := p.logInfo(n)
		return awaited && (r == nil || r.State == LogFailed)
	})
}

// lastCompleteEpoch ranks a log. It gives the last leader epoch at whose start the replica is known to have had
// every record below the high watermark: it was then in the ISR or the ELR, or it has a batch of that epoch.
// Within one epoch, a higher order means that it left later.
func (p *Partition) lastCompleteEpoch(r *LogInfo) (epoch ids.LeaderEpoch, order int) {
	if slices.Contains(p.ELR, r.Node) {
		return p.LeaderEpoch + 1, 0
	}
	i := slices.IndexFunc(p.Departures, func(left Departure) bool { return left.Node == r.Node })
	if i < 0 || r.LastEpoch >= p.Departures[i].LeaderEpoch {
		return r.LastEpoch, len(p.Departures)
	}
	return p.Departures[i].LeaderEpoch, i
}

// isOfCurrentHistory reports whether a replica's high watermark and log start offset still count. They do not
// if they date from before an election with possible loss.
func (p *Partition) isOfCurrentHistory(r *LogInfo) bool {
	epoch, _ := p.lastCompleteEpoch(r)
	return epoch >= p.PossibleLossEpoch && r.State != LogFailed
}

// committedPrefix describes the log up to the highest reported high watermark, by its end offset and last
// epoch. The winner of a clean election must contain it.
func (pc *partitionChange) committedPrefix() (longest LogInfo) {
	for _, r := range pc.LogInfos {
		if pc.isOfCurrentHistory(&r) && r.HighWatermark > longest.LogEndOffset && pc.guard.Enabled(laterEpochMayLack) {
			longest = LogInfo{LogEndOffset: r.HighWatermark, LastEpoch: ids.NoEpoch}
			if r.State == LogSound { // a repair has to guess the epochs of what it could not read
				longest.LastEpoch = r.epochAt(r.HighWatermark - 1)
			}
		}
	}
	return longest
}

// contains reports whether the log has all of a committedPrefix, as far as the reports show.
func (r *LogInfo) contains(committed LogInfo) bool {
	if r.LogEndOffset < committed.LogEndOffset || committed.LogEndOffset == 0 {
		return r.LogEndOffset >= committed.LogEndOffset
	}
	own := r.epochAt(committed.LogEndOffset - 1)
	return own == committed.LastEpoch || own == ids.NoEpoch || committed.LastEpoch == ids.NoEpoch
}

// covers reports whether electing r loses nothing that is worth keeping in other. That is so if r extends
// other. It is also so if other ends below r's high watermark, unless an election has given up r's history and
// other has been written to since.
func (pc *partitionChange) covers(r, other *LogInfo) bool {
	superseded := other.LogEndOffset <= r.HighWatermark && (pc.isOfCurrentHistory(r) || other.LastEpoch <= r.epochAt(r.HighWatermark-1))
	return r.LogEndOffset >= other.LogEndOffset && (other.LogEndOffset == 0 || r.epochAt(other.LogEndOffset-1) == other.LastEpoch || superseded)
}

// bestLogs compares those usable logs of these nodes that contain the committed prefix. It gives the nodes that
// tie for the best, members of the ELR first. A repaired log has gaps, so it counts only if every sound one is
// empty.
//
// It goes through the logs from the highest lastCompleteEpoch down, and each time keeps only the candidates
// that cover that log, if any do. So the winner is the longest log that extends the most recently complete one.
func (pc *partitionChange) bestLogs(nodes []ids.Node, committed LogInfo) (best []ids.Node) {
	usable := func(state LogState) (logs []*LogInfo) {
		for _, node := range nodes {
			if r := pc.logInfo(node); r != nil && r.State == state && r.contains(committed) {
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
		if pc.guard.DisabledBySimulator(laterEpochMayLack) {
			return compareLogs(*b, *a)
		}
		epochA, orderA := pc.lastCompleteEpoch(a)
		epochB, orderB := pc.lastCompleteEpoch(b)
		return cmp.Or(cmp.Compare(epochB, epochA), cmp.Compare(orderB, orderA))
	})
	kept := logs
	for _, log := range logs {
		if covering := slices.DeleteFunc(slices.Clone(kept), func(r *LogInfo) bool { return !pc.covers(r, log) }); len(covering) > 0 {
			kept = covering
		} else {
			pc.guard.Cover(markLogsDiverge)
		}
	}
	for _, r := range kept {
		best = append(best, r.Node)
	}
	return best
}
