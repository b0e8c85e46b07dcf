package membership

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/pattern"
	"quipu/core/coordinator/group/visibility"
	"quipu/core/env"
	"quipu/core/storage/record"
)

const (
	// MaxIDBytes bounds the id of a group, a member or an instance, and a
	// protocol's name. A group's id is part of every key that it writes.
	MaxIDBytes = 2048
	// MaxMemberBytes bounds a member's subscription, and its assignment: as
	// much as Apache Kafka can store for a whole group.
	MaxMemberBytes = 1 << 20
	// MaxGroupBytes bounds the subscriptions of a group together. A classic
	// leader gets them all in one reply, and clients take 100 MB at most.
	MaxGroupBytes = 64 << 20
	// maxQuotedBytes is how much of a client's text is kept in a rebalance's reason.
	maxQuotedBytes = 255
)

// Group is a group's membership under either protocol.
type Group interface {
	// Metadata is the group's own stored record.
	Metadata() *GroupMetadata
	// State is the group's state, as Kafka names it.
	State() string
	// Empty reports whether it has no members.
	Empty() bool
	// ValidateOffsetCommit fails if the client may not commit offsets for the partitions, because it
	// has been fenced.
	ValidateOffsetCommit(c Committer, partitions []ids.Partition) error
	// Subscribed gives a test for whether any member subscribes to a topic. It is nil if the members'
	// subscriptions cannot be decoded.
	Subscribed() func(topic catalog.Topic) bool
	// RemoveMember removes a member, named by its id, its instance id or both, and rebalances.
	RemoveMember(member string, instance *string, why string) error
	// Bytes is about how much memory it takes.
	Bytes() int
	// Close stops the group's timers, fails the requests that it holds and gives back its memory.
	Close()
}

// Host is what a shard gives each of its groups.
type Host struct {
	Env      env.Env
	Guard    *guard.Guard
	Settings *settings.Node
	Topics   *catalog.Catalog
	Writer   *grouprecord.Writer
	// GroupSettings gives the settings that one group may have of its own.
	GroupSettings func(group string) *settings.Group

	// These are shared by all of a node's groups.
	Memory          *budget.Memory
	Throttle        *budget.Throttle
	Patterns        *pattern.Matcher
	Visibility      *visibility.Rules
	MigrationPolicy func() MigrationPolicy

	// MaybeDowngrade is called with a consumer group whose members are now all classic.
	MaybeDowngrade func(group string)
	// StartSharePartitions asks the leaders of a share group's partitions to run them.
	StartSharePartitions func(group string, partitions []ids.Partition)
}

// MigrationPolicy says how a group that has members may change protocol.
type MigrationPolicy struct {
	// Upgrade is from classic to consumer, and Downgrade back. ClassicMayJoin is
	// whether a consumer group takes new classic members.
	Upgrade, Downgrade, ClassicMayJoin bool
	// Reason says why one of them is false.
	Reason string
}

// Client says who sent a request.
type Client struct {
	ID   string `cbor:"1,keyasint"`
	Host string `cbor:"2,keyasint"`
	// Principal is empty if the node does not authenticate. Certified says that it is a certificate's subject.
	Principal string `cbor:"3,keyasint,omitempty"`
	Certified bool   `cbor:"4,keyasint,omitempty"`
}

// Viewer is the client as ACLs know it.
func (c Client) Viewer() visibility.Viewer {
	return visibility.Viewer{Principal: c.Principal, Certified: c.Certified, Host: strings.TrimPrefix(c.Host, "/")}
}

// MemberBytes is about the memory of a member, its subscription and assignment apart.
func MemberBytes(id string, instance *string, client Client) int {
	const fixedBytes = 1024
	size := fixedBytes + len(id) + len(client.ID) + len(client.Host) + len(client.Principal)
	if instance != nil {
		size += len(*instance)
	}
	return size
}

// Committer is the member that an offset commit claims to come from.
type Committer struct {
	Member   string
	Instance *string
	// Epoch is the generation or the member epoch.
	Epoch         int32
	Transactional bool
}

// NonMember reports whether the commit names no member, as those of admin tools and of consumers
// that assign their own partitions do.
func (c Committer) NonMember() bool { return c.Epoch < 0 && c.Member == "" && c.Instance == nil }

// Type names a protocol as ListGroups does.
type Type string

// The two protocols of consumer groups, and that of share groups.
const (
	Classic  Type = "classic"
	Consumer Type = "consumer"
	Share    Type = "share"
)

// ConsumerProtocol is the protocol type of groups whose members read topics.
const ConsumerProtocol = "consumer"

// GroupMetadata is a group's own record. Its epoch carries over a change of protocol, so that none
// is used twice.
type GroupMetadata struct {
	Type Type `cbor:"1,keyasint"`
	// Epoch is a classic group's generation, or a consumer group's group epoch.
	Epoch        int32  `cbor:"2,keyasint"`
	ProtocolType string `cbor:"3,keyasint,omitempty"`
	// EmptySince is when the last member went, in Unix milliseconds.
	EmptySince int64     `cbor:"4,keyasint,omitempty"`
	Rebalance  Rebalance `cbor:"5,keyasint"`

	// State, Protocol and Leader belong to classic groups.
	State    string `cbor:"6,keyasint,omitempty"`
	Protocol string `cbor:"7,keyasint,omitempty"`
	Leader   string `cbor:"8,keyasint,omitempty"`
	// Downgraded is set from a consumer group's downgrade until its first classic generation.
	Downgraded bool `cbor:"10,keyasint,omitempty"`

	// AssignmentEpoch belongs to consumer groups. It is the epoch for which
	// the target assignment was last computed.
	AssignmentEpoch int32 `cbor:"9,keyasint,omitempty"`
}

// Record encodes the metadata as the named group's record.
func (m *GroupMetadata) Record(group string) record.Record {
	return grouprecord.Key{Kind: grouprecord.KindGroupMetadata, Group: group}.Record(m)
}

// Bytes is about the memory of the named group, its members apart.
func (m *GroupMetadata) Bytes(group string) int {
	const fixedBytes = 1536
	return fixedBytes + len(group) + len(m.ProtocolType) + len(m.Protocol) + len(m.Rebalance.Reason)
}

// Rebalance says when and why a group last began to rebalance.
type Rebalance struct {
	Time   int64  `cbor:"1,keyasint"`
	Reason string `cbor:"2,keyasint"`
}

// LoadedGroup is a group's records as a new coordinator finds them. The members' are by member id,
// and still encoded.
type LoadedGroup struct {
	Metadata    GroupMetadata
	Members     map[string][]byte
	Assignments map[string][]byte
	// Shares has a share group's heads and pages, by their encoded keys.
	Shares map[string][]byte
}

// MemberKeys gives the keys of a member's two records.
func MemberKeys(group, member string) (metadata, assignment grouprecord.Key) {
	return grouprecord.Key{Kind: grouprecord.KindMemberMetadata, Group: group, Member: member},
		grouprecord.Key{Kind: grouprecord.KindMemberAssignment, Group: group, Member: member}
}

// MemberTombstones makes the records that delete a member.
func MemberTombstones(group, member string) []record.Record {
	metadata, assignment := MemberKeys(group, member)
	return []record.Record{assignment.Tombstone(), metadata.Tombstone()}
}

// NewMemberID makes a member id that starts with the given text.
func (h *Host) NewMemberID(prefix string) string {
	var random [16]byte
	for i := range random {
		random[i] = byte(h.Env.Rand.Uint32())
	}
	id := hex.EncodeToString(random[:])
	return fmt.Sprintf("%.200s-%s-%s-%s-%s-%s", prefix, id[:8], id[8:12], id[12:16], id[16:20], id[20:])
}

// Quote makes a client's text short, and safe to show.
func Quote(text string) string { return strconv.Quote(text[:min(len(text), maxQuotedBytes)]) }

// MemberName is how a rebalance's reason refers to a member.
func MemberName(member string, instance *string) string {
	if instance != nil {
		return "instance " + Quote(*instance)
	}
	return "member " + Quote(member)
}
