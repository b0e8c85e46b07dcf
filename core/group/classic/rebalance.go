package classic

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/group/membership"
	"quipu/core/guard"
	"quipu/core/refusal"
)

// shortestRecheck keeps absent static members with a tiny rebalance timeout
// from making the coordinator spin.
const shortestRecheck = time.Second

var (
	markLateToJoin = guard.NewMark("group: a classic member missed a rebalance")
	markLateToSync = guard.NewMark("group: a classic member never asked for its assignment")
)

// enterPhase stores the header with a new phase.
func (g *Group) enterPhase(phase string) {
	g.header.Phase = phase
	g.charge()
	g.host.Ledger.Write(g.header.Record(g.id))
}

// prepare begins a rebalance, unless one is being prepared.
func (g *Group) prepare(reason string) {
	if g.header.Phase == preparing {
		return
	}
	g.header.Rebalance = membership.Rebalance{Time: g.host.Env.Clock.Wall(), Reason: reason}
	g.host.Env.Log.Info("group rebalances", "group", g.id, "generation", g.header.Epoch, "reason", reason)
	g.enterPhase(preparing)
	for _, m := range g.roster.sorted() {
		m.refuseSync(kerr.RebalanceInProgress)
	}
	g.deadline.Set(g.roster.rebalanceTimeout())
}

// await holds a member's JoinGroup.
func (g *Group) await(m *member, reply func(*kmsg.JoinGroupResponse)) {
	g.roster.hold(m, reply)
	g.charge()
	g.completeIfAllJoined()
}

// expel removes members, and rebalances the rest.
func (g *Group) expel(reason string, members ...*member) {
	g.prepare(reason)
	for _, m := range members {
		g.host.Ledger.Write(membership.Tombstones(g.id, m.id)...)
		g.roster.drop(m, kerr.UnknownMemberID)
	}
	g.charge()
	g.completeIfAllJoined()
}

func (g *Group) completeIfAllJoined() {
	if g.Empty() || g.roster.joined == len(g.roster.members) && g.gatherUntil == 0 {
		g.complete()
	}
}

// complete starts the next generation, and answers those who have joined it.
func (g *Group) complete() {
	g.header.Epoch++
	g.gatherUntil, g.header.Downgraded = 0, false
	if g.Empty() {
		g.header.Protocol, g.header.Leader, g.header.EmptySince = "", "", g.host.Env.Clock.Wall()
		g.deadline.Stop()
		g.enterPhase(empty)
		return
	}
	members := g.roster.sorted()
	if leader := g.roster.members[g.header.Leader]; leader == nil || leader.joining == nil {
		g.header.Leader = members[slices.IndexFunc(members, func(m *member) bool { return m.joining != nil })].id
	}
	g.header.Protocol = g.roster.vote()
	g.enterPhase(completing)
	g.deadline.Set(g.roster.rebalanceTimeout())
	for _, m := range members {
		// An absent static member is not expected to sync. Its session decides.
		if m.synced = m.joining == nil; !m.synced {
			g.roster.answerJoin(m, g.welcome(m))
		}
	}
}

// overdue goes on without the members that a step of the rebalance waits for.
func (g *Group) overdue() {
	if g.header.Phase != preparing {
		late := slices.DeleteFunc(g.roster.sorted(), func(m *member) bool { return m.synced })
		if len(late) > 0 {
			g.host.Guard.Reach(markLateToSync)
			g.expel(fmt.Sprintf("%s did not sync within %v", late[0].name(), g.roster.rebalanceTimeout()), late...)
		}
		return
	}
	g.gatherUntil = 0
	late := slices.DeleteFunc(g.roster.sorted(), func(m *member) bool { return m.joining != nil || m.Instance != nil })
	if len(late) > 0 {
		g.host.Guard.Reach(markLateToJoin)
	}
	switch g.expel("", late...); {
	case g.header.Phase != preparing:
	case g.roster.joined > 0:
		g.complete()
	default: // Only absent static members are left, and none of them can lead.
		g.deadline.Set(max(g.roster.rebalanceTimeout(), shortestRecheck))
	}
}

// SyncRefusal is the reply to a SyncGroup that failed.
func SyncRefusal(err error) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: refusal.Code(err)}
}

// Sync takes a SyncGroup, and calls reply exactly once: with the member's
// assignment when the leader has sent it, or with a refusal.
func (g *Group) Sync(req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse)) {
	m, err := g.current(req.MemberID, req.InstanceID, req.Generation)
	if err == nil {
		err = g.checkSync(req)
	}
	if err != nil {
		reply(SyncRefusal(err))
		return
	}
	m.refuseSync(kerr.RebalanceInProgress)
	m.syncing, m.synced = reply, true
	switch {
	case g.header.Phase == stable:
		g.deliver(m)
	case m.id == g.header.Leader:
		g.distribute(req.GroupAssignment)
	default:
		m.alive()
	}
}

func (g *Group) checkSync(req *kmsg.SyncGroupRequest) error {
	oversized := func(a kmsg.SyncGroupRequestGroupAssignment) bool {
		return len(a.MemberAssignment) > membership.MaxMemberBytes
	}
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != g.header.ProtocolType, req.Protocol != nil && *req.Protocol != g.header.Protocol:
		return kerr.InconsistentGroupProtocol
	case g.header.Phase == preparing:
		return kerr.RebalanceInProgress
	case slices.ContainsFunc(req.GroupAssignment, oversized):
		return kerr.MessageTooLarge
	case g.header.Phase == completing && req.MemberID == g.header.Leader && !g.hasRoomFor(req.GroupAssignment):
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
	for _, m := range g.roster.members {
		growth -= len(m.assignment)
	}
	return g.host.Memory.CheckGrowth(growth, len(g.roster.members)) == nil
}

// distribute takes the leader's decision. A member that it leaves out gets nothing.
func (g *Group) distribute(assignments []kmsg.SyncGroupRequestGroupAssignment) {
	given := make(map[string][]byte, len(assignments))
	for _, a := range assignments {
		given[a.MemberID] = a.MemberAssignment
	}
	members := g.roster.sorted()
	for _, m := range members {
		if !bytes.Equal(m.assignment, given[m.id]) {
			g.roster.assign(m, bytes.Clone(given[m.id]))
			_, key := membership.Keys(g.id, m.id)
			g.host.Ledger.Write(key.Put(m.assignment))
		}
	}
	g.enterPhase(stable)
	for _, m := range members {
		if m.syncing != nil {
			g.deliver(m)
		}
	}
}

func (g *Group) deliver(m *member) {
	m.answerSync(&kmsg.SyncGroupResponse{
		ProtocolType: new(g.header.ProtocolType), Protocol: new(g.header.Protocol), MemberAssignment: m.assignment,
	})
}
