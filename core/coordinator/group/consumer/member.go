package consumer

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/membership"
)

// The member epochs with a special meaning in a heartbeat.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	// staticLeaveEpoch says that a static member will be back, and keeps its partitions meanwhile.
	staticLeaveEpoch = -2
)

// memberMetadata is what a member has sent in its heartbeats. It is stored.
type memberMetadata struct {
	Instance         *string           `cbor:"1,keyasint,omitempty"`
	Client           membership.Client `cbor:"2,keyasint"`
	Rack             *string           `cbor:"3,keyasint,omitempty"`
	RebalanceTimeout time.Duration     `cbor:"4,keyasint"`
	Assignor         string            `cbor:"5,keyasint,omitempty"`
	// Topics is sorted.
	Topics []string `cbor:"6,keyasint,omitempty"`
	Regex  string   `cbor:"7,keyasint,omitempty"`
	// Classic is what a member of the classic protocol sent, and nil for any other.
	Classic *classic.MemberMetadata `cbor:"8,keyasint,omitempty"`
}

// updated gives the metadata with a heartbeat's fields applied. A null field means unchanged.
func (md memberMetadata) updated(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) memberMetadata {
	md.Client = client
	if req.MemberEpoch == joinEpoch {
		md = memberMetadata{Instance: req.InstanceID, Client: client}
	}
	if req.RackID != nil {
		md.Rack = req.RackID
	}
	if req.RebalanceTimeoutMillis >= 0 {
		md.RebalanceTimeout = time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond
	}
	if req.ServerAssignor != nil {
		md.Assignor = *req.ServerAssignor
	}
	if req.SubscribedTopicNames != nil {
		md.Topics = slices.Clone(slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames))))
	}
	if req.SubscribedTopicRegex != nil {
		md.Regex = *req.SubscribedTopicRegex
	}
	return md
}

func (md *memberMetadata) sameSubscription(other *memberMetadata) bool {
	return md.Regex == other.Regex && sameSlice(md.Topics, other.Topics)
}

func (md *memberMetadata) equal(other *memberMetadata) bool {
	return md.Client == other.Client && md.RebalanceTimeout == other.RebalanceTimeout && md.Assignor == other.Assignor &&
		md.Classic == other.Classic && sameText(md.Rack, other.Rack) && md.sameSubscription(other)
}

// sameSlice is slices.Equal, but takes no time for a slice and itself. That is
// the case in every heartbeat that leaves the subscription out.
func sameSlice(a, b []string) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

func sameText(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

type member struct {
	id string
	memberMetadata
	subscription *subscription

	// epoch is the member epoch. previousEpoch is the one that the member named when that last rose,
	// and still names if the responses since then were lost.
	epoch, previousEpoch int32
	// The partitions that it owns: those that it is to keep, and those that it has been told to
	// revoke.
	assigned, pendingRevocation partitionEpochs
	// target is its part of the target assignment, sorted. After a load it starts as what is assigned.
	target []ids.Partition

	session *membership.Deadline
	// revocationTimer runs while it has partitions pending revocation, for its rebalance timeout.
	revocationTimer *membership.Deadline
	// classicRebalanceTimer runs while a classic member owes a JoinGroup or a SyncGroup.
	classicRebalanceTimer *membership.Deadline
	// aclVersion is the version of the ACLs under which it was last sent its assignment.
	aclVersion uint64
}

// partitionCount is the work of reconciling the member, or of listing its partitions, for the
// throttle.
func (m *member) partitionCount() int {
	return max(len(m.target), m.ownedCount())
}

func (m *member) ownedCount() int { return len(m.assigned) + len(m.pendingRevocation) }

func (m *member) stopTimers() {
	m.session.Stop()
	m.revocationTimer.Stop()
	m.classicRebalanceTimer.Stop()
}

func (m *member) name() string { return membership.MemberName(m.id, m.Instance) }

// reconciledTo reports whether the member is at that epoch, and owns exactly its target.
func (m *member) reconciledTo(epoch int32) bool {
	return m.epoch == epoch && len(m.pendingRevocation) == 0 && len(m.assigned) == len(m.target)
}

// ownedSince is the member epoch at which it was assigned a partition, or 0 if it does not own it.
func (m *member) ownedSince(p ids.Partition) int32 { return max(m.assigned[p], m.pendingRevocation[p]) }
