package classic

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/coordinator/group/membership"
)

// minRebalanceRetry keeps absent static members with a tiny rebalance timeout
// from making the coordinator spin.
const minRebalanceRetry = time.Second

var (
	markLateToJoin = guard.NewMark("group: a classic member missed a rebalance")
	markLateToSync = guard.NewMark("group: a classic member never asked for its assignment")
)

// transitionTo stores the header with a new phase.
func (g *Group) transitionTo(phase string) {
	g.metadata.State = phase
	g.updateAccount()
	g.host.Writer.Write(g.metadata.Record(g.id))
}

// prepareRebalance begins a rebalance, unless one is being prepared.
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

// awaitJoin holds a member's JoinGroup.
func (g *Group) awaitJoin(m *member, reply func(*kmsg.JoinGroupResponse)) {
	g.members.holdJoin(m, reply)
	g.updateAccount()
	g.maybeCompleteJoin()
}

// removeMembersAndRebalance removes members, and rebalances the rest.
func (g *Group) removeMembersAndRebalance(reason string, members ...*member) {
	g.prepareRebalance(reason)
	for _, m := range members {
		g.host.Writer.Write(membership.MemberTombstones(g.id, m.id)...)
		g.members.remove(m, kerr.UnknownMemberID)
	}
	g.updateAccount()
	g.maybeCompleteJoin()
}

func (g *Group) maybeCompleteJoin() {
	if g.Empty() || g.members.awaitingJoin == len(g.members.byID) && g.initialDelayEnd == 0 {
		g.completeJoin()
	}
}

// completeJoin starts the next generation, and answers those who have joined it.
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
		// An absent static member is not expected to sync. Its session decides.
		if m.synced = m.awaitingJoin == nil; !m.synced {
			g.members.completeJoin(m, g.joinResponse(m))
		}
	}
}

// onRebalanceTimeout goes on without the members that a step of the rebalance waits for.
func (g *Group) onRebalanceTimeout() {
	if g.metadata.State != statePreparingRebalance {
		late := slices.DeleteFunc(g.members.sorted(), func(m *member) bool { return m.synced })
		if len(late) > 0 {
			g.host.Guard.Reach(markLateToSync)
			g.removeMembersAndRebalance(fmt.Sprintf("%s did not sync within %v", late[0].name(), g.members.rebalanceTimeout()), late...)
		}
		return
	}
	g.initialDelayEnd = 0
	late := slices.DeleteFunc(g.members.sorted(), func(m *member) bool { return m.awaitingJoin != nil || m.Instance != nil })
	if len(late) > 0 {
		g.host.Guard.Reach(markLateToJoin)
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

// Sync takes a SyncGroup, and calls reply exactly once: with the member's
// assignment when the leader has sent it, or with a refusal.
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
		return kerr.MessageTooLarge // Clients know no closer code for SyncGroup.
	}
	return nil
}

// hasRoomFor reports whether the node can keep these assignments in the place of the last.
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

// setAndPropagateAssignment takes the leader's decision. A member that it leaves out gets nothing.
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
