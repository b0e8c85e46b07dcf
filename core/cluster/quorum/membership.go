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

// duplicateNodeTicks is how long two processes must both be heard as one node before the
// newcomer is turned away. Less might be the last words of one that has gone.
const duplicateNodeTicks = 3 * electionTicks

var markLearnerPromoted = guard.NewMark("meta: a new folder takes over its node's vote")

// ReplicaKey is a data folder's place in Raft.
type ReplicaKey struct {
	RaftID uint64   `cbor:"1,keyasint"`
	Node   ids.Node `cbor:"2,keyasint"`
}

// membership is Raft's membership, and the leader's care of it. Each change is one
// step, chosen afresh from the state, so a new leader carries on unprompted.
type membership struct {
	q *Quorum
	// members and config are as of the last entry applied.
	members   []ReplicaKey
	confState *pb.ConfState

	// changePending is set while a change of this leader's is in flight.
	changePending bool
	// justProposed is set from a change's proposal until Raft's next Ready shows what became of it.
	justProposed bool
	// leaderSince is the tick at which the leader last changed.
	leaderSince int
	// catchUpIndex is what was applied at the last tick. A learner that has it has caught up.
	catchUpIndex uint64
	// firstRequested has the tick at which each folder without a seat first asked for one.
	firstRequested map[uint64]int
}

func (s *membership) isVoter(seat ReplicaKey) bool {
	return slices.Contains(s.confState.GetVoters(), seat.RaftID)
}

// otherKeysOfNode lists the other seats of the same node: a vote, a learner's, or both.
func (s *membership) otherKeysOfNode(seat ReplicaKey) []ReplicaKey {
	return slices.DeleteFunc(slices.Clone(s.members), func(other ReplicaKey) bool { return other.Node != seat.Node || other == seat })
}

// isSilent reports that this leader has not heard from a folder for an election timeout.
func (s *membership) isSilent(seat ReplicaKey) bool {
	heard := s.leaderSince
	if c := s.q.links.contacts[seat.RaftID]; c != nil {
		heard = max(heard, c.heardAt)
	}
	return seat != s.q.identity.replicaKey() && s.q.ticks-heard > electionTicks
}

// duplicateAddress gives the address at which the node of a folder with no seat is running
// in another folder, if it is.
func (s *membership) duplicateAddress(seat ReplicaKey, address string) string {
	if slices.Contains(s.members, seat) {
		return ""
	}
	if _, ok := s.firstRequested[seat.RaftID]; !ok {
		s.firstRequested[seat.RaftID] = s.q.ticks
	}
	for _, other := range s.otherKeysOfNode(seat) {
		if c := s.q.links.contacts[other.RaftID]; c != nil && c.address != address && c.heardAt > s.firstRequested[seat.RaftID]+duplicateNodeTicks {
			return c.address
		}
	}
	return ""
}

// maybeAddLearner seats a folder as a learner, once its node's other folders are silent.
func (s *membership) maybeAddLearner(seat ReplicaKey) {
	others := s.otherKeysOfNode(seat)
	if slices.Contains(s.members, seat) || slices.ContainsFunc(others, func(other ReplicaKey) bool { return !s.isSilent(other) }) {
		return
	}
	if i := slices.IndexFunc(others, func(other ReplicaKey) bool { return !s.isVoter(other) }); i >= 0 {
		s.proposeConfChange(pb.ConfChangeRemoveNode, others[i])
	} else {
		s.proposeConfChange(pb.ConfChangeAddLearnerNode, seat)
	}
}

// reconcile moves the vote of a node that has a new folder. The lost folder's vote is
// removed first: a majority of the rest is what the cluster has been living on.
// It also frees the seat of a learner that has been put out of the cluster.
func (s *membership) reconcile() {
	for _, seat := range s.members {
		if !s.isVoter(seat) && s.q.machine.IsUnregistered(seat.Node) && s.isSilent(seat) {
			s.proposeConfChange(pb.ConfChangeRemoveNode, seat)
		}
		if s.isVoter(seat) || !slices.Contains(s.q.voters, seat.Node) {
			continue
		}
		others := s.otherKeysOfNode(seat)
		switch {
		case len(others) > 0 && s.isSilent(seat) && !s.isSilent(others[0]):
			s.proposeConfChange(pb.ConfChangeRemoveNode, seat)
		case s.isSilent(seat) || s.matchIndex(seat) < s.catchUpIndex:
		case len(others) == 0:
			s.proposeConfChange(pb.ConfChangeAddNode, seat)
		case s.isSilent(others[0]):
			s.proposeConfChange(pb.ConfChangeRemoveNode, others[0])
		}
	}
}

// matchIndex is how much of the leader's log a folder is known to have.
func (s *membership) matchIndex(seat ReplicaKey) (match uint64) {
	s.q.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if id == seat.RaftID {
			match = progress.Match
		}
	})
	return match
}

func (s *membership) proposeConfChange(kind pb.ConfChangeType, seat ReplicaKey) {
	if s.q.IsActiveLeader() && !s.changePending {
		change := &pb.ConfChange{Type: kind.Enum(), NodeId: new(seat.RaftID), Context: codec.Marshal(seat)}
		s.changePending = s.q.raft.ProposeConfChange(change) == nil
		s.justProposed = s.changePending
		s.q.scheduleReady()
	}
}

// checkProposalAppended looks for the proposed change among the entries that Raft has appended.
// If an earlier change may be unapplied, ProposeConfChange appends an empty entry in
// its place, and still returns nil. No change would then be applied to end the wait.
func (s *membership) checkProposalAppended(appended []*pb.Entry) {
	if s.justProposed {
		s.justProposed = false
		s.changePending = slices.ContainsFunc(appended, func(entry *pb.Entry) bool { return entry.GetType() == pb.EntryConfChange })
	}
}

func decodeConfChange(entry *pb.Entry) (change *pb.ConfChange, seat ReplicaKey, err error) {
	change = new(pb.ConfChange)
	if err = proto.Unmarshal(entry.GetData(), change); err == nil {
		err = codec.Unmarshal(change.GetContext(), &seat)
	}
	if err != nil {
		err = fmt.Errorf("decoding a change of Raft's members: %w", err)
	}
	return change, seat, err
}

func membersAfter(seats []ReplicaKey, change *pb.ConfChange, seat ReplicaKey) []ReplicaKey {
	switch change.GetType() {
	case pb.ConfChangeAddLearnerNode:
		return append(seats, seat)
	case pb.ConfChangeRemoveNode:
		return slices.DeleteFunc(seats, func(other ReplicaKey) bool { return other == seat })
	}
	return seats
}

func (s *membership) applyConfChange(entry *pb.Entry) error {
	change, seat, err := decodeConfChange(entry)
	if err != nil {
		return err
	}
	s.confState, s.changePending = s.q.raft.ApplyConfChange(change), false
	delete(s.firstRequested, seat.RaftID)
	if s.q.IsActiveLeader() {
		// The others store that a change is committed only along with a later entry.
		// Without one they would restart with the old members, and for ever want the
		// vote of this node, whose disk may be the next to go.
		s.q.Propose(nil)
	}
	if s.members = membersAfter(s.members, change, seat); change.GetType() == pb.ConfChangeAddNode {
		s.q.guard.Reach(markLearnerPromoted)
		if s.q.IsActiveLeader() {
			s.q.env.Log.Info("a voter has caught up in a new data folder, and votes again", "node", seat.Node)
		}
	}
	return nil
}
