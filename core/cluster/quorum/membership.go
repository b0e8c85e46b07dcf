package quorum

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// duplicateNodeTicks is how long two processes must both be heard with one node id before the newer is refused.
// Anything less might be the last messages of a process that has exited.
const duplicateNodeTicks = 3 * electionTicks

var (
	markLearnerPromoted = guard.NewMark("meta: a new folder takes over its node's vote")
	markVoterDemoted    = guard.NewMark("meta: a voter becomes a learner")
)

// ReplicaKey identifies a member of the Raft group. As in KIP-853, it is a node id together with an id of that
// node's data folder, so a node whose disk is replaced is a new member.
type ReplicaKey struct {
	RaftID uint64   `cbor:"1,keyasint"`
	Node   ids.Node `cbor:"2,keyasint"`
}

// membership is the members of the Raft group, and the leader's changes to them. Each change adds, promotes or
// removes one member, and is chosen afresh from the state, so a new leader carries on where the last one
// stopped.
type membership struct {
	q *Quorum
	// members and confState are as of the last entry applied.
	members   []ReplicaKey
	confState *pb.ConfState

	// changePending is set while a configuration change of this leader's is in flight.
	changePending bool
	// justProposed is set from a change's proposal until Raft's next Ready shows what became of it.
	justProposed bool
	// leaderSince is the tick at which the leader last changed.
	leaderSince int
	// catchUpIndex is what the leader had applied at the last tick. A learner that has it has caught up.
	catchUpIndex uint64
	// firstRequested has the tick at which each Raft id that is not a member first asked to join.
	firstRequested map[uint64]int
}

func (m *membership) isVoter(key ReplicaKey) bool {
	return slices.Contains(m.confState.GetVoters(), key.RaftID)
}

// otherKeysOfNode lists the other members with the same node id: a voter, a learner, or both.
func (m *membership) otherKeysOfNode(key ReplicaKey) []ReplicaKey {
	return slices.DeleteFunc(slices.Clone(m.members), func(other ReplicaKey) bool { return other.Node != key.Node || other == key })
}

// isSilent reports that this leader has not heard from a member for an election timeout.
func (m *membership) isSilent(key ReplicaKey) bool {
	heard := m.leaderSince
	if c := m.q.links.contacts[key.RaftID]; c != nil {
		heard = max(heard, c.heardAt)
	}
	return key != m.q.identity.replicaKey() && m.q.ticks-heard > electionTicks
}

// duplicateAddress is for a data folder that asks to join. It gives the address at which a member with the same
// node id is still running, if one is.
func (m *membership) duplicateAddress(key ReplicaKey, address string) string {
	if slices.Contains(m.members, key) {
		return ""
	}
	if _, ok := m.firstRequested[key.RaftID]; !ok {
		m.firstRequested[key.RaftID] = m.q.ticks
	}
	for _, other := range m.otherKeysOfNode(key) {
		if c := m.q.links.contacts[other.RaftID]; c != nil && c.address != address && c.heardAt > m.firstRequested[key.RaftID]+duplicateNodeTicks {
			return c.address
		}
	}
	return ""
}

// maybeAddLearner adds a data folder as a learner, once the other members with its node id are silent. If one
// of those is a learner too, it is removed first.
func (m *membership) maybeAddLearner(key ReplicaKey) {
	others := m.otherKeysOfNode(key)
	if slices.Contains(m.members, key) || slices.ContainsFunc(others, func(other ReplicaKey) bool { return !m.isSilent(other) }) {
		return
	}
	if i := slices.IndexFunc(others, func(other ReplicaKey) bool { return !m.isVoter(other) }); i >= 0 {
		m.proposeConfChange(pb.ConfChangeRemoveNode, others[i])
	} else {
		m.proposeConfChange(pb.ConfChangeAddLearnerNode, key)
	}
}

// reconcile proposes the next configuration change, if one is needed. When a voter's node has a new data folder
// that has caught up, it removes the old voter and then promotes the new one. In that order, the majority never
// has to include a folder that is lost. It promotes any other learner that is meant to vote in the same way, demotes
// a voter that is not, and removes the learner of an unregistered node.
func (m *membership) reconcile() {
	for _, key := range m.members {
		if !m.isVoter(key) && m.q.machine.IsUnregistered(key.Node) && m.isSilent(key) {
			m.proposeConfChange(pb.ConfChangeRemoveNode, key)
		}
		if m.isVoter(key) && !slices.Contains(m.q.voters, key.Node) {
			m.maybeDemote(key)
		}
		if m.isVoter(key) || !slices.Contains(m.q.voters, key.Node) {
			continue
		}
		others := m.otherKeysOfNode(key)
		switch {
		case len(others) > 0 && m.isSilent(key) && !m.isSilent(others[0]):
			m.proposeConfChange(pb.ConfChangeRemoveNode, key)
		case !m.isCaughtUp(key):
		case len(others) == 0:
			m.proposeConfChange(pb.ConfChangeAddNode, key)
		case m.isSilent(others[0]):
			m.proposeConfChange(pb.ConfChangeRemoveNode, others[0])
		}
	}
}

func (m *membership) isCaughtUp(key ReplicaKey) bool {
	return !m.isSilent(key) && m.matchIndex(key) >= m.catchUpIndex
}

// maybeDemote takes a member's vote, once a majority of the other voters has caught up. A leader first hands over,
// and leaves its own demotion to the next.
func (m *membership) maybeDemote(key ReplicaKey) {
	others, ready := 0, 0
	for _, other := range m.members {
		if other != key && m.isVoter(other) {
			if others++; m.isCaughtUp(other) {
				ready++
			}
		}
	}
	switch {
	case others == 0 || 2*ready <= others:
	case key == m.q.identity.replicaKey():
		m.q.TransferLeadership(func(node ids.Node) bool { return slices.Contains(m.q.voters, node) })
	case len(m.otherKeysOfNode(key)) > 0: // the node has another folder by now
		m.proposeConfChange(pb.ConfChangeRemoveNode, key)
	default:
		m.proposeConfChange(pb.ConfChangeAddLearnerNode, key)
	}
}

// matchIndex is the last entry of the leader's log that a member is known to have.
func (m *membership) matchIndex(key ReplicaKey) (match uint64) {
	m.q.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if id == key.RaftID {
			match = progress.Match
		}
	})
	return match
}

func (m *membership) proposeConfChange(kind pb.ConfChangeType, key ReplicaKey) {
	if m.q.IsActiveLeader() && !m.changePending {
		change := &pb.ConfChange{Type: kind.Enum(), NodeId: new(key.RaftID), Context: codec.Marshal(key)}
		m.changePending = m.q.raft.ProposeConfChange(change) == nil
		m.justProposed = m.changePending
		m.q.scheduleReady()
	}
}

// checkProposalAppended looks for the proposed change among the entries that Raft has appended. If an earlier
// change may be unapplied, ProposeConfChange appends an empty entry in its place, and still returns nil.
// Nothing would then ever clear changePending.
func (m *membership) checkProposalAppended(appended []*pb.Entry) {
	if m.justProposed {
		m.justProposed = false
		m.changePending = slices.ContainsFunc(appended, func(entry *pb.Entry) bool { return entry.GetType() == pb.EntryConfChange })
	}
}

func decodeConfChange(entry *pb.Entry) (change *pb.ConfChange, key ReplicaKey, err error) {
	change = new(pb.ConfChange)
	if err = proto.Unmarshal(entry.GetData(), change); err == nil {
		err = codec.Unmarshal(change.GetContext(), &key)
	}
	if err != nil {
		err = fmt.Errorf("decoding a change of Raft's members: %w", err)
	}
	return change, key, err
}

func membersAfter(members []ReplicaKey, change *pb.ConfChange, key ReplicaKey) []ReplicaKey {
	switch {
	case change.GetType() == pb.ConfChangeRemoveNode:
		return slices.DeleteFunc(members, func(other ReplicaKey) bool { return other == key })
	case !slices.Contains(members, key):
		return append(members, key)
	}
	return members
}

func (m *membership) applyConfChange(entry *pb.Entry) error {
	change, key, err := decodeConfChange(entry)
	if err != nil {
		return err
	}
	if m.isVoter(key) && change.GetType() == pb.ConfChangeAddLearnerNode {
		m.q.guard.Cover(markVoterDemoted)
	}
	m.confState, m.changePending = m.q.raft.ApplyConfChange(change), false
	delete(m.firstRequested, key.RaftID)
	if m.q.IsActiveLeader() {
		// Followers store the commit index only along with a later entry, so append an empty one. Without it
		// they would restart with the old members, and for ever need the vote of this node, whose disk may be
		// the next to fail.
		m.q.Propose(nil)
	}
	if m.members = membersAfter(m.members, change, key); change.GetType() == pb.ConfChangeAddNode {
		m.q.guard.Cover(markLearnerPromoted)
		if m.q.IsActiveLeader() {
			m.q.env.Log.Info("a node has caught up with the metadata, and votes", "node", key.Node)
		}
	}
	return nil
}
