package coordinators

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A timer is started inside the broker, at a moment that cannot be seen. So each has two bounds. It began no sooner
// than the request that started it arrived, which shows one that fires early. It began no later than that request
// was answered or its record was committed, which shows one that fires late. A new coordinator starts all timers again.

// minRebalanceRetry is how long a rebalance waits again, at the least, if only absent static members are left.
const minRebalanceRetry = time.Second

// span bounds the moment at which a timer began, and the timeout that it was given.
type span struct {
	after, before     time.Duration
	shortest, longest time.Duration
}

// phase is a classic group's join phase or sync phase.
type phase struct {
	span
	by *leadership
	// timeouts has the least rebalance timeout that each member of the phase's start has had since.
	timeouts map[string]time.Duration
	// firstTimeout is the rebalance timeout of the member that joined an empty group, and otherwise 0.
	firstTimeout time.Duration
	// retry is minRebalanceRetry if the phase has had a static member, and otherwise 0.
	retry time.Duration
}

func (p *phase) addMember(m *member) {
	if p.longest = max(p.longest, m.RebalanceTimeout); m.Instance != nil {
		p.retry = minRebalanceRetry
	}
}

// memberTimes is what bounds one member's timers.
type memberTimes struct {
	// committed is when its first record was.
	committed time.Duration
	// active is the last time at which its session may have been renewed. renewed is the last at which
	// it certainly was, by the leadership renewedBy.
	active, renewed time.Duration
	renewedBy       *leadership
	// revocation runs while it has partitions to revoke.
	revocation span
	// mayHaveSynced is the last generation in which it may have sent SyncGroup, and synced the last in which it got an assignment, from syncedBy.
	mayHaveSynced, synced int32
	syncedBy              *leadership
	// A classic member of a consumer group owes a JoinGroup or a SyncGroup. mayOwe says that it may, since a time after
	// owesAfter. If owesBefore is not 0, it certainly does, since a time before that.
	mayOwe                bool
	owesAfter, owesBefore time.Duration
	owesTo                *leadership
}

// earliestCall is the arrival of the first request that may have caused the present record.
func (w *groupWrite) earliestCall() time.Duration {
	for call := range requestsTo[kmsg.Request](&w.log.subject, w.by) {
		return call.arrived
	}
	return 0
}

// noteTimes follows the timers that a record starts.
func (w *groupWrite) noteTimes(key groupKey) {
	log, before, g := w.log, w.before, w.after
	var earliest time.Duration
	if w.by != nil {
		earliest = w.earliestCall()
	}
	if key.Kind == kindGroup && g.State != before.State && (g.State == statePreparing || g.State == stateCompleting) {
		w.beginPhase()
	}
	m, old := g.members[key.Member], before.members[key.Member]
	if key.Kind != kindMember && key.Kind != kindAssignment || m == nil {
		return
	}
	if old == nil {
		log.times[m.id] = &memberTimes{committed: w.now, renewed: earliest, renewedBy: w.by, mayHaveSynced: g.Epoch}
		if w.first.isEmpty() && len(before.members) == 0 && len(w.removed) == 0 && !m.inConsumerGroup {
			log.phase.firstTimeout = m.RebalanceTimeout
		}
	}
	t := log.times[m.id]
	if key.Kind == kindMember {
		t.active, t.owesBefore = w.now, 0
		log.phase.addMember(m)
		if timeout, ok := log.phase.timeouts[m.id]; ok {
			log.phase.timeouts[m.id] = min(timeout, m.RebalanceTimeout)
		}
	}
	if old == nil || len(old.revoking) == 0 {
		t.revocation = span{after: earliest, shortest: m.RebalanceTimeout}
		if !cmp.Or(old, m).reconciles { // It takes over a revocation whose timer runs on.
			t.revocation.after, t.revocation.shortest = 0, 0
		}
	}
	if key.Kind == kindAssignment {
		t.revocation.before = w.now
	}
	t.revocation.shortest, t.revocation.longest = min(t.revocation.shortest, m.RebalanceTimeout), max(t.revocation.longest, m.RebalanceTimeout)
	if n := len(w.removed); old == nil && n > 0 || old != nil && !old.reconciles && n > 0 {
		t.revocation.longest = max(t.revocation.longest, log.times[w.removed[n-1].id].revocation.longest)
	}
}

func (w *groupWrite) beginPhase() {
	g := w.after
	p := phase{span: span{after: w.timeOf(g.Rebalance.Time), before: w.now}, by: w.by, timeouts: map[string]time.Duration{}}
	for _, m := range g.members {
		p.timeouts[m.id] = m.RebalanceTimeout
		p.addMember(m)
		if g.State == stateCompleting && m.Instance == nil && w.by != nil {
			arrived, _ := w.firstJoin(m)
			p.after = max(p.after, arrived)
		}
	}
	if g.State == stateCompleting {
		w.log.generation = g
	}
	// The record that starts a rebalance comes before the removal of those who were late for the sync phase.
	w.endedPhase, w.log.phase = new(w.log.phase), p
}

// leastTimeout is a lower bound on the phase's timeout, which is the longest that any member asks for.
func (p *phase) leastTimeout(g *group) (timeout time.Duration) {
	for id := range g.members {
		timeout = max(timeout, p.timeouts[id])
	}
	return timeout
}

func (c *Checker) sessionTimeout(log *groupLog, m *member) (_ time.Duration, known bool) {
	if m.Classic != nil {
		return m.Classic.SessionTimeout, true
	}
	return c.terms.Duration("group.consumer.session.timeout.ms"), !c.ownSettings[log.name]
}

// checkRemoval requires that a member which is removed has left, been replaced, or missed a deadline.
func (w *groupWrite) checkRemoval(m *member) string {
	s, g := &w.log.subject, w.before
	left := wasAsked(s, w.by, func(r *kmsg.LeaveGroupRequest) bool {
		return slices.ContainsFunc(leavers(r), func(named kmsg.LeaveGroupRequestMember) bool { found, _ := g.findLeaver(named); return found == m })
	}) || m.inConsumerGroup && wasAsked(s, w.by, func(r *kmsg.ConsumerGroupHeartbeatRequest) bool {
		found, _ := g.find(r.MemberID, r.InstanceID)
		return found == m && (r.MemberEpoch == leaveEpoch || r.MemberEpoch == staticLeaveEpoch && m.Classic != nil)
	})
	early := w.whyNotTimedOut(m)
	if left || early == "" {
		w.mayHaveLeft = true
		return ""
	}
	replaced := m.Instance != nil && (wasAsked(s, w.by, func(r *kmsg.JoinGroupRequest) bool { return r.MemberID == "" && sameText(r.InstanceID, m.Instance) }) ||
		(m.Classic != nil || m.epoch == staticLeaveEpoch) && wasAsked(s, w.by, func(r *kmsg.ConsumerGroupHeartbeatRequest) bool {
			return r.MemberEpoch == joinEpoch && sameText(r.InstanceID, m.Instance)
		}))
	return unless(replaced, "member %q is removed by %v. It has not left or been replaced, and %s", m.id, w.decidedBy(), early)
}

// whyNotTimedOut gives "" if one of a member's timers may have fired.
func (w *groupWrite) whyNotTimedOut(m *member) string {
	t, now := w.log.times[m.id], w.decidedBy()
	passed := func(began, timeout time.Duration) bool { return now >= max(began, w.by.began)+timeout }
	renewed := w.by.began
	if t.renewedBy == w.by {
		renewed = t.renewed
	}
	session, known := w.sessionTimeout(w.log, m)
	synced, mayOwe, owesAfter := t.synced == w.before.Epoch, t.mayOwe, t.owesAfter
	if t.syncedBy != w.by { // What another coordinator has heard says nothing of this one's timers.
		synced, mayOwe, owesAfter = false, true, 0
	}
	joining, syncing := &w.log.phase, w.endedPhase
	switch {
	case !known || passed(renewed, session) && !w.isHeld(m):
	case m.inConsumerGroup && len(m.revoking) > 0 && passed(t.revocation.after, t.revocation.shortest):
	case m.inConsumerGroup && m.Classic != nil && (mayOwe || w.hasCallFrom(m)) && passed(owesAfter, m.RebalanceTimeout):
	case !m.inConsumerGroup && m.Instance == nil && passed(joining.after, joining.leastTimeout(w.before)) && !w.isHeld(m):
	case !m.inConsumerGroup && syncing != nil && !synced && passed(syncing.after, syncing.leastTimeout(w.before)):
	default:
		return fmt.Sprintf("its session of %v was renewed at %v or later, and its rebalance timeout is %v", session, renewed, m.RebalanceTimeout)
	}
	return ""
}

// isHeld reports whether a classic member's JoinGroup was certainly being held when its group decided on the present
// record. The member cannot send heartbeats then.
func (w *groupWrite) isHeld(m *member) bool {
	for call, r := range requestsTo[*kmsg.JoinGroupRequest](&w.log.subject, w.by) {
		if r.MemberID == m.id && call.held && !call.closed && w.first.State == statePreparing && w.first.Epoch == w.before.Epoch && !m.inConsumerGroup {
			return true
		}
	}
	return false
}

func (w *groupWrite) hasCallFrom(m *member) bool {
	for call := range requestsTo[kmsg.Request](&w.log.subject, w.by) {
		if mayBeFrom(call, m) {
			return true
		}
	}
	return false
}

// mayBeFrom reports whether a request may renew a member's session.
func mayBeFrom(call *Call, m *member) bool {
	switch r := call.Request.(type) {
	case *kmsg.JoinGroupRequest:
		return isFrom(r, m)
	case *kmsg.SyncGroupRequest:
		return r.MemberID == m.id
	case *kmsg.HeartbeatRequest:
		return r.MemberID == m.id
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return r.MemberID == m.id || r.MemberID == ""
	case *kmsg.OffsetCommitRequest:
		return r.MemberID == m.id && !m.inConsumerGroup
	}
	return false
}

// noteActivity follows the timers that a call may have started or stopped, as it is closed.
func (c *Checker) noteActivity(log *groupLog, call *Call) {
	if _, transactional := call.Request.(*kmsg.TxnOffsetCommitRequest); transactional {
		log.txnCommitClosed = c.turn
	}
	l, g := log.shard.latest[call.node.id], log.states.latest()
	for _, m := range g.members {
		t := log.times[m.id]
		if t == nil || !mayBeFrom(call, m) {
			continue
		}
		t.active = c.now
		if renewsSession(call, m) && l.first <= call.turn && !l.ended() && (t.renewedBy != l || call.arrived > t.renewed) {
			t.renewed, t.renewedBy = call.arrived, l
		}
		t.noteClassicCall(call, m, l, len(log.calls) == 1)
	}
}

// renewsSession reports whether a closed call's answer shows that it has renewed a member's session.
func renewsSession(call *Call, m *member) bool {
	switch answer := call.Response.(type) {
	case *kmsg.JoinGroupResponse:
		return answer.ErrorCode == 0 && answer.MemberID == m.id
	case *kmsg.SyncGroupResponse:
		return answer.ErrorCode == 0
	case *kmsg.HeartbeatResponse:
		return is(answer.ErrorCode, nil, kerr.RebalanceInProgress)
	case *kmsg.ConsumerGroupHeartbeatResponse:
		return answer.ErrorCode == 0 && textOf(answer.MemberID) == m.id && answer.MemberEpoch > joinEpoch
	case *kmsg.OffsetCommitResponse:
		return len(call.written) > 0 && call.Request.(*kmsg.OffsetCommitRequest).Generation >= 0 && !call.overlapped && !call.inDoubt
	}
	return false
}

// noteClassicCall follows what a classic member owes its group. With alone, no other call for the group is open or in doubt.
func (t *memberTimes) noteClassicCall(call *Call, m *member, l *leadership, alone bool) {
	certain := m.inConsumerGroup && !call.overlapped
	switch r := call.Request.(type) {
	case *kmsg.JoinGroupRequest:
		if t.mayOwe, t.owesBefore = true, 0; certain && renewsSession(call, m) {
			t.owesBefore, t.owesTo = t.active, l
		}
	case *kmsg.SyncGroupRequest:
		if t.mayHaveSynced, t.owesBefore = max(t.mayHaveSynced, r.Generation), 0; !renewsSession(call, m) || l.ended() {
			return
		}
		if certain {
			t.mayOwe, t.owesAfter = !alone, call.arrived
		} else if t.syncedBy != l {
			t.mayOwe, t.owesAfter = true, 0
		}
		t.synced, t.syncedBy = r.Generation, l
	case *kmsg.HeartbeatRequest:
		answer, answered := call.Response.(*kmsg.HeartbeatResponse)
		t.mayOwe = t.mayOwe || !answered || answer.ErrorCode != 0
		if answered && answer.ErrorCode == kerr.RebalanceInProgress.Code && certain && t.owesBefore == 0 {
			t.owesBefore, t.owesTo = t.active, l
		}
	}
}

// noteAllCommitted follows an answer which shows that a coordinator has committed all that it had
// decided when the call arrived. Every timer that was due at its last turn before that has had its effect.
func (c *Checker) noteAllCommitted(s *shard, l *leadership, call *Call) {
	if c.noteLoaded(l); s.next != l.replayedAfter(c.turn) || l.loadedTurn > call.turn {
		return
	}
	if forgotten := s.whatIsHeldInVain(l, call.previousTurnAt); forgotten != "" {
		c.broken(PromiseAnswered, "node %d has committed all that it had decided by %v, and %s", l.node.id, call.previousTurnAt, forgotten)
	}
	for _, log := range s.withMembers {
		log.calls = slices.DeleteFunc(log.calls, func(old *Call) bool {
			_, transactional := old.Request.(*kmsg.TxnOffsetCommitRequest)
			// An earlier leader can be elected again, and commit its tail, until a later one has committed a batch.
			over := old.closedEpoch == l.epoch || old.closedEpoch < s.lastEpoch
			return old.closed && old.closedTurn <= call.turn && over && !transactional
		})
		if late := c.whatIsOverdue(log, l, call.previousTurnAt); late != "" {
			c.broken(PromiseTimeouts, "group %q on node %d, which has led %s since %v and has committed all that it had decided by %v: %s",
				log.name, l.node.id, s.name, l.loadedAt, call.previousTurnAt, late)
		}
	}
}

// whatIsOverdue names a timer that should have fired before a time, or gives "".
func (c *Checker) whatIsOverdue(log *groupLog, l *leadership, by time.Duration) string {
	g, p := log.states.latest(), &log.phase
	passed := func(began, timeout time.Duration) bool { return by > max(began, l.loadedAt)+timeout }
	allJoined := g.State == statePreparing && c.terms.Duration("group.initial.rebalance.delay.ms") == 0
	for _, m := range g.sortedMembers() {
		t, calling, joined := log.times[m.id], false, false
		for call := range requestsTo[kmsg.Request](&log.subject, l) {
			if !call.closed && mayBeFrom(call, m) {
				r, joins := call.Request.(*kmsg.JoinGroupRequest)
				// Had it been refused, or answered at once, that answer would have left by now.
				call.held = call.held || joins && r.MemberID == m.id && call.Immediate && call.Response == nil && call.turn >= l.loadedTurn && call.arrived < by && g.State == statePreparing
				calling, joined = true, joined || call.held && call.Response == nil
			}
		}
		allJoined = allJoined && joined
		session, known := c.sessionTimeout(log, m)
		switch {
		case known && !calling && passed(t.active, session):
			return fmt.Sprintf("member %q has a session of %v, was last heard at %v, and is still there", m.id, session, t.active)
		case len(m.revoking) > 0 && passed(t.revocation.before, t.revocation.longest):
			return fmt.Sprintf("member %q has had partitions to revoke since %v, has a rebalance timeout of %v, and is still there", m.id, t.revocation.before, t.revocation.longest)
		case m.inConsumerGroup && t.owesBefore != 0 && t.owesTo == l && !calling && passed(t.owesBefore, m.RebalanceTimeout):
			return fmt.Sprintf("classic member %q has owed a JoinGroup or SyncGroup since %v, has a rebalance timeout of %v, and is still there", m.id, t.owesBefore, m.RebalanceTimeout)
		case m.inConsumerGroup || m.Instance != nil:
		case g.State == statePreparing && passed(max(p.before, t.committed), max(p.longest, p.retry)):
			return fmt.Sprintf("it has been waiting for its members since %v, and their longest rebalance timeout is %v", p.before, p.longest)
		case (g.State == stateCompleting || g.State == stateStable) && p.by == l && t.mayHaveSynced < g.Epoch && !calling && passed(p.before, p.longest):
			return fmt.Sprintf("member %q has sent no SyncGroup since %v, the rebalance timeout is %v, and it is still there", m.id, p.before, p.longest)
		}
	}
	return unless(!allJoined, "every member has joined, and the rebalance has not ended")
}
