package classic

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/coordinator/group/membership"
)

// MemberMetadata is what a member says of itself. It is stored.
type MemberMetadata struct {
	Instance         *string           `cbor:"1,keyasint,omitempty"`
	Client           membership.Client `cbor:"2,keyasint"`
	SessionTimeout   time.Duration     `cbor:"3,keyasint"`
	RebalanceTimeout time.Duration     `cbor:"4,keyasint"`
	// Protocols are the ways of assigning that it knows, its favourite first.
	Protocols []protocol `cbor:"5,keyasint"`
	// MemberEpoch is what it had in a consumer group. It counts while the header says Downgraded.
	MemberEpoch int32 `cbor:"6,keyasint,omitempty"`
}

type protocol struct {
	Name     string `cbor:"1,keyasint"`
	Metadata []byte `cbor:"2,keyasint"`
}

// NewMemberMetadata reads a request that has passed ValidateJoin.
func NewMemberMetadata(client membership.Client, req *kmsg.JoinGroupRequest) MemberMetadata {
	p := MemberMetadata{
		Instance:         req.InstanceID,
		Client:           client,
		SessionTimeout:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		RebalanceTimeout: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
	}
	if req.RebalanceTimeoutMillis < 0 { // Version 0 has only the one timeout.
		p.RebalanceTimeout = p.SessionTimeout
	}
	for _, offered := range req.Protocols {
		if !p.Supports(offered.Name) {
			p.Protocols = append(p.Protocols, protocol{offered.Name, bytes.Clone(offered.Metadata)})
		}
	}
	return p
}

// Supports reports whether the member offers a protocol.
func (p *MemberMetadata) Supports(name string) bool {
	return slices.ContainsFunc(p.Protocols, func(known protocol) bool { return known.Name == name })
}

func (p *MemberMetadata) protocolMetadata(name string) []byte {
	for _, known := range p.Protocols {
		if known.Name == name {
			return known.Metadata
		}
	}
	return nil
}

// Bytes is about the memory of a member with this profile, its assignment apart.
func (p *MemberMetadata) Bytes(id string) int {
	const protocolBytes = 128
	return membership.MemberBytes(id, p.Instance, p.Client) + len(p.Protocols)*protocolBytes + p.Size()
}

// Size is that of its protocols' names and subscriptions.
func (p *MemberMetadata) Size() int {
	size := 0
	for _, known := range p.Protocols {
		size += len(known.Name) + len(known.Metadata)
	}
	return size
}

func (p *MemberMetadata) sameProtocols(other *MemberMetadata) bool {
	return slices.EqualFunc(p.Protocols, other.Protocols, func(a, b protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (p *MemberMetadata) equal(other *MemberMetadata) bool {
	return p.Client == other.Client && p.SessionTimeout == other.SessionTimeout &&
		p.RebalanceTimeout == other.RebalanceTimeout && p.sameProtocols(other)
}

// subscribedTopics reads a consumer's subscription. Every version of it starts as
// the first did, so it is read as that.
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
	// session runs only while no request of the member's is held: it cannot
	// heartbeat while it waits for an answer.
	session *membership.Deadline
	// awaitingJoin and syncing answer the requests that are held, or are nil.
	awaitingJoin func(*kmsg.JoinGroupResponse)
	awaitingSync func(*kmsg.SyncGroupResponse)
	// synced says that it has sent SyncGroup in this generation.
	synced bool
}

func (m *member) name() string { return membership.MemberName(m.id, m.Instance) }

// resetSession notes a sign of life, or the start or end of a wait.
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
