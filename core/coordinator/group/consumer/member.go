package consumer

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/membership"
)

// The member epochs that are requests, not counts.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	// staticLeaveEpoch is a static member's: it will be back, and keeps its partitions meanwhile.
	staticLeaveEpoch = -2
)

// memberMetadata is what a member says of itself. It is stored.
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

// updated is the profile with what a heartbeat says. Null means unchanged.
func (p memberMetadata) updated(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) memberMetadata {
	p.Client = client
	if req.MemberEpoch == joinEpoch {
		p = memberMetadata{Instance: req.InstanceID, Client: client}
	}
	if req.RackID != nil {
		p.Rack = req.RackID
	}
	if req.RebalanceTimeoutMillis >= 0 {
		p.RebalanceTimeout = time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond
	}
	if req.ServerAssignor != nil {
		p.Assignor = *req.ServerAssignor
	}
	if req.SubscribedTopicNames != nil {
		p.Topics = slices.Clone(slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames))))
	}
	if req.SubscribedTopicRegex != nil {
		p.Regex = *req.SubscribedTopicRegex
	}
	return p
}

func (p *memberMetadata) sameSubscription(other *memberMetadata) bool {
	return p.Regex == other.Regex && sameSlice(p.Topics, other.Topics)
}

func (p *memberMetadata) equal(other *memberMetadata) bool {
	return p.Client == other.Client && p.RebalanceTimeout == other.RebalanceTimeout && p.Assignor == other.Assignor &&
		p.Classic == other.Classic && sameText(p.Rack, other.Rack) && p.sameSubscription(other)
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

	// previousEpoch is the one that the member knew when epoch last rose. It
	// still knows no other if the replies since then were lost.
	epoch, previousEpoch int32
	// assigned and revoking are the partitions that it holds: those that it is
	// to keep, and those that it has been told to give up.
	assigned, pendingRevocation partitionEpochs
	// target is what it should come to have, sorted. Until the first is
	// computed, it is what the member has.
	target []ids.Partition

	session *membership.Deadline
	// revocationTimer runs while it has partitions to give up.
	revocationTimer *membership.Deadline
	// classicRebalanceTimer runs while a classic member owes a JoinGroup or a SyncGroup.
	classicRebalanceTimer *membership.Deadline
	// aclVersion is the version of the ACLs under which it was last told its partitions.
	aclVersion uint64
}

// partitionCount is the work of reconciling it, or of listing its partitions.
func (m *member) partitionCount() int {
	return max(len(m.target), len(m.assigned)+len(m.pendingRevocation))
}

func (m *member) stopTimers() {
	m.session.Stop()
	m.revocationTimer.Stop()
	m.classicRebalanceTimer.Stop()
}

func (m *member) name() string { return membership.MemberName(m.id, m.Instance) }

// reconciledTo reports whether the member has just what the target of that epoch gives it.
func (m *member) reconciledTo(epoch int32) bool {
	return m.epoch == epoch && len(m.pendingRevocation) == 0 && len(m.assigned) == len(m.target)
}

// ownedSince is the epoch at which the member was given a partition, or 0 if it does not hold it.
func (m *member) ownedSince(p ids.Partition) int32 { return max(m.assigned[p], m.pendingRevocation[p]) }

// partitionEpochs is partitions, each with the member epoch at which it was given.
type partitionEpochs map[ids.Partition]int32

func (g partitionEpochs) sorted() []ids.Partition {
	return slices.SortedFunc(maps.Keys(g), ids.Partition.Compare)
}

// currentAssignment is a member's stored progress.
type currentAssignment struct {
	Epoch         int32             `cbor:"1,keyasint"`
	PreviousEpoch int32             `cbor:"2,keyasint"`
	Assigned      []topicPartitions `cbor:"3,keyasint,omitempty"`
	Revoking      []topicPartitions `cbor:"4,keyasint,omitempty"`
}

type topicPartitions struct {
	Topic   ids.Topic `cbor:"1,keyasint"`
	Indexes []int32   `cbor:"2,keyasint"`
	Epochs  []int32   `cbor:"3,keyasint"`
}

func (m *member) currentAssignment() currentAssignment {
	return currentAssignment{m.epoch, m.previousEpoch, m.assigned.byTopic(), m.pendingRevocation.byTopic()}
}

func (m *member) restoreAssignment(value []byte) error {
	var stored currentAssignment
	if err := codec.Unmarshal(value, &stored); err != nil {
		return err
	}
	m.epoch, m.previousEpoch = stored.Epoch, stored.PreviousEpoch
	m.assigned.add(stored.Assigned)
	m.pendingRevocation.add(stored.Revoking)
	m.target = m.assigned.sorted()
	return nil
}

func (g partitionEpochs) byTopic() []topicPartitions {
	topics := byTopic(g.sorted())
	for i, topic := range topics {
		for _, index := range topic.Indexes {
			topics[i].Epochs = append(topics[i].Epochs, g[ids.Partition{Topic: topic.Topic, Index: index}])
		}
	}
	return topics
}

func (g partitionEpochs) add(topics []topicPartitions) {
	for _, topic := range topics {
		for i, index := range topic.Indexes {
			g[ids.Partition{Topic: topic.Topic, Index: index}] = topic.Epochs[i]
		}
	}
}

// byTopic groups sorted partitions. It leaves the epochs out.
func byTopic(partitions []ids.Partition) (topics []topicPartitions) {
	for _, p := range partitions {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.Topic {
			topics = append(topics, topicPartitions{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return topics
}

// ownedPartitions is the partitions that a member says it has. Nil says nothing.
type ownedPartitions []kmsg.ConsumerGroupHeartbeatRequestTopic

func (r ownedPartitions) anyMatch(match func(ids.Partition) bool) bool {
	for _, topic := range r {
		for _, index := range topic.Partitions {
			if match(ids.Partition{Topic: topic.TopicID, Index: index}) {
				return true
			}
		}
	}
	return false
}

// excludesAll reports whether the member is known to have none of the partitions.
func (r ownedPartitions) excludesAll(g partitionEpochs) bool {
	return r != nil && !r.anyMatch(func(p ids.Partition) bool { _, granted := g[p]; return granted })
}

// subsetOf reports whether the member is known to have nothing but what it holds.
func (r ownedPartitions) subsetOf(m *member) bool {
	return r != nil && !r.anyMatch(func(p ids.Partition) bool { return m.ownedSince(p) == 0 })
}
