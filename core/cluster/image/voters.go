package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// MaxVoters leaves a cluster of five room to promote two nodes before it demotes those that they replace.
const MaxVoters = 7

// keepMajority: the voters change only while a majority of the new ones runs. Raft commits
// a change with a majority of the old ones, and could then commit nothing more, not even the change back.
var keepMajority = guard.NewRule(70, "change-keeps-majority", "etcd-io/etcd#3479")

var (
	markVotersChanged        = guard.NewMark("meta: a change of the voters begins")
	markVoterChangeCancelled = guard.NewMark("meta: a change of the voters is taken back")
)

// ChangeVoter promotes a learner, or demotes a voter (KIP-853).
//
// It changes only [State.Voters], which says who is meant to vote. Raft's leader then changes Raft's own members
// to match, and the controller closes the change with [CompleteVoterChange]. Until then no other node can be
// promoted or demoted, but this change can be repeated, or taken back by its opposite.
type ChangeVoter struct {
	Node    ids.Node `cbor:"1,keyasint"`
	Promote bool     `cbor:"2,keyasint,omitempty"`
}

// VotersAfter lists the voters as the record would leave them.
func (r *ChangeVoter) VotersAfter(im *Image) []ids.Node {
	voters := without(im.Voters, r.Node)
	if r.Promote {
		voters = append(voters, r.Node)
		slices.Sort(voters)
	}
	return voters
}

// Check says why the record would be refused now, if it would. Only the nodes for which runs is true count as running.
func (r *ChangeVoter) Check(im *Image, g *guard.Guard, runs func(ids.Node) bool) error {
	if err := im.RequireLevel(feature.VoterChanges, "a change of the voters"); err != nil {
		return err
	}
	pending, voters := im.VoterChange, r.VotersAfter(im)
	down := filter(voters, func(n ids.Node) bool { return !im.Node(n).Available() || !runs(n) })
	switch isVoter := slices.Contains(im.Voters, r.Node); {
	case pending != nil && *pending == *r:
		return nil
	case r.Promote && isVoter:
		return apierr.New(kerr.DuplicateVoter, "node %d is a voter already", r.Node)
	case !r.Promote && !isVoter:
		return apierr.New(kerr.VoterNotFound, "node %d is not a voter: the cluster has %s", r.Node, describeVoters(im.Voters))
	case pending != nil && pending.Node != r.Node:
		return pending.errPending()
	case len(voters) == 0:
		return apierr.New(kerr.InvalidRequest, "node %d is the only voter: promote another first", r.Node)
	case len(voters) > MaxVoters:
		return apierr.New(kerr.InvalidRequest, "a cluster has at most %d voters: demote one first", MaxVoters)
	case r.Promote && im.Node(r.Node) == nil:
		return apierr.New(kerr.InvalidRequest, "the cluster has no node %d: start it first, with the same --voters as the others, which need --peer-listen too", r.Node)
	case g.DisabledBySimulator(keepMajority):
		return nil
	case r.Promote && slices.Contains(down, r.Node):
		return apierr.New(kerr.InvalidRequest, "node %d is down or does not answer, and its vote would count towards the majority: start it first", r.Node)
	case 2*len(down) >= len(voters):
		return apierr.New(kerr.InvalidRequest, "that would lose the majority: it leaves %s, and the controller does not hear %s",
			describeVoters(voters), ids.FormatNodes(down))
	}
	return nil
}

func describeVoters(voters []ids.Node) string {
	if len(voters) == 1 {
		return ids.FormatNodes(voters) + " as its only voter"
	}
	return ids.FormatNodes(voters) + " as its voters"
}

// errPending is retriable, as in Kafka: a change usually completes within a second.
func (r *ChangeVoter) errPending() error {
	doing, opposite := "demoted", "promote"
	if r.Promote {
		doing, opposite = "promoted", "demote"
	}
	return apierr.New(kerr.RequestTimedOut, "node %d is still being %s, and the voters change one at a time: wait, or take that back with quipu node %s %[1]d",
		r.Node, doing, opposite)
}

func (r *ChangeVoter) apply(t *transition) error {
	im := t.image
	if err := r.Check(im, t.guard, func(ids.Node) bool { return true }); err != nil {
		return err
	}
	if im.VoterChange != nil && *im.VoterChange == *r {
		return nil
	}
	if t.guard.Cover(markVotersChanged); im.VoterChange != nil {
		t.guard.Cover(markVoterChangeCancelled)
	}
	im.Voters, im.VoterChange, t.delta.Nodes = r.VotersAfter(im), new(*r), true
	im.VotersEpoch++
	return nil
}

// CompleteVoterChange says that Raft's members have followed a [ChangeVoter].
//
// The leader proposes it only after it has applied its own change of Raft's members. So whoever stores this record
// also stores that the change is committed. Before that, a majority of the new voters may not know that they are one.
type CompleteVoterChange struct {
	// VotersEpoch is that of the change. The record is ignored if another has followed.
	VotersEpoch int64 `cbor:"1,keyasint"`
}

func (r *CompleteVoterChange) apply(t *transition) error {
	if im := t.image; im.VoterChange != nil && im.VotersEpoch == r.VotersEpoch {
		im.VoterChange, t.delta.Nodes = nil, true
	}
	return nil
}

// MayVote reports whether a node is a voter, or is being demoted.
func (im *Image) MayVote(node ids.Node) bool {
	return slices.Contains(im.Voters, node) || im.VoterChange != nil && im.VoterChange.Node == node
}
