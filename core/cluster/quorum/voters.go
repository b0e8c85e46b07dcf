package quorum

import (
	"fmt"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// learnersVote: a node answers requests for its vote even while it believes that it is a learner. It may have been
// promoted by a leader that died before it could tell it, and the others would then lack a majority for ever.
var learnersVote = guard.NewRule(71, "promoted-learner-votes", "etcd-io/etcd#10998")

// listenBeforeFounding: a node that --voters lists alone waits for Config.FoundingDelay before it founds a cluster.
// Its cluster may have grown since that flag was written. With a new disk, it would found a second one beside it.
var listenBeforeFounding = guard.NewRule(75, "listen-before-founding", "KIP-853")

// VoterSet says who is meant to vote. Raft's members follow it, one change at a time (membership.go).
type VoterSet struct {
	// Epoch is 0 for the voters that founded the cluster, and rises with each change.
	Epoch int64 `cbor:"1,keyasint,omitempty"`
	// Voters are sorted.
	Voters []ids.Node `cbor:"2,keyasint,omitempty"`
	// Peers are their addresses, as far as those are known, and that of a node which is being demoted.
	Peers []Peer `cbor:"3,keyasint,omitempty"`
}

// SetVoters takes the voters from the state machine, whenever they or their addresses may have changed.
func (q *Quorum) SetVoters(voters VoterSet) {
	if q.stopped {
		return
	}
	if voters.Epoch != q.votersEpoch {
		// Only a node that has the change has shown that it ran after the operator asked for it.
		q.membership.catchUpIndex = q.applied
	}
	q.voters, q.votersEpoch, q.links.voters = voters.Voters, voters.Epoch, voters.Peers
	if q.links.reported.Epoch <= voters.Epoch {
		q.links.reported = VoterSet{}
	}
	q.links.update()
}

// HasSettledOn reports, on the leader, that a node has a vote in Raft just if it is meant to, and that no change
// of Raft's members is in flight.
func (q *Quorum) HasSettledOn(node ids.Node) bool {
	m := &q.membership
	votes := slices.ContainsFunc(m.members, func(key ReplicaKey) bool { return key.Node == node && m.isVoter(key) })
	return q.IsActiveLeader() && !m.changePending && votes == slices.Contains(q.voters, node)
}

// votesAlone reports that no other node is meant to vote.
func (q *Quorum) votesAlone() bool { return len(q.voters) == 1 && q.voters[0] == q.config.Node }

// isSoleVoter reports that no other member has a vote in Raft.
func (q *Quorum) isSoleVoter() bool {
	return len(q.membership.confState.GetVoters()) == 1 && q.IsVoter()
}

// changedVoters is what this node tells others of the voters. It is empty until they have changed: --voters says it all.
func (q *Quorum) changedVoters() VoterSet {
	if q.votersEpoch == 0 {
		return VoterSet{}
	}
	told := VoterSet{Epoch: q.votersEpoch, Voters: q.voters}
	for _, voter := range q.links.voters {
		if voter.Node == q.config.Node {
			voter.Address = q.config.Address
		} else if out := q.links.outboundTo(voter.Node); out != nil {
			voter = out.Peer
		}
		told.Peers = append(told.Peers, voter)
	}
	return told
}

// learnVoters dials the voters that another node reports, if they are later ones than this node knows of.
// Those that it knows may all have been demoted and removed.
func (q *Quorum) learnVoters(reported VoterSet) {
	if reported.Epoch > max(q.votersEpoch, q.links.reported.Epoch) {
		q.links.reported = reported
		q.links.update()
	}
}

// listedVoters gives the node ids in --voters, sorted. A lone node is its own.
func (c Config) listedVoters() []ids.Node {
	if len(c.Voters) == 0 {
		return []ids.Node{c.Node}
	}
	var listed []ids.Node
	for _, voter := range c.Voters {
		listed = append(listed, voter.Node)
	}
	slices.Sort(listed)
	return listed
}

// checkListedVoters compares --voters with the voters in the folder's own log, once that is applied.
//
// The flag may be older than the log, or newer, so a difference is in general no error. But a node without a peer
// port can reach no other voter. And the only voter elects itself, so nobody would tell it that its folder is
// not of the cluster that the flag describes. Its log has every change, so it knows every node that can be listed.
func (q *Quorum) checkListedVoters() error {
	listed := q.config.listedVoters()
	if slices.Equal(listed, q.voters) && (len(q.config.Voters) > 0 || q.isSoleVoter()) {
		return nil
	}
	founders := q.identity.Cluster.voters()
	isStranger := func(node ids.Node) bool {
		return !slices.Contains(founders, node) && !q.machine.HasEverRegistered(node)
	}
	advice := ""
	switch {
	case len(q.config.Voters) == 0:
	case q.isSoleVoter() && slices.ContainsFunc(listed, isStranger):
		advice = ". To add a voter, start it with the --voters that this node had, and run quipu node promote. " +
			"If this node founded that cluster by mistake, move its data folder away, and it joins the other"
	default:
		q.env.Log.Info("--voters lists other nodes than the metadata, which decides who votes", "listed", listed, "voters", q.voters)
		return nil
	}
	return fmt.Errorf("the data folder belongs to cluster %s, whose voters are %v and not %v: check --voters and --data%s", q.identity.clusterID(), q.voters, listed, advice)
}

// errFoundedBesideItsCluster stops a node that has founded a cluster by itself while its old one was out of reach.
func errFoundedBesideItsCluster(controller ids.Node, request *joinRequest) error {
	return fmt.Errorf("this data folder has founded a cluster of its own, but node %d leads cluster %s, which has this node at this address: "+
		"to join that, move the whole data folder away, and list %s in --voters", controller, request.ClusterID, ids.FormatNodes(request.Voters.Voters))
}
