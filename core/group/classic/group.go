package classic

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/codec"
	"quipu/core/group/budget"
	"quipu/core/group/catalog"
	"quipu/core/group/membership"
	"quipu/core/guard"
	"quipu/core/ids"
)

// The phases, by the names that clients see. They are stored.
const (
	empty      = "Empty"
	preparing  = "PreparingRebalance"
	completing = "CompletingRebalance"
	stable     = "Stable"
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

// Group is a group that speaks the classic protocol.
type Group struct {
	host    *membership.Host
	id      string
	header  membership.Header
	roster  roster
	account budget.Account
	// deadline ends the present step of a rebalance.
	deadline *membership.Deadline
	// gatherUntil is the latest end of the wait for more members that a new
	// group may be set to make. It is 0 outside that wait.
	gatherUntil time.Duration
}

// New makes an empty group, whose first generation will follow epoch. Nothing is
// written until a member joins.
func New(host *membership.Host, id string, epoch int32) *Group {
	g := &Group{host: host, id: id, roster: newRoster(), account: host.Memory.Open()}
	g.header = membership.Header{Type: membership.Classic, Epoch: epoch, Phase: empty}
	g.deadline = membership.NewDeadline(host.Env.Clock, g.overdue)
	return g
}

// Restore makes a group from its records. Every member gets a whole session in
// which to find the new coordinator, and a rebalance goes on where it stood.
func Restore(host *membership.Host, id string, stored *membership.Stored) (*Group, error) {
	g := New(host, id, 0)
	g.header = stored.Header
	for _, memberID := range slices.Sorted(maps.Keys(stored.Members)) {
		m := g.newMember(memberID, Profile{})
		err := codec.Unmarshal(stored.Members[memberID], &m.Profile)
		if assignment := stored.Assignments[memberID]; err == nil && assignment != nil {
			err = codec.Unmarshal(assignment, &m.assignment)
		}
		if err != nil {
			g.Close()
			return nil, fmt.Errorf("member %q: %w", memberID, err)
		}
		g.roster.add(m)
		m.alive()
	}
	switch g.header.Phase {
	case stable:
		host.Guard.Reach(markResumedStable)
	case preparing, completing:
		host.Guard.Reach(markResumedRebalance)
		g.deadline.Set(g.roster.rebalanceTimeout())
	}
	g.charge()
	return g, nil
}

// Keep stores a group that has no members, so that it exists without offsets too.
func (g *Group) Keep() { g.enterPhase(empty) }

// charge brings the group's account up to date.
func (g *Group) charge() { g.account.Set(g.header.Bytes(g.id) + g.roster.bytes) }

// Bytes implements [membership.Group].
func (g *Group) Bytes() int { return g.account.Bytes() }

func (g *Group) newMember(id string, p Profile) *member {
	m := &member{id: id, Profile: p}
	m.session = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Reach(markSessionExpired)
		g.expel(fmt.Sprintf("%s sent no heartbeat for %v", m.name(), m.SessionTimeout), m)
	})
	return m
}

// Header implements [membership.Group].
func (g *Group) Header() *membership.Header { return &g.header }

// State implements [membership.Group].
func (g *Group) State() string { return g.header.Phase }

// Empty implements [membership.Group].
func (g *Group) Empty() bool { return len(g.roster.members) == 0 }

// Close implements [membership.Group].
func (g *Group) Close() {
	g.account.Set(0)
	g.deadline.Stop()
	for _, m := range g.roster.sorted() {
		g.roster.drop(m, kerr.NotCoordinator)
	}
}

// current finds the member that a request comes from, if it is of this generation.
func (g *Group) current(id string, instance *string, generation int32) (*member, error) {
	m, err := g.roster.find(id, instance)
	if err == nil && generation != g.generationOf(m) {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// Heartbeat keeps a member's session alive, and tells it when to join again.
func (g *Group) Heartbeat(req *kmsg.HeartbeatRequest) error {
	m, err := g.current(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	m.alive()
	if g.header.Phase == preparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// Admit implements [membership.Group]. Members may commit while a rebalance is
// being prepared: that is when they hand over their partitions.
func (g *Group) Admit(c membership.Committer, _ []ids.Partition) error {
	// Old transactional producers do not say whose offsets they commit.
	if c.Epoch < 0 && g.Empty() || c.Outsider() && c.Transactional {
		return nil
	}
	m, err := g.current(c.Member, c.Instance, c.Epoch)
	if err != nil {
		g.host.Guard.Reach(markOldGeneration)
		return err
	}
	if c.Transactional {
		return nil
	}
	if g.header.Phase == completing {
		return kerr.RebalanceInProgress
	}
	m.alive()
	return nil
}

// Remove implements [membership.Group].
func (g *Group) Remove(id string, instance *string, why string) error {
	if id == "" && instance != nil && g.roster.static[*instance] != nil {
		id = g.roster.static[*instance].id
	}
	m, err := g.roster.find(id, instance)
	if err == nil {
		g.expel(m.name()+" "+why, m)
	}
	return err
}

// Subscribed implements [membership.Group].
func (g *Group) Subscribed() func(catalog.Topic) bool {
	if g.header.ProtocolType != membership.ConsumerProtocol && !g.Empty() {
		return nil
	}
	names, read := map[string]bool{}, 0
	for _, m := range g.roster.members {
		subscribed, ok := topics(m.Protocols[0].Metadata)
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

// Describe fills in the protocol and the members. What they want and have is
// shown only while it holds, in a stable group.
func (g *Group) Describe(into *kmsg.DescribeGroupsResponseGroup) {
	for _, m := range g.roster.sorted() {
		described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.Instance, ClientID: m.Client.ID, ClientHost: m.Client.Host}
		if g.header.Phase == stable {
			into.Protocol = g.header.Protocol
			described.ProtocolMetadata, described.MemberAssignment = m.metadata(g.header.Protocol), m.assignment
		}
		into.Members = append(into.Members, described)
	}
}
