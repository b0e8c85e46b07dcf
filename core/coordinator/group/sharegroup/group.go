package sharegroup

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/membership"
	"quipu/core/storage/record"
)

// Group is a share group. It implements [membership.Group].
//
// Invariant: no member's epoch is above the group's.
type Group struct {
	host     *membership.Host
	id       string
	metadata membership.GroupMetadata
	members  map[string]*member
	states   map[ids.Partition]*partitionState
	// lettersTimer runs while some state has dead letters to write.
	lettersTimer *membership.Deadline

	account budget.Account
	// bytes is about the memory of the members and the states.
	bytes int
}

// New makes an empty group. Nothing is written until it is used.
func New(host *membership.Host, id string) *Group {
	g := &Group{
		host: host, id: id, account: host.Memory.NewAccount(), members: map[string]*member{}, states: map[ids.Partition]*partitionState{},
		metadata: membership.GroupMetadata{Type: membership.Share, ProtocolType: string(membership.Share)},
	}
	g.lettersTimer = membership.NewDeadline(host.Env.Clock, g.finishLetters)
	return g
}

// Restore makes a group from its records. Every member gets a whole session timeout in which to find the new coordinator.
func Restore(host *membership.Host, id string, stored *membership.LoadedGroup) *Group {
	g := New(host, id)
	g.metadata = stored.Metadata
	for _, memberID := range slices.Sorted(maps.Keys(stored.Members)) {
		m := g.newMember(memberID)
		if err := codec.Unmarshal(stored.Members[memberID], &m.storedMember); err != nil {
			host.Env.Log.Error("a share group's member cannot be read, so it must join again", "group", id, "error", err)
			continue
		}
		g.members[memberID] = m
		g.addBytes(m.bytes(memberID))
		m.session.Set(g.host.GroupSettings(id).Share.SessionTimeout)
	}
	g.restoreStates(stored.Shares)
	g.addBytes(0)
	return g
}

// Persist writes the metadata of a group that is made without a member.
func (g *Group) Persist() { g.host.Writer.Write(g.bumpEpoch("the group was created")) }

// bumpEpoch gives the record of the group's next epoch.
func (g *Group) bumpEpoch(reason string) record.Record {
	now := g.host.Env.Clock.Wall()
	g.metadata.Epoch, g.metadata.EmptySince = max(g.metadata.Epoch+1, 1), 0
	g.metadata.AssignmentEpoch, g.metadata.Rebalance = g.metadata.Epoch, membership.Rebalance{Time: now, Reason: reason}
	if g.Empty() {
		g.metadata.EmptySince = now
	}
	g.addBytes(0)
	return g.metadata.Record(g.id)
}

func (g *Group) addBytes(bytes int) {
	g.bytes += bytes
	g.account.Set(g.Bytes())
}

// Metadata implements [membership.Group].
func (g *Group) Metadata() *membership.GroupMetadata { return &g.metadata }

// Empty implements [membership.Group].
func (g *Group) Empty() bool { return len(g.members) == 0 }

// State implements [membership.Group].
func (g *Group) State() string {
	if g.Empty() {
		return "Empty"
	}
	return "Stable"
}

// ValidateOffsetCommit implements [membership.Group]. A share group has no committed offsets.
func (g *Group) ValidateOffsetCommit(membership.Committer, []ids.Partition) error {
	return apierr.New(kerr.GroupIDNotFound, "Group %s is not a consumer group.", g.id)
}

// Subscribed implements [membership.Group].
func (g *Group) Subscribed() func(catalog.Topic) bool {
	return func(topic catalog.Topic) bool {
		for _, m := range g.members {
			if _, found := slices.BinarySearch(m.Topics, topic.Name); found {
				return true
			}
		}
		return false
	}
}

// RemoveMember implements [membership.Group]. It is for LeaveGroup, which as in Kafka knows no member of a share group.
func (g *Group) RemoveMember(string, *string, string) error { return kerr.UnknownMemberID }

func (g *Group) removeMember(id, why string) {
	m := g.members[id]
	m.session.Stop()
	delete(g.members, id)
	g.addBytes(-m.bytes(id))
	key, _ := membership.MemberKeys(g.id, id)
	g.host.Writer.Write(key.Tombstone(), g.bumpEpoch(fmt.Sprint(membership.MemberName(id, nil), " ", why)))
}

// Bytes implements [membership.Group].
func (g *Group) Bytes() int { return g.metadata.Bytes(g.id) + g.bytes }

// Close implements [membership.Group].
func (g *Group) Close() {
	for _, m := range g.members {
		m.session.Stop()
	}
	g.lettersTimer.Stop()
	g.account.Set(0)
}
