package classic

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/coordinator/group/membership"
)

// minRebalanceRetry keeps absent static members with a tiny rebalance timeout from making the
// coordinator spin.
const minRebalanceRetry = time.Second

var (
	markLateToJoin = guard.NewMark("group: a classic member missed a rebalance")
	markLateToSync = guard.NewMark("group: a classic member never asked for its assignment")
)

// transitionTo changes the group's state, and writes its metadata.
func (g *Group) transitionTo(state string) {
	g.checkTransition(state)
	g.metadata.State = state
	g.updateAccount()
	g.host.Writer.Write(g.metadata.Record(g.id))
}

// checkTransition asserts the invariants of [Group] before a change of state. It assumes nothing
// of the state that a group was loaded in.
func (g *Group) checkTransition(to string) {
	from := g.metadata.State
	switch {
	case to == stateCompletingRebalance && from != statePreparingRebalance, to == stateStable && from == statePreparingRebalance:
		assert.Failf("classic group %q goes from %s to %s", g.id, from, to)
	case to == stateEmpty && !g.Empty():
		assert.Failf("classic group %q becomes Empty with %d members", g.id, len(g.members.byID))
	case (to == stateCompletingRebalance || to == stateStable) && g.members.byID[g.metadata.Leader] == nil:
		assert.Failf("classic group %q becomes %s, and its leader %q is no member", g.id, to, g.metadata.Leader)
	}
}

// prepareRebalance starts the join phase, unless the group is in it already.
func (g *Group) prepareRebalance(reason string) {
	if g.metadata.State == statePreparingRebalance {
		return
	}
	g.metadata.Rebalance = membership.Rebalance{Time: g.host.Env.Clock.Wall(), Reason: reason}
	g.host.Env.Log.Info("group rebalances", "group", g.id, "generation", g.metadata.Epoch, "reason", reason)
	g.transitionTo(statePreparingRebalance)
	for _, m := range g.members.sorted() {
		m.failSync(kerr.RebalanceInProgress)
	}
	g.rebalanceTimer.Set(g.members.rebalanceTimeout())
}

// awaitJoin holds a member's JoinGroup until the join phase ends.
func (g *Group) awaitJoin(m *member, reply func(*kmsg.JoinGroupResponse)) {
	g.members.holdJoin(m, reply)
	g.updateAccount()
	g.maybeCompleteJoin()
}

// removeMembersAndRebalance removes members, and starts a rebalance of the rest.
func (g *Group) removeMembersAndRebalance(reason string, members ...*member) {
	g.prepareRebalance(reason)
	for _, m := range members {
		g.host.Writer.Write(membership.MemberTombstones(g.id, m.id)...)
		g.members.remove(m, kerr.UnknownMemberID)
	}
	g.updateAccount()
	g.maybeCompleteJoin()
}

// maybeCompleteJoin ends the join phase if every member has joined, and the initial delay is over.
func (g *Group) maybeCompleteJoin() {
	if g.Empty() || g.members.awaitingJoin == len(g.members.byID) && g.initialDelayEnd == 0 {
		g.completeJoin()
	}
}

// completeJoin ends the join phase: it starts the next generation, picks the leader and the
// protocol, and answers the JoinGroups that are held.
func (g *Group) completeJoin() {
	g.metadata.Epoch++
	g.initialDelayEnd, g.metadata.Downgraded = 0, false
	if g.Empty() {
		g.metadata.Protocol, g.metadata.Leader, g.metadata.EmptySince = "", "", g.host.Env.Clock.Wall()
		g.rebalanceTimer.Stop()
		g.transitionTo(stateEmpty)
		return
	}
	members := g.members.sorted()
	if leader := g.members.byID[g.metadata.Leader]; leader == nil || leader.awaitingJoin == nil {
		g.metadata.Leader = members[slices.IndexFunc(members, func(m *member) bool { return m.awaitingJoin != nil })].id
	}
	g.metadata.Protocol = g.members.selectProtocol()
	g.transitionTo(stateCompletingRebalance)
	g.rebalanceTimer.Set(g.members.rebalanceTimeout())
	for _, m := range members {
		// A static member that has not rejoined is not expected to send SyncGroup. Only its session
		// timeout removes it.
		if m.synced = m.awaitingJoin == nil; !m.synced {
			g.members.completeJoin(m, g.joinResponse(m))
		}
	}
}

// onRebalanceTimeout removes the members that are late for the join phase or the sync phase, and
// goes on without them. Static members that have not rejoined stay until their sessions expire.
func (g *Group) onRebalanceTimeout() {
	if g.metadata.State != statePreparingRebalance {
		late := slices.DeleteFunc(g.members.sorted(), func(m *member) bool { return m.synced })
		if len(late) > 0 {
			g.host.Guard.Cover(markLateToSync)
			g.removeMembersAndRebalance(fmt.Sprintf("%s did not sync within %v", late[0].name(), g.members.rebalanceTimeout()), late...)
		}
		return
	}
	g.initialDelayEnd = 0
	late := slices.DeleteFunc(g.members.sorted(), func(m *member) bool { return m.awaitingJoin != nil || m.Instance != nil })
	if len(late) > 0 {
		g.host.Guard.Cover(markLateToJoin)
	}
	switch g.removeMembersAndRebalance("", late...); {
	case g.metadata.State != statePreparingRebalance:
	case g.members.awaitingJoin > 0:
		g.completeJoin()
	default: // Only absent static members are left, and none of them can lead.
		g.rebalanceTimer.Set(max(g.members.rebalanceTimeout(), minRebalanceRetry))
	}
}

// SyncError is the reply to a SyncGroup that failed.
func SyncError(err error) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: apierr.Code(err)}
}

// Sync handles a SyncGroup, and calls reply exactly once: with the member's assignment when the
// leader has sent it, or with an error.
func (g *Group) Sync(req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse)) {
	m, err := g.validateMember(req.MemberID, req.InstanceID, req.Generation)
	if err == nil {
		err = g.validateSync(req)
	}
	if err != nil {
		reply(SyncError(err))
		return
	}
	m.failSync(kerr.RebalanceInProgress)
	m.awaitingSync, m.synced = reply, true
	switch {
	case g.metadata.State == stateStable:
		g.sendAssignment(m)
	case m.id == g.metadata.Leader:
		g.setAndPropagateAssignment(req.GroupAssignment)
	default:
		m.resetSession()
	}
}

func (g *Group) validateSync(req *kmsg.SyncGroupRequest) error {
	oversized := func(a kmsg.SyncGroupRequestGroupAssignment) bool {
		return len(a.MemberAssignment) > membership.MaxMemberBytes
	}
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != g.metadata.ProtocolType, req.Protocol != nil && *req.Protocol != g.metadata.Protocol:
		return kerr.InconsistentGroupProtocol
	case g.metadata.State == statePreparingRebalance:
		return kerr.RebalanceInProgress
	case slices.ContainsFunc(req.GroupAssignment, oversized):
		return kerr.MessageTooLarge
	case g.metadata.State == stateCompletingRebalance && req.MemberID == g.metadata.Leader && !g.hasRoomFor(req.GroupAssignment):
		return kerr.MessageTooLarge // Clients do not expect POLICY_VIOLATION from SyncGroup.
	}
	return nil
}

// hasRoomFor reports whether the node has memory for these assignments in the place of the current
// ones.
func (g *Group) hasRoomFor(assignments []kmsg.SyncGroupRequestGroupAssignment) bool {
	growth := 0
	for _, a := range assignments {
		growth += len(a.MemberAssignment)
	}
	for _, m := range g.members.byID {
		growth -= len(m.assignment)
	}
	return g.host.Memory.CheckGrowth(growth, len(g.members.byID)) == nil
}

// setAndPropagateAssignment stores the leader's assignments, makes the group stable, and answers
// the SyncGroups that are held. A member that the leader left out gets an empty assignment.
func (g *Group) setAndPropagateAssignment(assignments []kmsg.SyncGroupRequestGroupAssignment) {
	given := make(map[string][]byte, len(assignments))
	for _, a := range assignments {
		given[a.MemberID] = a.MemberAssignment
	}
	members := g.members.sorted()
	for _, m := range members {
		if !bytes.Equal(m.assignment, given[m.id]) {
			g.members.setAssignment(m, bytes.Clone(given[m.id]))
			_, key := membership.MemberKeys(g.id, m.id)
			g.host.Writer.Write(key.Record(m.assignment))
		}
	}
	g.transitionTo(stateStable)
	for _, m := range members {
		if m.awaitingSync != nil {
			g.sendAssignment(m)
		}
	}
}

func (g *Group) sendAssignment(m *member) {
	m.completeSync(&kmsg.SyncGroupResponse{
		ProtocolType: new(g.metadata.ProtocolType), Protocol: new(g.metadata.Protocol), MemberAssignment: m.assignment,
	})
}
