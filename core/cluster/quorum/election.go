package quorum

import (
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

const (
	// electionTicks is the ticks in an election timeout. A leader sends a
	// heartbeat on each, which is most of an idle cluster's traffic.
	electionTicks = 5
	// slotsPerTimeout sets how far apart voters campaign in campaignEarly. A slot should cover a round trip, or
	// they split the vote.
	slotsPerTimeout = 25
)

var (
	markLeaderDied       = guard.NewMark("meta: the controller is known to be dead")
	markCommitInElection = guard.NewMark("meta: a node learns in an election that entries are committed")
)

// electionTimer is the randomized election timeout of a node that does not lead. The library's own cannot be
// seeded, which would make simulations irreproducible.
//
// A campaign begins with a pre-vote (KIP-996), which a node that still hears its leader ignores. So campaigning
// too early costs a few messages, and deposes nobody.
type electionTimer struct {
	q *Quorum
	// elapsed counts the ticks since a leader was heard, up to timeout.
	elapsed, timeout int
	// lastTermWithLeader is the last term in which a leader was known.
	lastTermWithLeader uint64
	// earlyCampaign is the timer of scheduleEarlyCampaign, if it has set one.
	earlyCampaign env.Timer
}

func (e *electionTimer) reset() {
	e.elapsed, e.timeout = 0, electionTicks+1+e.q.env.Rand.IntN(electionTicks)
}

func (e *electionTimer) tick() {
	if e.elapsed++; e.elapsed > electionTicks {
		e.forgetLeader()
	}
	if e.elapsed >= e.timeout+e.ticksForVotes() {
		e.campaign()
	}
}

// ticksForVotes is the time that an election in progress is given beyond the timeout. The candidate syncs its
// term, and then each voter its vote. On disks that need longer for that than the timeout, every campaign would
// otherwise be cut short by the next.
func (e *electionTimer) ticksForVotes() int {
	if e.q.state.term == e.lastTermWithLeader {
		return 0
	}
	return min(4*e.q.log.WriteTicks(), 2*stuckTicks)
}

// forgetLeader lets this node grant pre-votes again, which it refuses while it knows of a leader.
func (e *electionTimer) forgetLeader() {
	_ = e.q.raft.ForgetLeader() // never fails
	e.q.scheduleReady()
}

func (e *electionTimer) campaign() {
	_ = e.q.raft.Campaign() // never fails; a learner's does nothing
	e.reset()
	e.q.scheduleReady()
}

// observeMessage resets the timer on a message from the leader. It is called before Raft steps the message.
func (e *electionTimer) observeMessage(m *pb.Message) {
	status := e.q.raft.BasicStatus()
	switch m.GetType() {
	case pb.MsgApp, pb.MsgHeartbeat, pb.MsgSnap:
		if m.GetTerm() >= status.GetTerm() {
			e.elapsed = 0
		}
	case pb.MsgPreVote:
		// A leader that asks for votes has restarted, too quickly to be seen dead.
		if m.GetFrom() == status.Lead && m.GetTerm() > status.GetTerm() {
			e.forgetLeader()
			e.campaignEarly()
		}
	}
}

func (e *electionTimer) handleNodeDied(node ids.Node) {
	if node == e.q.Leader() {
		e.q.guard.Cover(markLeaderDied)
		e.forgetLeader()
		e.campaignEarly()
	}
}

// campaignEarly campaigns without waiting out the timeout, when there is reason to think that nobody leads. The
// live voters each get a slot, in order of node id.
func (e *electionTimer) campaignEarly() {
	q := e.q
	if len(q.voters) == 1 {
		e.campaign()
		return
	}
	slot := q.config.ElectionTimeout / slotsPerTimeout
	delay := time.Duration(q.env.Rand.Int64N(int64(slot/2) + 1))
	for _, node := range q.voters {
		if node < q.config.Node && !q.links.isDead(node) {
			delay += slot
		}
	}
	e.scheduleEarlyCampaign(delay, slot*time.Duration(len(q.voters)), q.raft.BasicStatus().GetTerm())
}

// scheduleEarlyCampaign campaigns after delay, and again at doubling intervals, since the others may not yet
// have noticed that the leader is gone. It stops once a real election is in progress, which may be slow on a
// busy disk and must not be cut short.
func (e *electionTimer) scheduleEarlyCampaign(delay, interval time.Duration, term uint64) {
	q := e.q
	if e.earlyCampaign != nil {
		e.earlyCampaign.Stop()
	}
	e.earlyCampaign = q.env.Clock.After(delay, func() {
		status := q.raft.BasicStatus()
		voted := status.GetVote() != raft.None && (status.GetTerm() != term || status.RaftState == raft.StateCandidate)
		if q.stopped || status.Lead != raft.None || voted {
			return
		}
		e.campaign()
		if interval < q.config.ElectionTimeout {
			e.scheduleEarlyCampaign(interval, 2*interval, term)
		}
	})
}

func isOfElection(m *pb.Message) bool {
	kind := m.GetType()
	return kind == pb.MsgPreVote || kind == pb.MsgPreVoteResp || kind == pb.MsgVote || kind == pb.MsgVoteResp
}

// learnCommitIndex takes what another node has applied for committed, while there is no leader to say so.
//
// Raft changes its members when it applies the change, and the leader may die when only some know that it is
// committed. Say that those are a demoted node, which also has the longest log. It refuses its vote and never
// campaigns, while the voters still believe that they need it. Nobody would ever be elected (etcd-io/etcd#12359).
//
// An entry at or below the other's index, and of the same term, is from the same leader and so is committed. The
// library learns a commit index only from a leader, so it is given a heartbeat, and then told to forget the sender.
func (q *Quorum) learnCommitIndex(e *envelope) {
	if e.Applied == 0 {
		return
	}
	status, index := q.raft.BasicStatus(), min(e.Applied, q.log.LastStoredIndex())
	// Entries that are not yet stored may be replacing the one that is compared.
	if status.Lead != raft.None || index <= status.GetCommit() || q.log.Writing() || q.raft.HasReady() {
		return
	}
	if term, err := q.log.Term(index); err == nil && term == e.AppliedTerm {
		q.guard.Cover(markCommitInElection)
		_ = q.raft.Step(&pb.Message{Type: pb.MsgHeartbeat.Enum(), From: &e.From, To: &q.identity.RaftID, Term: new(status.GetTerm()), Commit: &index})
		q.election.forgetLeader()
	}
}
