package coordinators

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// joinedAs is what a JoinGroup asks to have stored.
func joinedAs(call *Call, r *kmsg.JoinGroupRequest) *storedClassicMember {
	m := &storedClassicMember{
		Instance: r.InstanceID, Client: storedClient{ID: call.ClientID, Host: "/" + call.Host},
		SessionTimeout: milliseconds(r.SessionTimeoutMillis), RebalanceTimeout: milliseconds(r.RebalanceTimeoutMillis),
	}
	if r.RebalanceTimeoutMillis < 0 {
		m.RebalanceTimeout = m.SessionTimeout
	}
	for _, p := range r.Protocols {
		if _, repeated := m.metadataFor(p.Name); !repeated {
			m.Protocols = append(m.Protocols, storedProtocol{p.Name, string(p.Metadata)})
		}
	}
	return m
}

// sameJoin leaves the instance id out, which a member need not repeat.
func sameJoin(a, b *storedClassicMember) bool {
	return a != nil && b != nil && a.Client.ID == b.Client.ID && a.Client.Host == b.Client.Host &&
		a.SessionTimeout == b.SessionTimeout && a.RebalanceTimeout == b.RebalanceTimeout && slices.Equal(a.Protocols, b.Protocols)
}

// isFrom reports whether a JoinGroup may be a member's. One without a member id may have been given any.
func isFrom(r *kmsg.JoinGroupRequest, m *member) bool {
	return r.MemberID == m.id || r.MemberID == "" && sameText(r.InstanceID, m.Instance) && (m.Instance != nil || r.Version < joinWithMemberID)
}

// checkJoined requires a JoinGroup that the group had to accept, for a classic member's record in either type of group.
func (w *groupWrite) checkJoined(before, after *member) string {
	for call, r := range requestsTo[*kmsg.JoinGroupRequest](&w.log.subject, w.by) {
		if !isFrom(r, after) || !sameJoin(joinedAs(call, r), after.Classic) {
			continue
		}
		pending := before == nil && r.MemberID != "" && w.mayBePending(call, r)
		restarts := r.MemberID == "" && len(w.removed) > 0 // The member that it replaces is gone by now.
		if !w.admits(w.joinRefusal(w.before, call, r, pending, restarts || w.classicMayJoin(nil)), after) {
			continue
		}
		if pending {
			w.pendingMembers[r.MemberID].joinedTurn = w.turn
		}
		subscription, _ := readSubscription(after.Classic.Protocols[0].Metadata)
		converted := slices.Equal(after.Topics, subscription.Topics) && sameText(after.Rack, subscription.Rack) && after.RebalanceTimeout == after.Classic.RebalanceTimeout
		return cmp.Or(
			unless(sameText(after.Instance, cmp.Or(before, &member{storedMember: storedMember{Instance: r.InstanceID}}).Instance), "member %q has instance id %s", after.id, show(after.Instance)),
			unless(!after.inConsumerGroup || converted, "classic member %q is stored as %s, which is not its subscription", after.id, show(after.storedMember)),
		)
	}
	return fmt.Sprintf("member %q is stored as %s, and no JoinGroup that the group had to accept says so", after.id, show(after.Classic))
}

// checkClassicTransition checks a classic group's own record against the one before.
func (w *groupWrite) checkClassicTransition() string {
	before, after := w.before, w.after
	from := cmp.Or(before.State, stateEmpty)
	newGeneration := from == statePreparing && after.State != statePreparing
	if rise := after.Epoch - before.Epoch; rise != 0 != newGeneration || rise > 1 || newGeneration && after.Downgraded {
		return fmt.Sprintf("it goes from %s in generation %d to %s", from, before.Epoch, show(after.storedGroup))
	}
	switch {
	case !before.isEmpty() && after.ProtocolType != before.ProtocolType:
		return fmt.Sprintf("it has members, and its protocol type changes from %q to %q", before.ProtocolType, after.ProtocolType)
	case after.State == from:
		return ""
	case after.State == statePreparing:
		w.unexplainedRebalance = !w.joinCallsForRebalance()
		return ""
	case after.State == stateEmpty && newGeneration:
		return unless(after.isEmpty(), "it is Empty with %d members", len(after.members))
	case after.State == stateCompleting && newGeneration:
		return w.checkJoinPhaseEnd()
	case after.State == stateStable && from == stateCompleting:
		return w.checkLeaderAssigned()
	}
	return fmt.Sprintf("it goes from %s to %s", from, after.State)
}

// joinCallsForRebalance reports whether some JoinGroup is more than a retry, or the return of a static member that has not changed.
func (w *groupWrite) joinCallsForRebalance() bool {
	g := w.before
	for call, r := range requestsTo[*kmsg.JoinGroupRequest](&w.log.subject, w.by) {
		joined, m := joinedAs(call, r), g.members[r.MemberID]
		if r.MemberID == "" {
			m = g.byInstance(r.InstanceID)
		}
		switch {
		case m == nil || m.Classic == nil:
			return true
		case r.MemberID == "":
			sameNames := slices.EqualFunc(joined.Protocols, m.Classic.Protocols, func(a, b storedProtocol) bool { return a.Name == b.Name })
			if g.State != stateStable || !sameNames || !g.sameTopics(joined, m.Classic) {
				return true
			}
		case !slices.Equal(joined.Protocols, m.Classic.Protocols), g.State == stateStable && m.id == g.Leader:
			return true
		}
	}
	return false
}

// sameTopics reports whether two subscriptions name the same topics under the group's protocol. Only those of consumers name any.
func (g *group) sameTopics(a, b *storedClassicMember) bool {
	topicsOf := func(m *storedClassicMember) []string {
		metadata, _ := m.metadataFor(g.Protocol)
		if subscription, ok := readSubscription(metadata); ok {
			return subscription.Topics
		}
		return nil
	}
	return g.ProtocolType != consumerType || slices.Equal(topicsOf(a), topicsOf(b))
}

// firstJoin gives the arrival of the earliest JoinGroup that may be held for a member.
func (w *groupWrite) firstJoin(m *member) (arrived time.Duration, joined bool) {
	for call, r := range requestsTo[*kmsg.JoinGroupRequest](&w.log.subject, w.by) {
		if isFrom(r, m) {
			return call.arrived, true
		}
	}
	return 0, false
}

// checkJoinPhaseEnd checks the start of a generation: who has joined it, its leader and its protocol.
func (w *groupWrite) checkJoinPhaseEnd() string {
	g, waited := w.after, w.decidedBy()-w.log.phase.after
	leader := g.members[g.Leader]
	if leader == nil {
		return fmt.Sprintf("generation %d has the leader %q, which is no member", g.Epoch, g.Leader)
	}
	for _, m := range g.sortedMembers() {
		_, joined := w.firstJoin(m)
		if mayBeAbsent := m.Instance != nil && m != leader && waited >= w.log.phase.leastTimeout(g); !joined && !mayBeAbsent {
			return fmt.Sprintf("generation %d begins %v into the rebalance, and member %q has not joined it", g.Epoch, waited, m.id)
		}
	}
	if delay := min(w.terms.Duration("group.initial.rebalance.delay.ms"), w.log.phase.firstTimeout); w.log.phase.by == w.by && waited < delay {
		return fmt.Sprintf("its first generation begins after %v, and the initial delay is %v", waited, delay)
	}
	if old := g.members[w.before.Leader]; old != nil && old.Instance == nil && old != leader {
		return fmt.Sprintf("its leader changes from %q, which has joined again, to %q", old.id, leader.id)
	}
	return g.checkProtocol()
}

// checkProtocol requires the protocol that most members prefer, among those that all offer.
func (g *group) checkProtocol() string {
	votes, most := map[string]int{}, 1
	for _, m := range g.members {
		if m.Classic == nil {
			continue
		}
		if i := slices.IndexFunc(m.Classic.Protocols, func(p storedProtocol) bool { return g.allOffer(p.Name, nil) }); i >= 0 {
			votes[m.Classic.Protocols[i].Name]++
			most = max(most, votes[m.Classic.Protocols[i].Name])
		}
	}
	return unless(votes[g.Protocol] == most, "generation %d has the protocol %q, and the members' votes are %v", g.Epoch, g.Protocol, votes)
}

// checkLeaderAssigned requires that a group which becomes Stable has stored just what its leader sent.
func (w *groupWrite) checkLeaderAssigned() string {
	g := w.after
	return unless(wasAsked(&w.log.subject, w.by, func(r *kmsg.SyncGroupRequest) bool {
		given := map[string]string{}
		for _, a := range r.GroupAssignment {
			given[a.MemberID] = string(a.MemberAssignment)
		}
		_, refusal := w.before.syncRefusal(r)
		return r.MemberID == g.Leader && refusal == nil && !g.anyMember(func(m *member) bool { return m.assignment != given[m.id] })
	}), "generation %d is Stable, and its leader %q has sent no SyncGroup with the assignments that are stored", g.Epoch, g.Leader)
}

// checkGeneration requires that a classic group rebalances when its members change, and only then.
func (w *groupWrite) checkGeneration() string {
	g, began := w.after, w.log.generation
	switch {
	case w.unexplainedRebalance && !w.mayHaveLeft:
		return "it rebalances, although no member has come, gone, changed or asked for that"
	case (g.State == stateEmpty) != g.isEmpty():
		return fmt.Sprintf("it is %s with %d members", g.State, len(g.members))
	case g.State == stateEmpty || g.State == statePreparing || began == nil:
		return ""
	case len(g.members) != len(began.members) || g.members[g.Leader] == nil:
		return fmt.Sprintf("generation %d began with %d members, and goes on with %d and the leader %q", g.Epoch, len(began.members), len(g.members), g.Leader)
	}
	for _, m := range g.sortedMembers() {
		old := cmp.Or(began.members[m.id], began.byInstance(m.Instance))
		restarted := old != nil && old.id != m.id && g.State == stateStable
		if old == nil || !g.sameTopics(old.Classic, m.Classic) || !restarted && (old.id != m.id || !slices.Equal(old.Classic.Protocols, m.Classic.Protocols)) {
			return fmt.Sprintf("%s has come or changed, and generation %d goes on without a rebalance", m.identity(), g.Epoch)
		}
		if last := cmp.Or(w.first.members[m.id], w.first.byInstance(m.Instance)); w.first.State == stateStable && w.first.Epoch == g.Epoch && last != nil && last.assignment != m.assignment {
			return fmt.Sprintf("the assignment of %s changes within generation %d", m.identity(), g.Epoch)
		}
	}
	return g.checkProtocol()
}
