package image

import (
	"cmp"
	"slices"

	"quipu/core/base/ids"
)

// The rules of election that hold only at feature.Initial. They are here because a
// Raft log of the first release must give the same image for ever.

// electAtInitialLevel is for a partition with no available member of the ISR or the ELR. It compares only the
// logs of LastKnownELR.
func (pc *partitionChange) electAtInitialLevel() {
	if node, ok := pc.longestLastKnown(); ok {
		pc.possibleLoss = true
		pc.setLeader(node)
	} else if pc.uncleanAllowed {
		// A last-known replica that has not reported may be unable to open its log.
		pc.electUncleanlyAtInitialLevel(without(pc.replicasAddingLast(), pc.LastKnownELR...))
	}
}

// longestLastKnown finds the best log in LastKnownELR, once the ELR is empty and all have reported. Any one of
// them may have the only copy of a record.
func (pc *partitionChange) longestLastKnown() (ids.Node, bool) {
	if len(pc.ELR) > 0 || len(pc.LastKnownELR) == 0 || len(pc.LogInfos) < len(pc.LastKnownELR) {
		return ids.NoNode, false
	}
	longest := slices.MaxFunc(pc.LogInfos, compareLogs)
	return pc.firstAvailable(pc.reporters(func(r LogInfo) bool { return compareLogs(r, longest) == 0 }))
}

// compareLogs orders logs as Raft does: by last epoch, and then by log end offset.
func compareLogs(a, b LogInfo) int {
	return cmp.Or(cmp.Compare(a.LastEpoch, b.LastEpoch), cmp.Compare(a.LogEndOffset, b.LogEndOffset))
}

// reporters lists the nodes whose reports satisfy wanted, best log first.
func (pc *partitionChange) reporters(wanted func(LogInfo) bool) []ids.Node {
	var nodes []ids.Node
	for _, report := range slices.SortedStableFunc(slices.Values(pc.LogInfos), func(a, b LogInfo) int {
		return cmp.Or(compareLogs(b, a), slices.Index(pc.Replicas, a.Node)-slices.Index(pc.Replicas, b.Node))
	}) {
		if wanted(report) {
			nodes = append(nodes, report.Node)
		}
	}
	return nodes
}

// electUncleanlyAtInitialLevel elects the first available node among those that have reported, and then among
// the others.
func (pc *partitionChange) electUncleanlyAtInitialLevel(others []ids.Node) {
	reporters := pc.reporters(func(LogInfo) bool { return true })
	if node, ok := pc.firstAvailable(append(reporters, without(others, pc.Stale...)...)); ok {
		pc.setUncleanLeader(node)
	}
}

// setStaleAtInitialLevel makes a damaged replica stale, unless no other could ever lead.
func (pc *partitionChange) setStaleAtInitialLevel(node ids.Node) {
	others := without(pc.LastKnownELR, node)
	if len(pc.ISR)+len(pc.ELR)+len(others) > 0 && !slices.Contains(pc.ISR, node) {
		pc.LastKnownELR, pc.Stale = others, pc.inReplicaOrder(pc.Stale, node)
	}
}
