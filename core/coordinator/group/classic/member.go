package classic

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/coordinator/group/membership"
)

// MemberMetadata is what a member sends in JoinGroup. It is stored.
type MemberMetadata struct {
	Instance         *string           `cbor:"1,keyasint,omitempty"`
	Client           membership.Client `cbor:"2,keyasint"`
	SessionTimeout   time.Duration     `cbor:"3,keyasint"`
	RebalanceTimeout time.Duration     `cbor:"4,keyasint"`
	// Protocols are those that it supports, in order of preference. A consumer's are its assignors,
	// each with its subscription.
	Protocols []protocol `cbor:"5,keyasint"`
	// MemberEpoch is the epoch that it had in a consumer group. It stands for the generation while the
	// group is Downgraded.
	MemberEpoch int32 `cbor:"6,keyasint,omitempty"`
}

type protocol struct {
	Name     string `cbor:"1,keyasint"`
	Metadata []byte `cbor:"2,keyasint"`
}

// NewMemberMetadata reads a request that has passed ValidateJoin.
func NewMemberMetadata(client membership.Client, req *kmsg.JoinGroupRequest) MemberMetadata {
	md := MemberMetadata{
		Instance:         req.InstanceID,
		Client:           client,
		SessionTimeout:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		RebalanceTimeout: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
	}
	if req.RebalanceTimeoutMillis < 0 { // Version 0 has only the one timeout.
		md.RebalanceTimeout = md.SessionTimeout
	}
	for _, offered := range req.Protocols {
		if !md.Supports(offered.Name) {
			md.Protocols = append(md.Protocols, protocol{offered.Name, bytes.Clone(offered.Metadata)})
		}
	}
	return md
}

// Supports reports whether the member offers a protocol.
func (md *MemberMetadata) Supports(name string) bool {
	return slices.ContainsFunc(md.Protocols, func(known protocol) bool { return known.Name == name })
}

func (md *MemberMetadata) protocolMetadata(name string) []byte {
	for _, known := range md.Protocols {
		if known.Name == name {
			return known.Metadata
		}
	}
	return nil
}

// Bytes is about the memory of a member with this metadata, its assignment apart.
func (md *MemberMetadata) Bytes(id string) int {
	const protocolBytes = 128
	return membership.MemberBytes(id, md.Instance, md.Client) + len(md.Protocols)*protocolBytes + md.Size()
}

// Size is the bytes of its protocols' names and metadata.
func (md *MemberMetadata) Size() int {
	size := 0
	for _, known := range md.Protocols {
		size += len(known.Name) + len(known.Metadata)
	}
	return size
}

func (md *MemberMetadata) sameProtocols(other *MemberMetadata) bool {
	return slices.EqualFunc(md.Protocols, other.Protocols, func(a, b protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (md *MemberMetadata) equal(other *MemberMetadata) bool {
	return md.Client == other.Client && md.SessionTimeout == other.SessionTimeout &&
		md.RebalanceTimeout == other.RebalanceTimeout && md.sameProtocols(other)
}

// subscribedTopics decodes the topics from a consumer's protocol metadata. Later versions only add
// fields at the end, so any version is read as version 0.
func subscribedTopics(metadata []byte) ([]string, bool) {
	const versionBytes = 2
	if len(metadata) < versionBytes {
		return nil, false
	}
	var subscription kmsg.ConsumerMemberMetadata
	if subscription.ReadFrom(slices.Concat(make([]byte, versionBytes), metadata[versionBytes:])) != nil {
		return nil, false
	}
	return subscription.Topics, true
}

type member struct {
	id string
	MemberMetadata
	assignment []byte
	// session runs only while no request of the member's is held, since it cannot heartbeat while it
	// waits for an answer.
	session *membership.Deadline
	// awaitingJoin and awaitingSync answer its JoinGroup and SyncGroup while those are held, and are
	// nil otherwise.
	awaitingJoin func(*kmsg.JoinGroupResponse)
	awaitingSync func(*kmsg.SyncGroupResponse)
	// synced says that it has sent SyncGroup in this generation.
	synced bool
}

func (m *member) name() string { return membership.MemberName(m.id, m.Instance) }

// resetSession restarts the session timeout, or stops it while a request of the member's is held.
func (m *member) resetSession() {
	if m.awaitingJoin != nil || m.awaitingSync != nil {
		m.session.Stop()
	} else {
		m.session.Set(m.SessionTimeout)
	}
}

func (m *member) failSync(code *kerr.Error) {
	if m.awaitingSync != nil {
		m.completeSync(SyncError(code))
	}
}

func (m *member) completeSync(response *kmsg.SyncGroupResponse) {
	reply := m.awaitingSync
	m.awaitingSync = nil
	m.resetSession()
	reply(response)
}
