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
	// Metadata is the group's stored summary.
	Metadata() *GroupMetadata
	// State is its state, as Kafka names it.
	State() string
	// Empty reports whether it has no members.
	Empty() bool
	// ValidateOffsetCommit says whether a client may commit offsets for the partitions.
	ValidateOffsetCommit(c Committer, partitions []ids.Partition) error
	// Subscribed gives a test for whether a member reads a topic. The result is
	// nil if the members' subscriptions are not in a form that can be read.
	Subscribed() func(topic catalog.Topic) bool
	// RemoveMember takes out a member, named by its id, its instance id or both.
	RemoveMember(member string, instance *string, why string) error
	// Bytes is about how much memory it takes.
	Bytes() int
	// Close stops its timers and ends the requests that it holds.
	Close()
}

// Host is what a coordinator partition gives each of its groups.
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

	// MaybeDowngrade hears of a consumer group whose members are now all classic.
	MaybeDowngrade func(group string)
}

// MigrationPolicy says how a group that has members may change protocol.
type MigrationPolicy struct {
	// Upgrade is from classic to consumer, and Downgrade back. ClassicMayJoin is
	// whether a consumer group takes new classic members.
	Upgrade, Downgrade, ClassicMayJoin bool
	// Reason is why one of them is false.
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

// Committer is how a client that commits offsets names itself.
type Committer struct {
	Member   string
	Instance *string
	// Epoch is the generation or the member epoch.
	Epoch         int32
	Transactional bool
}

// NonMember reports whether the client claims no place in the group.
func (c Committer) NonMember() bool { return c.Epoch < 0 && c.Member == "" && c.Instance == nil }

// Type names a protocol as ListGroups does.
type Type string

// The two protocols.
const (
	Classic  Type = "classic"
	Consumer Type = "consumer"
)

// ConsumerProtocol is the protocol type of groups whose members read topics.
const ConsumerProtocol = "consumer"

// GroupMetadata is a group's own record. It outlives a change of protocol, so that no
// epoch is used twice.
type GroupMetadata struct {
	Type Type `cbor:"1,keyasint"`
	// Epoch is the generation or the group epoch.
	Epoch        int32  `cbor:"2,keyasint"`
	ProtocolType string `cbor:"3,keyasint,omitempty"`
	// EmptySince is when the last member went, in Unix milliseconds.
	EmptySince int64     `cbor:"4,keyasint,omitempty"`
	Rebalance  Rebalance `cbor:"5,keyasint"`

	// Phase, Protocol and Leader belong to classic groups.
	State    string `cbor:"6,keyasint,omitempty"`
	Protocol string `cbor:"7,keyasint,omitempty"`
	Leader   string `cbor:"8,keyasint,omitempty"`
	// Downgraded holds from a consumer group's change to classic until its first generation.
	Downgraded bool `cbor:"10,keyasint,omitempty"`

	// AssignmentEpoch belongs to consumer groups. It is the epoch for which
	// the target assignment was last computed.
	AssignmentEpoch int32 `cbor:"9,keyasint,omitempty"`
}

// Record is the header as the named group's record.
func (h *GroupMetadata) Record(group string) record.Record {
	return grouprecord.Key{Kind: grouprecord.KindGroupMetadata, Group: group}.Record(h)
}

// Bytes is about the memory of the named group, its members apart.
func (h *GroupMetadata) Bytes(group string) int {
	const fixedBytes = 1536
	return fixedBytes + len(group) + len(h.ProtocolType) + len(h.Protocol) + len(h.Rebalance.Reason)
}

// Rebalance says when and why a group last began to rebalance.
type Rebalance struct {
	Time   int64  `cbor:"1,keyasint"`
	Reason string `cbor:"2,keyasint"`
}

// LoadedGroup is a group's records as a new coordinator finds them, by member id.
type LoadedGroup struct {
	Metadata    GroupMetadata
	Members     map[string][]byte
	Assignments map[string][]byte
}

// MemberKeys gives the keys of a member's two records.
func MemberKeys(group, member string) (profile, assignment grouprecord.Key) {
	return grouprecord.Key{Kind: grouprecord.KindMemberMetadata, Group: group, Member: member},
		grouprecord.Key{Kind: grouprecord.KindMemberAssignment, Group: group, Member: member}
}

// MemberTombstones are the records that forget a member.
func MemberTombstones(group, member string) []record.Record {
	profile, assignment := MemberKeys(group, member)
	return []record.Record{assignment.Tombstone(), profile.Tombstone()}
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
