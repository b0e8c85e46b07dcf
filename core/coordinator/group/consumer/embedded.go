package consumer

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/classic"
)

// Classic consumers put their subscriptions and assignments, as bytes, inside
// JoinGroup and SyncGroup. Each starts with its version, and a later version only
// adds to the end.
const (
	versionBytes = 2
	// lastEmbeddedVersion is the last whose fields are known here.
	lastEmbeddedVersion = 3
)

// readEmbedded decodes a subscription or an assignment of any version.
func readEmbedded(encoded []byte, into interface{ ReadFrom([]byte) error }) bool {
	if len(encoded) < versionBytes || int16(binary.BigEndian.Uint16(encoded)) < 0 {
		return false
	}
	return into.ReadFrom(encoded) == nil
}

// parseClassicSubscription converts a classic member's metadata. It also gives the partitions that
// the member owned when it joined: none, unless it rebalances cooperatively (KIP-429).
func (g *Group) parseClassicSubscription(joined *classic.MemberMetadata) (md memberMetadata, owned ownedPartitions, ok bool) {
	var subscription kmsg.ConsumerMemberMetadata
	if !readEmbedded(joined.Protocols[0].Metadata, &subscription) {
		return md, nil, false
	}
	owned = ownedPartitions{}
	for _, named := range subscription.OwnedPartitions {
		if topic, exists := g.host.Topics.ByName(named.Topic); exists {
			owned = append(owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.ID, Partitions: named.Partitions})
		}
	}
	slices.Sort(subscription.Topics)
	return memberMetadata{
		Instance: joined.Instance, Client: joined.Client, Rack: subscription.Rack, RebalanceTimeout: joined.RebalanceTimeout,
		Topics: slices.Clone(slices.Compact(subscription.Topics)), Classic: joined,
	}, owned, true
}

// encodeAssignment encodes sorted partitions for a classic member, in the version that its
// subscription has.
func (g *Group) encodeAssignment(m *member, partitions []ids.Partition) []byte {
	version := int16(binary.BigEndian.Uint16(m.Classic.Protocols[0].Metadata))
	assignment := kmsg.ConsumerMemberAssignment{Version: min(version, lastEmbeddedVersion)}
	for _, topic := range g.withTopicNames(partitions).TopicPartitions {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	return assignment.AppendTo(nil)
}
