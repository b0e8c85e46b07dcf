package consumer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/ids"
)

// consumerMember is the type of a member that speaks this protocol.
const consumerMember = 1

// Describe fills in the group's epochs and members.
func (g *Group) Describe(into *kmsg.ConsumerGroupDescribeResponseGroup) {
	g.followTopics()
	into.State, into.AssignorName = g.State(), g.assignor()
	into.Epoch, into.AssignmentEpoch = g.header.Epoch, g.header.AssignmentEpoch
	for _, m := range g.sorted() {
		into.Members = append(into.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.Instance, RackID: m.Rack, MemberEpoch: m.epoch, MemberType: consumerMember,
			ClientID: m.Client.ID, ClientHost: m.Client.Host, SubscribedTopics: m.Topics, SubscribedTopicRegex: new(m.Regex),
			Assignment: g.named(m.assigned.sorted()), TargetAssignment: g.named(m.target),
		})
	}
}

// named lists the partitions of topics that still exist.
func (g *Group) named(partitions []ids.Partition) (assignment kmsg.Assignment) {
	for _, grouped := range byTopic(partitions) {
		if topic, ok := g.host.Topics.ByID(grouped.Topic); ok {
			assignment.TopicPartitions = append(assignment.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: topic.ID, Topic: topic.Name, Partitions: grouped.Indexes})
		}
	}
	return assignment
}
