package image

import (
	"cmp"
	"slices"

	"quipu/core/base/ids"
)

// The rules of election that hold only at feature.Initial. They are here because a
// Raft log of the first release must give the same image for ever.

// electAtInitialLevel is for a partition with no eligible replica at hand. It hears only the last-known ones.
func (d *partitionChange) electAtInitialLevel() {
	if node, ok := d.longestLastKnown(); ok {
		d.possibleLoss = true
		d.setLeader(node)
	} else if d.uncleanAllowed {
		// A last-known replica that has not reported may be unable to open its log.
		d.electUncleanlyAtInitialLevel(without(d.replicasAddingLast(), d.LastKnownELR...))
	}
}

// longestLastKnown compares logs, once there is no better replica to wait for
// and all have reported. Any one of them may hold the only copy of a record.
func (d *partitionChange) longestLastKnown() (ids.Node, bool) {
	if len(d.ELR) > 0 || len(d.LastKnownELR) == 0 || len(d.LogInfos) < len(d.LastKnownELR) {
		return ids.NoNode, false
	}
	longest := slices.MaxFunc(d.LogInfos, compareLogs)
	return d.firstAvailable(d.reporters(func(r LogInfo) bool { return compareLogs(r, longest) == 0 }))
}

// compareLogs orders logs as Raft does. A log that reaches into a later epoch
// holds all that was committed before that epoch, even if it is the shorter.
func compareLogs(a, b LogInfo) int {
	return cmp.Or(cmp.Compare(a.LastEpoch, b.LastEpoch), cmp.Compare(a.LogEndOffset, b.LogEndOffset))
}

// reporters lists the nodes whose reports are wanted, longest log first.
func (d *partitionChange) reporters(wanted func(LogInfo) bool) []ids.Node {
	var nodes []ids.Node
	for _, report := range slices.SortedStableFunc(slices.Values(d.LogInfos), func(a, b LogInfo) int {
		return cmp.Or(compareLogs(b, a), slices.Index(d.Replicas, a.Node)-slices.Index(d.Replicas, b.Node))
	}) {
		if wanted(report) {
			nodes = append(nodes, report.Node)
		}
	}
	return nodes
}

// electUncleanlyAtInitialLevel holds an unclean election among those that have reported, and
// then the others given.
func (d *partitionChange) electUncleanlyAtInitialLevel(others []ids.Node) {
	reporters := d.reporters(func(LogInfo) bool { return true })
	if node, ok := d.firstAvailable(append(reporters, without(others, d.Stale...)...)); ok {
		d.setUncleanLeader(node)
	}
}

// setStaleAtInitialLevel makes a withdrawn replica stale, unless no other could ever lead.
func (d *partitionChange) setStaleAtInitialLevel(node ids.Node) {
	others := without(d.LastKnownELR, node)
	if len(d.ISR)+len(d.ELR)+len(others) > 0 && !slices.Contains(d.ISR, node) {
		d.LastKnownELR, d.Stale = others, d.inReplicaOrder(d.Stale, node)
	}
}
