package quorum

import (
	"fmt"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
)

// oldCopiesDoNotVote: a voter's folder that was put back from an earlier run is not
// listened to. With one other voter that was behind, it would elect a leader that lacks
// committed entries, and so trust replicas that the cluster had long left behind.
var oldCopiesDoNotVote = guard.NewRule(38, "old-copies-do-not-vote", "etcd-io/etcd#13509")

var markOutdated = guard.NewMark("meta: an older copy of a voter's folder is not listened to")

// incarnations is which runs of its node a folder remembers, the present one included. Epoch is that of the first.
type incarnations struct {
	IDs         []uint64        `cbor:"1,keyasint,omitempty"`
	BrokerEpoch ids.BrokerEpoch `cbor:"2,keyasint,omitempty"`
}

func (q *Quorum) incarnations() incarnations {
	return incarnations{IDs: append(slices.Clip(q.config.DataDir.KnownIncarnations), q.config.IncarnationID), BrokerEpoch: q.config.DataDir.BrokerEpoch}
}

// checkOutdated reports whether the folder at the other end of a link is an older copy of a
// voter's. Such a copy agrees with itself, so only a node that has known a later run can tell.
func (q *Quorum) checkOutdated(link *peer.Link, raftID uint64, m incarnations) (outdated bool) {
	node := link.Remote().Node
	outdated = m.BrokerEpoch > 0 && q.membership.isVoter(ReplicaKey{RaftID: raftID, Node: node}) && q.machine.KnowsLaterIncarnation(node, m.BrokerEpoch, m.IDs) && q.guard.Holds(oldCopiesDoNotVote)
	if delete(q.links.outdated, raftID); outdated {
		q.guard.Reach(markOutdated)
		q.links.outdated[raftID] = link
	}
	return outdated
}

// isOutdated counts a finding only while its link is up. It may have come from the late
// greeting of a process that has long gone, and whose successor has greeted already.
func (l *links) isOutdated(raftID uint64) bool {
	link := l.outdated[raftID]
	return link != nil && link.IsUp()
}

// isOutvotedByOlderCopies reports, given the answer of one older copy, that a majority of the
// voters are such. No leader that this node would listen to can then be elected. If it ran on,
// it would turn away each of the others at its next start, though they are the cluster by now.
func (q *Quorum) isOutvotedByOlderCopies(a *joinResponse) bool {
	older := 0
	for raftID := range q.links.outdated {
		if q.links.isOutdated(raftID) {
			older++
		}
	}
	return !q.sawLeader && (a.IsLeader || older > len(q.voters)/2)
}

const restoreAdvice = "To restore a backup, stop all nodes, and give each its copy from that one backup or an empty folder. " +
	"To start from the newest copy alone, see \"Backup and restore\" in docs/operations.md"

var errNewerThanTheCluster = fmt.Errorf("a majority of the voters have older copies of their data folders than this one has known, so it may have records that they lack. "+
	"To join them as they are, move the folder %q out of it: its logs are then set aside. %s", folderName, restoreAdvice)

// olderCopyError advises giving up the metadata only as far as a cluster is known to run without it.
func olderCopyError(witness ids.Node, clusterRuns bool) error {
	when := "To rejoin the cluster as it is"
	if !clusterRuns {
		when = "If most voters have their latest folders, start them and wait for a controller. Then, to rejoin"
	}
	return fmt.Errorf("the data folder is an older copy than the one that node %d has known. %s, move the folder %q out of it. %s", witness, when, folderName, restoreAdvice)
}
