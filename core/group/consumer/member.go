package consumer

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/codec"
	"quipu/core/group/classic"
	"quipu/core/group/membership"
	"quipu/core/ids"
)

// The member epochs that are requests, not counts.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	// awayEpoch is a static member's: it will be back, and keeps its partitions meanwhile.
	awayEpoch = -2
)

// profile is what a member says of itself. It is stored.
type profile struct {
	Instance         *string           `cbor:"1,keyasint,omitempty"`
	Client           membership.Client `cbor:"2,keyasint"`
	Rack             *string           `cbor:"3,keyasint,omitempty"`
	RebalanceTimeout time.Duration     `cbor:"4,keyasint"`
	Assignor         string            `cbor:"5,keyasint,omitempty"`
	// Topics is sorted.
	Topics []string `cbor:"6,keyasint,omitempty"`
	Regex  string   `cbor:"7,keyasint,omitempty"`
	// Classic is what a member of the classic protocol sent, and nil for any other.
	Classic *classic.Profile `cbor:"8,keyasint,omitempty"`
}

// updated is the profile with what a heartbeat says. Null means unchanged.
func (p profile) updated(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) profile {
	p.Client = client
	if req.MemberEpoch == joinEpoch {
		p = profile{Instance: req.InstanceID, Client: client}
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

func (p *profile) subscribesAlike(other *profile) bool {
	return p.Regex == other.Regex && sameSlice(p.Topics, other.Topics)
}

func (p *profile) equal(other *profile) bool {
	return p.Client == other.Client && p.RebalanceTimeout == other.RebalanceTimeout && p.Assignor == other.Assignor &&
		p.Classic == other.Classic && sameText(p.Rack, other.Rack) && p.subscribesAlike(other)
}

// sameSlice is slices.Equal, but takes no time for a slice and itself. That is
// the case in every heartbeat that leaves the subscription out.
func sameSlice(a, b []string) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

func sameText(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

type member struct {
	id string
	profile
	subscription *subscription

	// previousEpoch is the one that the member knew when epoch last rose. It
	// still knows no other if the replies since then were lost.
	epoch, previousEpoch int32
	// assigned and revoking are the partitions that it holds: those that it is
	// to keep, and those that it has been told to give up.
	assigned, revoking grants
	// target is what it should come to have, sorted. Until the first is
	// computed, it is what the member has.
	target []ids.Partition

	session *membership.Deadline
	// revocation runs while it has partitions to give up.
	revocation *membership.Deadline
	// rebalance runs while a classic member owes a JoinGroup or a SyncGroup.
	rebalance *membership.Deadline
	// rights is the version of the ACLs under which it was last told its partitions.
	rights uint64
}

// weight is the work of reconciling it, or of listing its partitions.
func (m *member) weight() int { return max(len(m.target), len(m.assigned)+len(m.revoking)) }

func (m *member) stopTimers() {
	m.session.Stop()
	m.revocation.Stop()
	m.rebalance.Stop()
}

func (m *member) name() string { return membership.Name(m.id, m.Instance) }

// settled reports whether the member has just what the target of that epoch gives it.
func (m *member) settled(epoch int32) bool {
	return m.epoch == epoch && len(m.revoking) == 0 && len(m.assigned) == len(m.target)
}

// heldSince is the epoch at which the member was given a partition, or 0 if it does not hold it.
func (m *member) heldSince(p ids.Partition) int32 { return max(m.assigned[p], m.revoking[p]) }

// grants is partitions, each with the member epoch at which it was given.
type grants map[ids.Partition]int32

func (g grants) sorted() []ids.Partition {
	return slices.SortedFunc(maps.Keys(g), ids.Partition.Compare)
}

// holdings is a member's stored progress.
type holdings struct {
	Epoch         int32         `cbor:"1,keyasint"`
	PreviousEpoch int32         `cbor:"2,keyasint"`
	Assigned      []topicGrants `cbor:"3,keyasint,omitempty"`
	Revoking      []topicGrants `cbor:"4,keyasint,omitempty"`
}

type topicGrants struct {
	Topic   ids.Topic `cbor:"1,keyasint"`
	Indexes []int32   `cbor:"2,keyasint"`
	Epochs  []int32   `cbor:"3,keyasint"`
}

func (m *member) holdings() holdings {
	return holdings{m.epoch, m.previousEpoch, m.assigned.byTopic(), m.revoking.byTopic()}
}

func (m *member) restoreHoldings(value []byte) error {
	var stored holdings
	if err := codec.Unmarshal(value, &stored); err != nil {
		return err
	}
	m.epoch, m.previousEpoch = stored.Epoch, stored.PreviousEpoch
	m.assigned.add(stored.Assigned)
	m.revoking.add(stored.Revoking)
	m.target = m.assigned.sorted()
	return nil
}

func (g grants) byTopic() []topicGrants {
	topics := byTopic(g.sorted())
	for i, topic := range topics {
		for _, index := range topic.Indexes {
			topics[i].Epochs = append(topics[i].Epochs, g[ids.Partition{Topic: topic.Topic, Index: index}])
		}
	}
	return topics
}

func (g grants) add(topics []topicGrants) {
	for _, topic := range topics {
		for i, index := range topic.Indexes {
			g[ids.Partition{Topic: topic.Topic, Index: index}] = topic.Epochs[i]
		}
	}
}

// byTopic groups sorted partitions. It leaves the epochs out.
func byTopic(partitions []ids.Partition) (topics []topicGrants) {
	for _, p := range partitions {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.Topic {
			topics = append(topics, topicGrants{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return topics
}

// report is the partitions that a member says it has. Nil says nothing.
type report []kmsg.ConsumerGroupHeartbeatRequestTopic

func (r report) contains(match func(ids.Partition) bool) bool {
	for _, topic := range r {
		for _, index := range topic.Partitions {
			if match(ids.Partition{Topic: topic.TopicID, Index: index}) {
				return true
			}
		}
	}
	return false
}

// disowns reports whether the member is known to have none of the partitions.
func (r report) disowns(g grants) bool {
	return r != nil && !r.contains(func(p ids.Partition) bool { _, granted := g[p]; return granted })
}

// within reports whether the member is known to have nothing but what it holds.
func (r report) within(m *member) bool {
	return r != nil && !r.contains(func(p ids.Partition) bool { return m.heldSince(p) == 0 })
}
