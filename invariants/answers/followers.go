package answers

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
)

// The promises of reading from followers. What a follower shows is held to [PromiseOfLog], like a leader's answers.
const (
	PromiseFollowerKeepsPosition = "only a leader tells a consumer that its position is wrong"
	PromisePreferredReplica      = "a leader sends a consumer only to an in-sync replica in its rack"
)

// judgeDirections checks an answer that has a consumer read elsewhere, or from another offset. It goes by the
// node's own metadata, and so only judges an exchange during which that has not changed.
func (x *Exchange) judgeDirections(topic *kmsg.FetchResponseTopic, answer *kmsg.FetchResponseTopicPartition) *invariants.Violation {
	resets := answer.ErrorCode == kerr.OffsetOutOfRange.Code || answer.DivergingEpoch.EndOffset >= 0
	preferred := ids.Node(answer.PreferredReadReplica)
	if !resets && preferred == ids.NoNode || x.metadata == nil || x.metadata != x.metadataOf(x.node) {
		return nil
	}
	i := slices.IndexFunc(x.metadata.Partitions, func(p replicas.PartitionState) bool {
		return p.ID == ids.Partition{Topic: topic.TopicID, Index: answer.Partition} || p.Name == partitionName(topic.Topic, answer.Partition)
	})
	if i < 0 {
		return nil
	}
	p, rack := &x.metadata.Partitions[i], x.request.(*kmsg.FetchRequest).Rack
	switch known, hasRack := x.metadata.AvailableRacks[preferred]; {
	case resets && p.Leader != x.node:
		return invariants.Broken(PromiseFollowerKeepsPosition, "%s: node %d follows node %d, and answers with error %d and the diverging epoch %+v",
			p.Name, x.node, p.Leader, answer.ErrorCode, answer.DivergingEpoch)
	case resets, p.Leader != x.node && preferred == p.Leader:
	case p.Leader != x.node || preferred == x.node || !slices.Contains(p.ISR, preferred) || rack == "" || hasRack && known != rack || len(answer.RecordBatches) > 0:
		return invariants.Broken(PromisePreferredReplica, "%s: node %d sends a consumer in rack %q to node %d in rack %q, with %d bytes of records. The leader is %d, and the ISR %v",
			p.Name, x.node, rack, preferred, known, len(answer.RecordBatches), p.Leader, p.ISR)
	}
	return nil
}
