package quorum

import (
	"time"

	"quipu/core/base/guard"
)

var (
	markCutOff    = guard.NewMark("meta: a node finds that it is cut off from the controller")
	markTakesLead = guard.NewMark("meta: a voter asks for the lead, since it hears a node that the controller does not")
)

// staleness tells how old this node's metadata may be. Hearing a leader is not enough for
// it to be current: a node whose disk hangs, or whose link drops large packets, hears
// heartbeats and applies nothing. So each heartbeat says how much has been committed.
type staleness struct {
	q *Quorum
	// currentAt is when this node last had applied all that a leader had committed.
	currentAt moment
	// commit is what a leader had committed at heardAt, while waiting says that it is not applied.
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

// CutOff reports that the Staleness is over the limit. The node cannot tell whether
// the others have a leader, and go on without it.
func (q *Quorum) CutOff() bool { return q.staleness.cutOff }

// observeCommitIndex takes a leader's word of what is committed.
func (s *staleness) observeCommitIndex(commit uint64) {
	if !s.waiting || commit <= s.commit {
		s.commit, s.heardAt, s.waiting = commit, s.q.now(), true
	}
	s.update()
}

// update follows whatever was applied, and the passing of a tick.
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
		q.guard.Reach(markCutOff)
	}
	q.machine.CutOffChanged()
}

// leadershipRequestTicks is the least time between two requests for the lead by one node.
const leadershipRequestTicks = 30 * electionTicks

// maybeRequestLeadership is for when a node says that it reaches this one, but not the leader. Raft
// would keep that leader, and the node would stay fenced for as long as one link is down.
func (l *bootstrap) maybeRequestLeadership() {
	q := l.q
	if q.IsVoter() && l.registered && !q.CutOff() && q.ticks >= l.nextLeadershipRequest {
		l.nextLeadershipRequest = q.ticks + leadershipRequestTicks
		q.guard.Reach(markTakesLead)
		q.env.Log.Info("asking to become the controller, since a node reaches this one and not the controller", "controller", q.Leader())
		q.raft.TransferLeader(q.identity.RaftID)
		q.scheduleReady()
	}
}
