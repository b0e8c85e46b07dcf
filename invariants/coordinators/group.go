package coordinators

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

// group is a group's state after one record. It never changes, except that the states of one batch share the offsets as the batch leaves them.
type group struct {
	// storedGroup has no Type if the group has only offsets, or does not exist.
	storedGroup
	members map[string]*member
	offsets map[ids.Partition]offsetState
	// assignments counts the target assignments that the group has had.
	assignments int
}

// member is a member of either type of group. In a classic group, Classic is all that is stored, and the rest is copied from that.
type member struct {
	storedMember
	id              string
	inConsumerGroup bool
	// joinedAt is the offset of its first record, which tells it from an earlier member of the same id.
	joinedAt ids.Offset
	// assignment is what a classic group's leader gave it.
	assignment string

	// These belong to a consumer group. reconciles says that they have been stored.
	reconciles           bool
	epoch, previousEpoch int32
	assigned, revoking   partitionEpochs
}

// The member epochs with a special meaning.
const joinEpoch, leaveEpoch, staticLeaveEpoch = 0, -1, -2

// identity is what stays the same when a static member restarts.
func (m *member) identity() string {
	if m.Instance != nil {
		return "instance " + *m.Instance
	}
	return "member " + m.id
}

// ownedSince is the epoch in which the member was assigned a partition, or 0 if it does not own it.
func (m *member) ownedSince(p ids.Partition) int32 { return max(m.assigned[p], m.revoking[p]) }

func (m *member) owned() []ids.Partition {
	return append(sortedPartitions(m.assigned), sortedPartitions(m.revoking)...)
}

func sortedPartitions[V any](set map[ids.Partition]V) []ids.Partition {
	return slices.SortedFunc(maps.Keys(set), ids.Partition.Compare)
}

func (g *group) isConsumerGroup() bool { return g.Type == consumerType }

func (g *group) isEmpty() bool { return len(g.members) == 0 }

// sortedMembers keeps a map's order out of which contradiction is found first.
func (g *group) sortedMembers() []*member {
	sorted := make([]*member, 0, len(g.members))
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		sorted = append(sorted, g.members[id])
	}
	return sorted
}

func (g *group) anyMember(test func(*member) bool) bool {
	for _, m := range g.members {
		if test(m) {
			return true
		}
	}
	return false
}

// byInstance gives nil if no static member has the instance id, or that is nil.
func (g *group) byInstance(instance *string) *member {
	if instance == nil {
		return nil
	}
	for _, m := range g.sortedMembers() {
		if sameText(m.Instance, instance) {
			return m
		}
	}
	return nil
}

// find gives the member that a request names. A static member's former id is fenced (KIP-345).
func (g *group) find(id string, instance *string) (*member, *kerr.Error) {
	m := g.members[id]
	if instance != nil {
		m = g.byInstance(instance)
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case m.id != id:
		return nil, kerr.FencedInstanceID
	}
	return m, nil
}

// findClassic is find for the classic protocol's requests, which also name a generation.
func (g *group) findClassic(id string, instance *string, generation int32) (*member, *kerr.Error) {
	m, err := g.find(id, instance)
	switch {
	case err != nil:
		return nil, err
	case m.Classic == nil:
		return nil, kerr.UnknownMemberID
	case generation != g.generationOf(m):
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

// generationOf is the generation or epoch that a member must name. After a downgrade it keeps its epoch for one rebalance.
func (g *group) generationOf(m *member) int32 {
	switch {
	case m.inConsumerGroup:
		return m.epoch
	case g.Downgraded && m.Classic.MemberEpoch > 0:
		return m.Classic.MemberEpoch
	}
	return g.Epoch
}

// ownerOf gives the member other than that one which owns a partition, or nil.
func (g *group) ownerOf(p ids.Partition, except string) (owner *member) {
	for _, m := range g.members {
		if m.id != except && m.ownedSince(p) != 0 && (owner == nil || m.id < owner.id) {
			owner = m
		}
	}
	return owner
}

func (m *storedClassicMember) metadataFor(protocol string) (metadata string, offered bool) {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return "", false
}

// allOffer reports whether every classic member but one, which may be nil, offers a protocol.
func (g *group) allOffer(protocol string, except *member) bool {
	return !g.anyMember(func(m *member) bool {
		if m == except || m.Classic == nil {
			return false
		}
		_, offered := m.Classic.metadataFor(protocol)
		return !offered
	})
}

// readSubscription decodes what a classic consumer sends as a protocol's metadata. Its topics come sorted.
func readSubscription(metadata string) (s kmsg.ConsumerMemberMetadata, ok bool) {
	ok = s.ReadFrom([]byte(metadata)) == nil && s.Version >= 0
	s.Topics = sortedSet(s.Topics)
	return s, ok
}

// readAssignment decodes what a classic consumer is assigned, and leaves out the partitions that do not exist.
func readAssignment(assignment string, known *topics) (partitions []ids.Partition, userData []byte, ok bool) {
	var a kmsg.ConsumerMemberAssignment
	if assignment != "" && (a.ReadFrom([]byte(assignment)) != nil || a.Version < 0) {
		return nil, nil, false
	}
	for _, t := range a.Topics {
		partitions = append(partitions, known.existing(t.Topic, t.Partitions)...)
	}
	slices.SortFunc(partitions, ids.Partition.Compare)
	return partitions, a.UserData, true
}

func (t *topics) existing(name string, indexes []int32) (partitions []ids.Partition) {
	found := t.named(name)
	for _, index := range indexes {
		if found.has(index) {
			partitions = append(partitions, ids.Partition{Topic: found.id, Index: index})
		}
	}
	return partitions
}

// withoutDeleted leaves out the partitions of topics that the node does not have.
func (t *topics) withoutDeleted(partitions []ids.Partition) []ids.Partition {
	return slices.DeleteFunc(slices.Clone(partitions), func(p ids.Partition) bool { return t.withID(p.Topic).partitions == 0 })
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func milliseconds[N int32 | int64](n N) time.Duration { return time.Duration(n) * time.Millisecond }

// mayMigrate reports whether group.consumer.migration.policy allows an "upgrade" or a "downgrade".
func (c *Checker) mayMigrate(direction string) bool {
	policy := c.terms.Node("group.consumer.migration.policy")
	return policy == "bidirectional" || policy == direction
}
