package classic

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/membership"
)

// The states of a group, by the names that clients see. They are stored.
const (
	stateEmpty               = "Empty"
	statePreparingRebalance  = "PreparingRebalance"
	stateCompletingRebalance = "CompletingRebalance"
	stateStable              = "Stable"
)

// maxNamesRead bounds the topic names that are read from a group's subscriptions
// in one turn of the loop. A group with more is taken to read every topic.
const maxNamesRead = 2_000_000

var (
	markResumedStable    = guard.NewMark("group: a stable classic group moved to a new coordinator")
	markResumedRebalance = guard.NewMark("group: a classic group moved to a new coordinator in mid-rebalance")
	markSessionExpired   = guard.NewMark("group: a classic member's session expired")
	markOldGeneration    = guard.NewMark("group: a commit from an old generation was refused")
)

// Group is a group of the classic protocol.
//
// Invariants, which checkTransition asserts:
//   - A generation starts only from PreparingRebalance, and only in completeJoin, which raises it
//     by one.
//   - The group becomes Stable only after the join phase has ended.
//   - It becomes Empty only without members, and CompletingRebalance or Stable only with a leader
//     that is a member.
type Group struct {
	host     *membership.Host
	id       string
	metadata membership.GroupMetadata
	members  memberSet
	account  budget.Account
	// rebalanceTimer ends the join phase or the sync phase, if members are late for it.
	rebalanceTimer *membership.Deadline
	// initialDelayEnd is the latest time until which a new group waits for more members
	// (group.initial.rebalance.delay.ms, KIP-134). It is 0 outside that wait.
	initialDelayEnd time.Duration
}

// New makes an empty group, whose first generation will follow epoch. Nothing is
// written until a member joins.
func New(host *membership.Host, id string, epoch int32) *Group {
	g := &Group{host: host, id: id, members: newMemberSet(), account: host.Memory.NewAccount()}
	g.metadata = membership.GroupMetadata{Type: membership.Classic, Epoch: epoch, State: stateEmpty}
	g.rebalanceTimer = membership.NewDeadline(host.Env.Clock, g.onRebalanceTimeout)
	return g
}

// Restore makes a group from its records. Every member gets a whole session timeout in which to
// find the new coordinator, and a rebalance resumes in the state that it was in.
func Restore(host *membership.Host, id string, stored *membership.LoadedGroup) (*Group, error) {
	g := New(host, id, 0)
	g.metadata = stored.Metadata
	for _, memberID := range slices.Sorted(maps.Keys(stored.Members)) {
		m := g.newMember(memberID, MemberMetadata{})
		err := codec.Unmarshal(stored.Members[memberID], &m.MemberMetadata)
		if assignment := stored.Assignments[memberID]; err == nil && assignment != nil {
			err = codec.Unmarshal(assignment, &m.assignment)
		}
		if err != nil {
			g.Close()
			return nil, fmt.Errorf("member %q: %w", memberID, err)
		}
		g.members.add(m)
		m.resetSession()
	}
	switch g.metadata.State {
	case stateStable:
		host.Guard.Cover(markResumedStable)
	case statePreparingRebalance, stateCompletingRebalance:
		host.Guard.Cover(markResumedRebalance)
		g.rebalanceTimer.Set(g.members.rebalanceTimeout())
	}
	g.updateAccount()
	return g, nil
}

// Persist stores a group that has no members, so that it exists without offsets too.
func (g *Group) Persist() { g.transitionTo(stateEmpty) }

// updateAccount records the group's memory after a change.
func (g *Group) updateAccount() { g.account.Set(g.metadata.Bytes(g.id) + g.members.bytes) }

// Bytes implements [membership.Group].
func (g *Group) Bytes() int { return g.account.Bytes() }

func (g *Group) newMember(id string, md MemberMetadata) *member {
	m := &member{id: id, MemberMetadata: md}
	m.session = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Cover(markSessionExpired)
		g.removeMembersAndRebalance(fmt.Sprintf("%s sent no heartbeat for %v", m.name(), m.SessionTimeout), m)
	})
	return m
}

// Metadata implements [membership.Group].
func (g *Group) Metadata() *membership.GroupMetadata { return &g.metadata }

// State implements [membership.Group].
func (g *Group) State() string { return g.metadata.State }

// Empty implements [membership.Group].
func (g *Group) Empty() bool { return len(g.members.byID) == 0 }

// Close implements [membership.Group].
func (g *Group) Close() {
	g.account.Set(0)
	g.rebalanceTimer.Stop()
	for _, m := range g.members.sorted() {
		g.members.remove(m, kerr.NotCoordinator)
	}
}

// validateMember finds the member that a request comes from, and checks the request's generation.
func (g *Group) validateMember(id string, instance *string, generation int32) (*member, error) {
	m, err := g.members.find(id, instance)
	if err == nil && generation != g.generationOf(m) {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// Heartbeat keeps a member's session alive. REBALANCE_IN_PROGRESS tells the member to rejoin.
func (g *Group) Heartbeat(req *kmsg.HeartbeatRequest) error {
	m, err := g.validateMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	m.resetSession()
	if g.metadata.State == statePreparingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

// ValidateOffsetCommit implements [membership.Group]. Members may commit in PreparingRebalance,
// since that is when they revoke their partitions.
func (g *Group) ValidateOffsetCommit(c membership.Committer, _ []ids.Partition) error {
	// Transactional producers from before KIP-447 do not say which member's offsets they commit.
	if c.Epoch < 0 && g.Empty() || c.NonMember() && c.Transactional {
		return nil
	}
	m, err := g.validateMember(c.Member, c.Instance, c.Epoch)
	if err != nil {
		g.host.Guard.Cover(markOldGeneration)
		return err
	}
	if c.Transactional {
		return nil
	}
	if g.metadata.State == stateCompletingRebalance {
		return kerr.RebalanceInProgress
	}
	m.resetSession()
	return nil
}

// RemoveMember implements [membership.Group].
func (g *Group) RemoveMember(id string, instance *string, why string) error {
	if id == "" && instance != nil && g.members.byInstance[*instance] != nil {
		id = g.members.byInstance[*instance].id
	}
	m, err := g.members.find(id, instance)
	if err == nil {
		g.removeMembersAndRebalance(m.name()+" "+why, m)
	}
	return err
}

// Subscribed implements [membership.Group].
func (g *Group) Subscribed() func(catalog.Topic) bool {
	if g.metadata.ProtocolType != membership.ConsumerProtocol && !g.Empty() {
		return nil
	}
	names, read := map[string]bool{}, 0
	for _, m := range g.members.byID {
		subscribed, ok := subscribedTopics(m.Protocols[0].Metadata)
		if read += len(subscribed); !ok || read > maxNamesRead {
			return nil
		}
		for _, name := range subscribed {
			if topic, exists := g.host.Topics.ByName(name); exists {
				names[topic.Name] = true
			}
		}
	}
	return func(topic catalog.Topic) bool { return names[topic.Name] }
}

// Describe fills in the members. The protocol, subscriptions and assignments are shown only in a
// stable group, since a rebalance is about to replace them.
func (g *Group) Describe(into *kmsg.DescribeGroupsResponseGroup) {
	for _, m := range g.members.sorted() {
		described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.Instance, ClientID: m.Client.ID, ClientHost: m.Client.Host}
		if g.metadata.State == stateStable {
			into.Protocol = g.metadata.Protocol
			described.ProtocolMetadata, described.MemberAssignment = m.protocolMetadata(g.metadata.Protocol), m.assignment
		}
		into.Members = append(into.Members, described)
	}
}
