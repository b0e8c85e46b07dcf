package image

import (
	"cmp"
	"slices"

	"quipu/core/ids"
)

// The rules of election that hold only at feature.Initial. They are here because a
// Raft log of the first release must give the same image for ever.

// electAtInitialLevel is for a partition with no eligible replica at hand. It hears only the last-known ones.
func (d *draft) electAtInitialLevel() {
	if node, ok := d.longestLastKnown(); ok {
		d.doubtful = true
		d.lead(node)
	} else if d.unclean {
		// A last-known replica that has not reported may be unable to open its log.
		d.electAnyOf(without(d.oldestFirst(), d.LastKnown...))
	}
}

// longestLastKnown compares logs, once there is no better replica to wait for
// and all have reported. Any one of them may hold the only copy of a record.
func (d *draft) longestLastKnown() (ids.Node, bool) {
	if len(d.Eligible) > 0 || len(d.LastKnown) == 0 || len(d.Reports) < len(d.LastKnown) {
		return ids.NoNode, false
	}
	longest := slices.MaxFunc(d.Reports, compareLogs)
	return d.firstAvailable(d.reporters(func(r LogEnd) bool { return compareLogs(r, longest) == 0 }))
}

// compareLogs orders logs as Raft does. A log that reaches into a later epoch
// holds all that was committed before that epoch, even if it is the shorter.
func compareLogs(a, b LogEnd) int {
	return cmp.Or(cmp.Compare(a.LastEpoch, b.LastEpoch), cmp.Compare(a.End, b.End))
}

// reporters lists the nodes whose reports are wanted, longest log first.
func (d *draft) reporters(wanted func(LogEnd) bool) []ids.Node {
	var nodes []ids.Node
	for _, report := range slices.SortedStableFunc(slices.Values(d.Reports), func(a, b LogEnd) int {
		return cmp.Or(compareLogs(b, a), slices.Index(d.Replicas, a.Node)-slices.Index(d.Replicas, b.Node))
	}) {
		if wanted(report) {
			nodes = append(nodes, report.Node)
		}
	}
	return nodes
}

// electAnyOf holds an unclean election among those that have reported, and
// then the others given.
func (d *draft) electAnyOf(others []ids.Node) {
	reporters := d.reporters(func(LogEnd) bool { return true })
	if node, ok := d.firstAvailable(append(reporters, without(others, d.Stale...)...)); ok {
		d.leadUncleanly(node)
	}
}

// giveUpOn makes a withdrawn replica stale, unless no other could ever lead.
func (d *draft) giveUpOn(node ids.Node) {
	others := without(d.LastKnown, node)
	if len(d.ISR)+len(d.Eligible)+len(others) > 0 && !slices.Contains(d.ISR, node) {
		d.LastKnown, d.Stale = others, d.union(d.Stale, node)
	}
}
