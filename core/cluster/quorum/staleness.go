package quorum

import (
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

var (
	markCutOff     = guard.NewMark("meta: a node finds that it is cut off from the controller")
	markTakesLead  = guard.NewMark("meta: a voter asks for the lead, since it hears a node that the controller does not")
	markAsksSecond = guard.NewMark("meta: a voter asks for the lead while it is being given to another")
)

// staleness tells how old this node's metadata may be. Hearing a leader is not enough for it to be current: a
// node whose disk hangs, or whose link drops large packets, hears heartbeats and applies nothing. So each Raft
// heartbeat carries the leader's commit index.
type staleness struct {
	q *Quorum
	// currentAt is when this node last had applied all that a leader had committed.
	currentAt moment
	// commit is the leader's commit index as of heardAt. waiting says that it is not yet applied here.
	commit  uint64
	heardAt moment
	waiting bool
	cutOff  bool
}

// moment is a time by the clock and by the count of ticks, which stands still while the process is paused.
type moment struct {
	time time.Duration
	tick int
}

func (q *Quorum) now() moment { return moment{q.env.Clock.Now(), q.ticks} }

// Staleness is how long ago this node's state was last known to be the cluster's.
func (q *Quorum) Staleness() time.Duration { return q.env.Clock.Now() - q.staleness.currentAt.time }

// CutOff reports that the Staleness is over Config.MaxStaleness. The node cannot tell whether the others have a
// leader, and are going on without it.
func (q *Quorum) CutOff() bool { return q.staleness.cutOff }

// observeCommitIndex takes the commit index from a leader's heartbeat. A higher one does not replace one that
// is still awaited, or a node that is always a little behind would never count as current.
func (s *staleness) observeCommitIndex(commit uint64) {
	if !s.waiting || commit <= s.commit {
		s.commit, s.heardAt, s.waiting = commit, s.q.now(), true
	}
	s.update()
}

// update recomputes cutOff, after entries are applied and on each tick.
func (s *staleness) update() {
	q := s.q
	if s.waiting && q.applied >= s.commit {
		s.currentAt, s.waiting = s.heardAt, false
	}
	// Before it has registered, a node has nothing to give up, and may need long to catch up.
	// One that was paused gets some ticks in which to hear the leader again.
	cutOff := q.bootstrap.registered && q.Staleness() > q.config.MaxStaleness && q.ticks-s.currentAt.tick > electionTicks
	if cutOff == s.cutOff || q.stopped {
		return
	}
	if s.cutOff = cutOff; cutOff {
		q.guard.Cover(markCutOff)
	}
	q.machine.CutOffChanged()
}

const (
	// leadershipRequestTicks is the least time between one node's requests for the leadership, if the first has moved
	// it. Otherwise two broken links could have it go back and forth all the time.
	leadershipRequestTicks = 30 * electionTicks
	// firstLeadershipRetryTicks is the time after which a request that has not moved it is repeated. It doubles.
	firstLeadershipRetryTicks = 3 * electionTicks
)

// leadershipRequest is this node's last request for the leadership.
type leadershipRequest struct {
	// leader was asked at tick. The next request waits for waitTicks.
	leader          ids.Node
	tick, waitTicks int
	// failed holds until another leader is seen.
	failed bool
}

// observeLeader notes that the leadership has moved since the request, if it has.
func (r *leadershipRequest) observeLeader(leader ids.Node) {
	if r.failed && leader != ids.NoNode && leader != r.leader {
		r.failed, r.waitTicks = false, leadershipRequestTicks
	}
}

// maybeRequestLeadership is for when a node says that it reaches this one, but not the leader. Raft would keep
// that leader, and the node would stay fenced for as long as one link is down.
func (b *bootstrap) maybeRequestLeadership() {
	q, last := b.q, b.leadershipRequest
	if !q.IsVoter() || !b.registered || q.CutOff() || q.ticks < last.tick+last.waitTicks {
		return
	}
	wait := firstLeadershipRetryTicks + q.env.Rand.IntN(electionTicks) // or a voter that cannot win could always ask first
	if last.failed {
		wait = min(2*last.waitTicks, leadershipRequestTicks)
	}
	b.leadershipRequest = leadershipRequest{leader: q.Leader(), tick: q.ticks, waitTicks: wait, failed: true}
	q.guard.Cover(markTakesLead)
	q.env.Log.Info("asking to become the controller, since a node reaches this one and not the controller", "controller", q.Leader())
	q.raft.TransferLeader(q.identity.RaftID)
	q.scheduleReady()
}
