package quorum

import (
	"fmt"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
)

// oldCopiesDoNotVote: Raft messages are dropped from a voter whose data folder was restored from an earlier
// incarnation. With one other voter that was behind, it would elect a leader that lacks committed Raft entries,
// and so bring back ISRs that are long out of date.
var oldCopiesDoNotVote = guard.NewRule(38, "old-copies-do-not-vote", "etcd-io/etcd#13509")

var markOutdated = guard.NewMark("meta: an older copy of a voter's folder is not listened to")

// incarnations lists those that a data folder knows of its node, the present one included. BrokerEpoch is that
// of the first.
type incarnations struct {
	IDs         []uint64        `cbor:"1,keyasint,omitempty"`
	BrokerEpoch ids.BrokerEpoch `cbor:"2,keyasint,omitempty"`
}

func (q *Quorum) incarnations() incarnations {
	return incarnations{IDs: append(slices.Clip(q.config.DataDir.KnownIncarnations), q.config.IncarnationID), BrokerEpoch: q.config.DataDir.BrokerEpoch}
}

// checkOutdated records and reports whether the data folder at the other end of a link is an older copy of a
// voter's. Such a copy is consistent in itself, so only a node that knows a later incarnation can tell.
func (q *Quorum) checkOutdated(link *peer.Link, raftID uint64, known incarnations) (outdated bool) {
	node := link.Remote().Node
	outdated = known.BrokerEpoch > 0 && q.membership.isVoter(ReplicaKey{RaftID: raftID, Node: node}) &&
		q.machine.KnowsLaterIncarnation(node, known.BrokerEpoch, known.IDs) && q.guard.Enabled(oldCopiesDoNotVote)
	if delete(q.links.outdated, raftID); outdated {
		q.guard.Cover(markOutdated)
		q.links.outdated[raftID] = link
	}
	return outdated
}

// isOutdated holds only while the link is up on which that was found. The join request may have been a delayed
// one from a process that has since been replaced.
func (l *links) isOutdated(raftID uint64) bool {
	link := l.outdated[raftID]
	return link != nil && link.IsUp()
}

// isOutvotedByOlderCopies reports, given the response of one older copy, that it leads or that a majority of
// the voters are such copies. No leader that this node would listen to can then be elected. If it ran on, it
// would stop each of the others at its next start, though they are the cluster by now.
func (q *Quorum) isOutvotedByOlderCopies(response *joinResponse) bool {
	older := 0
	for raftID := range q.links.outdated {
		if q.links.isOutdated(raftID) {
			older++
		}
	}
	return !q.sawLeader && (response.IsLeader || older > len(q.voters)/2)
}

const restoreAdvice = "To restore a backup, stop all nodes, and give each its copy from that one backup or an empty folder. " +
	"To start from the newest copy alone, see \"Backup and restore\" in docs/operations.md"

var errNewerThanTheCluster = fmt.Errorf("a majority of the voters have older copies of their data folders than this one has known, so it may have records that they lack. "+
	"To join them as they are, move the folder %q out of it: its logs are then set aside. %s", folderName, restoreAdvice)

// olderCopyError advises deleting the metadata outright only if a cluster is known to be running without it.
func olderCopyError(reporter ids.Node, clusterRuns bool) error {
	when := "To rejoin the cluster as it is"
	if !clusterRuns {
		when = "If most voters have their latest folders, start them and wait for a controller. Then, to rejoin"
	}
	return fmt.Errorf("the data folder is an older copy than the one that node %d has known. %s, move the folder %q out of it. %s", reporter, when, folderName, restoreAdvice)
}
