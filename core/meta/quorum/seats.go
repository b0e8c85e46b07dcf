package quorum

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"quipu/core/codec"
	"quipu/core/guard"
	"quipu/core/ids"
)

// rivalTicks is how long two processes must both be heard as one node before the
// newcomer is turned away. Less might be the last words of one that has gone.
const rivalTicks = 3 * electionTicks

var voteTakenOver = guard.NewMark("meta: a new folder takes over its node's vote")

// Seat is a data folder's place in Raft.
type Seat struct {
	RaftID uint64   `cbor:"1,keyasint"`
	Node   ids.Node `cbor:"2,keyasint"`
}

// seats is Raft's membership, and the leader's care of it. Each change is one
// step, chosen afresh from the state, so a new leader carries on unprompted.
type seats struct {
	q *Quorum
	// all and config are as of the last entry applied.
	all    []Seat
	config *pb.ConfState

	// changing is set while a change of this leader's is in flight.
	changing bool
	// ledSince is the tick at which the leader last changed.
	ledSince int
	// target is what was applied at the last tick. A learner that has it has caught up.
	target uint64
	// asked has the tick at which each folder without a seat first asked for one.
	asked map[uint64]int
}

func (s *seats) votes(seat Seat) bool { return slices.Contains(s.config.GetVoters(), seat.RaftID) }

// others lists the other seats of the same node: a vote, a learner's, or both.
func (s *seats) others(seat Seat) []Seat {
	return slices.DeleteFunc(slices.Clone(s.all), func(other Seat) bool { return other.Node != seat.Node || other == seat })
}

// silent reports that this leader has not heard from a folder for an election timeout.
func (s *seats) silent(seat Seat) bool {
	heard := s.ledSince
	if c := s.q.links.contacts[seat.RaftID]; c != nil {
		heard = max(heard, c.heard)
	}
	return seat != s.q.identity.seat() && s.q.ticks-heard > electionTicks
}

// rival gives the address at which the node of a folder with no seat is running
// in another folder, if it is.
func (s *seats) rival(seat Seat, address string) string {
	if slices.Contains(s.all, seat) {
		return ""
	}
	if _, ok := s.asked[seat.RaftID]; !ok {
		s.asked[seat.RaftID] = s.q.ticks
	}
	for _, other := range s.others(seat) {
		if c := s.q.links.contacts[other.RaftID]; c != nil && c.address != address && c.heard > s.asked[seat.RaftID]+rivalTicks {
			return c.address
		}
	}
	return ""
}

// request seats a folder as a learner, once its node's other folders are silent.
func (s *seats) request(seat Seat) {
	others := s.others(seat)
	if slices.Contains(s.all, seat) || slices.ContainsFunc(others, func(other Seat) bool { return !s.silent(other) }) {
		return
	}
	if i := slices.IndexFunc(others, func(other Seat) bool { return !s.votes(other) }); i >= 0 {
		s.propose(pb.ConfChangeRemoveNode, others[i])
	} else {
		s.propose(pb.ConfChangeAddLearnerNode, seat)
	}
}

// tend moves the vote of a node that has a new folder. The lost folder's vote is
// removed first: a majority of the rest is what the cluster has been living on.
// It also frees the seat of a learner that has been put out of the cluster.
func (s *seats) tend() {
	for _, seat := range s.all {
		if !s.votes(seat) && s.q.machine.Removed(seat.Node) && s.silent(seat) {
			s.propose(pb.ConfChangeRemoveNode, seat)
		}
		if s.votes(seat) || !slices.Contains(s.q.voters, seat.Node) {
			continue
		}
		others := s.others(seat)
		switch {
		case len(others) > 0 && s.silent(seat) && !s.silent(others[0]):
			s.propose(pb.ConfChangeRemoveNode, seat)
		case s.silent(seat) || s.matched(seat) < s.target:
		case len(others) == 0:
			s.propose(pb.ConfChangeAddNode, seat)
		case s.silent(others[0]):
			s.propose(pb.ConfChangeRemoveNode, others[0])
		}
	}
}

// matched is how much of the leader's log a folder is known to have.
func (s *seats) matched(seat Seat) (match uint64) {
	s.q.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if id == seat.RaftID {
			match = progress.Match
		}
	})
	return match
}

func (s *seats) propose(kind pb.ConfChangeType, seat Seat) {
	if s.q.Leading() && !s.changing {
		change := &pb.ConfChange{Type: kind.Enum(), NodeId: new(seat.RaftID), Context: codec.Marshal(seat)}
		s.changing = s.q.raft.ProposeConfChange(change) == nil
		s.q.wake()
	}
}

func decodeChange(entry *pb.Entry) (change *pb.ConfChange, seat Seat, err error) {
	change = new(pb.ConfChange)
	if err = proto.Unmarshal(entry.GetData(), change); err == nil {
		err = codec.Unmarshal(change.GetContext(), &seat)
	}
	if err != nil {
		err = fmt.Errorf("decoding a change of Raft's members: %w", err)
	}
	return change, seat, err
}

func seatsAfter(seats []Seat, change *pb.ConfChange, seat Seat) []Seat {
	switch change.GetType() {
	case pb.ConfChangeAddLearnerNode:
		return append(seats, seat)
	case pb.ConfChangeRemoveNode:
		return slices.DeleteFunc(seats, func(other Seat) bool { return other == seat })
	}
	return seats
}

func (s *seats) apply(entry *pb.Entry) error {
	change, seat, err := decodeChange(entry)
	if err != nil {
		return err
	}
	s.config, s.changing = s.q.raft.ApplyConfChange(change), false
	delete(s.asked, seat.RaftID)
	if s.q.Leading() {
		// The others store that a change is committed only along with a later entry.
		// Without one they would restart with the old members, and for ever want the
		// vote of this node, whose disk may be the next to go.
		s.q.Propose(nil)
	}
	if s.all = seatsAfter(s.all, change, seat); change.GetType() == pb.ConfChangeAddNode {
		s.q.guard.Reach(voteTakenOver)
		if s.q.Leading() {
			s.q.env.Log.Info("a voter has caught up in a new data folder, and votes again", "node", seat.Node)
		}
	}
	return nil
}
