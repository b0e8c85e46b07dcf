package image

import (
	"cmp"
	"slices"

	"quipu/core/guard"
	"quipu/core/ids"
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
	electedRestarted = guard.NewMark("meta: a restarted replica's log is compared, and a leader elected")
	electedByLog     = guard.NewMark("meta: a leader is elected by comparing logs")
	foundShort       = guard.NewMark("meta: an eligible replica turns out to lack committed records")
	logsDiverge      = guard.NewMark("meta: an election compares logs that have diverged")
)

// electByLogs is for a partition whose leader can only be found by comparing logs.
func (d *draft) electByLogs() {
	committed := d.committed()
	for _, node := range d.Eligible {
		if r := d.report(node); r != nil && r.State == LogSound && !r.holds(committed) {
			d.guard.Reach(foundShort)
			d.distrust(node)
			d.Reports = append(d.Reports, *r)
		}
	}
	running := filter(d.Replicas, func(n ids.Node) bool { return d.image.Node(n).Available() })
	if slices.ContainsFunc(running, func(n ids.Node) bool { return d.report(n) == nil }) {
		return
	}
	if len(d.Eligible) > 0 {
		d.electRestarted(committed)
	} else {
		d.electOfLastResort(committed)
	}
	if d.Leader == ids.NoNode && d.unclean {
		d.electBestAtHand()
	}
}

// electOfLastResort elects the best log of all, once all are heard. No replica is known
// to hold all that was committed, so any one may have the only copy of a record.
func (d *draft) electOfLastResort(committed LogEnd) {
	heard := d.Replicas
	if !d.guard.Holds(hearEveryReplica) {
		heard, committed = d.LastKnown, LogEnd{}
	}
	if slices.ContainsFunc(d.unheardOfLastResort(d.image), func(n ids.Node) bool { return slices.Contains(heard, n) }) {
		return
	}
	if node, ok := d.firstAvailable(d.bestLogs(heard, committed)); ok {
		d.guard.Reach(electedByLog)
		d.doubtful = true
		d.leadByLog(node)
	}
}

// electRestarted elects an eligible replica that has restarted, or one whose log goes on from that one's.
func (d *draft) electRestarted(committed LogEnd) {
	heard := filter(d.Eligible, func(n ids.Node) bool { r := d.report(n); return r != nil && r.State == LogSound })
	if _, ok := d.firstAvailable(heard); !ok {
		return
	}
	// An eligible replica that is away holds no more that is committed than one that runs.
	// One that slept through a loss would bring back a high watermark that the eligible ones lack.
	running := filter(without(d.Replicas, d.Stale...), func(n ids.Node) bool { return d.image.Node(n).Available() && d.isCurrent(d.report(n)) })
	if best := d.bestLogs(running, committed); len(best) > 0 {
		d.guard.Reach(electedRestarted)
		d.unheard = len(heard) < len(d.Eligible)
		d.leadByLog(best[0])
	}
}

// electBestAtHand holds an unclean election among the running replicas.
func (d *draft) electBestAtHand() {
	running := filter(d.oldestFirst(), func(n ids.Node) bool { return d.image.Node(n).Available() })
	silent := filter(without(running, d.Stale...), func(n ids.Node) bool { return d.report(n) == nil })
	if best := append(d.bestLogs(running, LogEnd{}), silent...); len(best) > 0 {
		d.LogStart = 0
		d.leadUncleanly(best[0])
	}
}

// leadByLog elects the winner of a comparison, and tells it how far the log's start has moved.
func (d *draft) leadByLog(winner ids.Node) {
	for _, r := range d.Reports {
		if d.isCurrent(&r) {
			d.LogStart = max(d.LogStart, r.Start)
		}
	}
	d.LogStart = min(d.LogStart, d.report(winner).End)
	d.lead(winner)
}

// unheardOfLastResort lists the replicas for whose logs an election of last resort waits.
func (p *Partition) unheardOfLastResort(im *Image) []ids.Node {
	return filter(p.Replicas, func(n ids.Node) bool {
		awaited := !slices.Contains(p.Stale, n) || slices.Contains(p.LastKnown, n) || im.Node(n).Available()
		r := p.report(n)
		return awaited && (r == nil || r.State == LogFailed)
	})
}

// standing is the last leader epoch in which a replica is known to have had all that was
// committed before: because it was eligible then, or because it has a batch of that epoch.
// place orders those of one epoch.
func (p *Partition) standing(r *LogEnd) (epoch ids.LeaderEpoch, place int) {
	if slices.Contains(p.Eligible, r.Node) {
		return p.LeaderEpoch + 1, 0
	}
	i := slices.IndexFunc(p.Departures, func(left Departure) bool { return left.Node == r.Node })
	if i < 0 || r.LastEpoch >= p.Departures[i].LeaderEpoch {
		return r.LastEpoch, len(p.Departures)
	}
	return p.Departures[i].LeaderEpoch, i
}

// isCurrent reports whether a replica's high watermark and start are from the partition's
// present history, and not from one that an election has since cut short.
func (p *Partition) isCurrent(r *LogEnd) bool {
	epoch, _ := p.standing(r)
	return epoch >= p.LossEpoch && r.State != LogFailed
}

// committed is the longest log that some replica has reported as committed.
func (d *draft) committed() (longest LogEnd) {
	for _, r := range d.Reports {
		if d.isCurrent(&r) && r.HighWatermark > longest.End && d.guard.Holds(laterEpochMayLack) {
			longest = LogEnd{End: r.HighWatermark, LastEpoch: ids.NoEpoch}
			if r.State == LogSound { // a repair has to guess the epochs of what it could not read
				longest.LastEpoch = r.epochAt(r.HighWatermark - 1)
			}
		}
	}
	return longest
}

// holds reports whether a log has all the records of a committed one, as far as the reports show.
func (r *LogEnd) holds(committed LogEnd) bool {
	if r.End < committed.End || committed.End == 0 {
		return r.End >= committed.End
	}
	own := r.epochAt(committed.End - 1)
	return own == committed.LastEpoch || own == ids.NoEpoch || committed.LastEpoch == ids.NoEpoch
}

// covers reports whether a log has all that is of worth in another. It does if it goes on from
// it, and if the other ends among this one's committed records, unless an election has given
// those up and the other has been written to since.
func (d *draft) covers(r, other *LogEnd) bool {
	superseded := other.End <= r.HighWatermark && (d.isCurrent(r) || other.LastEpoch <= r.epochAt(r.HighWatermark-1))
	return r.End >= other.End && (other.End == 0 || r.epochAt(other.End-1) == other.LastEpoch || superseded)
}

// bestLogs compares the usable logs of these nodes that hold what is known to be committed.
// It gives the nodes that share the best, eligible ones first.
//
// It takes the logs in order of their standing, and each time keeps only those that cover
// that one, if any do. So the winner goes on from the most trusted log, and is the longest that does.
func (d *draft) bestLogs(nodes []ids.Node, committed LogEnd) (best []ids.Node) {
	usable := func(state LogState) (logs []*LogEnd) {
		for _, node := range nodes {
			if r := d.report(node); r != nil && r.State == state && r.holds(committed) {
				logs = append(logs, r)
			}
		}
		return logs
	}
	logs := usable(LogSound)
	if repaired := usable(LogRepaired); len(repaired) > 0 && !slices.ContainsFunc(logs, func(r *LogEnd) bool { return r.End > 0 }) {
		logs = repaired
	}
	slices.SortStableFunc(logs, func(a, b *LogEnd) int {
		if !d.guard.Holds(laterEpochMayLack) {
			return compareLogs(*b, *a)
		}
		epochA, placeA := d.standing(a)
		epochB, placeB := d.standing(b)
		return cmp.Or(cmp.Compare(epochB, epochA), cmp.Compare(placeB, placeA))
	})
	kept := logs
	for _, log := range logs {
		if covering := slices.DeleteFunc(slices.Clone(kept), func(r *LogEnd) bool { return !d.covers(r, log) }); len(covering) > 0 {
			kept = covering
		} else {
			d.guard.Reach(logsDiverge)
		}
	}
	for _, r := range kept {
		best = append(best, r.Node)
	}
	return best
}
