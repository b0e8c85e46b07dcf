package consumer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

// The types of member, by the protocol that it speaks.
const (
	classicMember  = 0
	consumerMember = 1
)

// maxDescribedBytes bounds the topic names in a description. Members that share a
// subscription in memory each repeat it there, which could come to gigabytes.
const maxDescribedBytes = 64 << 20

// DescribedBytes is about the size of what Describe gives.
func (g *Group) DescribedBytes() int {
	repeated := 0
	for _, s := range g.subscriptions.byKey {
		repeated += (s.members - 1) * s.describedBytes()
	}
	return g.Bytes() + min(repeated, maxDescribedBytes)
}

func (s *subscription) describedBytes() int { return len(s.key.text) + len(s.names)*nameBytes }

// Describe fills in the group's epochs and members.
func (g *Group) Describe(into *kmsg.ConsumerGroupDescribeResponseGroup) {
	g.refreshSubscribedTopics()
	into.State, into.AssignorName = g.State(), g.preferredAssignor()
	into.Epoch, into.AssignmentEpoch = g.metadata.Epoch, g.metadata.AssignmentEpoch
	room := maxDescribedBytes
	for _, m := range g.sortedMembers() {
		described := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.Instance, RackID: m.Rack, MemberEpoch: m.epoch, MemberType: consumerMember,
			ClientID: m.Client.ID, ClientHost: m.Client.Host, SubscribedTopics: m.Topics, SubscribedTopicRegex: new(m.Regex),
			Assignment: g.withTopicNames(m.assigned.sorted()), TargetAssignment: g.withTopicNames(m.target),
		}
		if m.Classic != nil {
			described.MemberType = classicMember
		}
		if room -= m.subscription.describedBytes(); room < 0 {
			described.SubscribedTopics = nil
		}
		into.Members = append(into.Members, described)
	}
}

// withTopicNames groups sorted partitions by topic, and leaves out topics that have been deleted.
func (g *Group) withTopicNames(partitions []ids.Partition) (assignment kmsg.Assignment) {
	for _, grouped := range byTopic(partitions) {
		if topic, ok := g.host.Topics.ByID(grouped.Topic); ok {
			assignment.TopicPartitions = append(assignment.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: topic.ID, Topic: topic.Name, Partitions: grouped.Indexes})
		}
	}
	return assignment
}
