package admin

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// maxPage is the most partitions in one reply to DescribeTopicPartitions, as in Kafka.
const maxPage = 2000

// DescribeTopicPartitions is Metadata in pages, with the eligible leader replicas (KIP-966).
func (a *Admin) DescribeTopicPartitions(call *wire.Call, req *kmsg.DescribeTopicPartitionsRequest) {
	call.DoneReading()
	a.tryCatchUp(func() { call.Reply(describePage(call, a.cluster.Image(), req)) })
}

func describePage(call *wire.Call, image *meta.Image, req *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponse {
	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	names := pagedNames(image, req)
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		cursor = *req.Cursor
	}
	first, listed := slices.BinarySearch(names, cursor.Topic)
	if cursor.Partition < 0 || req.Cursor != nil && len(req.Topics) > 0 && !listed {
		for _, name := range names {
			resp.Topics = append(resp.Topics, pagedTopic(name, kerr.InvalidRequest.Code))
		}
		return resp
	}
	room := min(max(int(req.ResponsePartitionLimit), 1), maxPage)
	for _, name := range names[first:] {
		topic, from := image.Topic(name), 0
		if topic == nil {
			resp.Topics = append(resp.Topics, pagedTopic(name, describeMissing(topicRef{name: name}, nil).ErrorCode))
			continue
		}
		if name == cursor.Topic {
			from = min(int(cursor.Partition), len(topic.Partitions))
		}
		to := min(from+room, len(topic.Partitions))
		if room > 0 {
			resp.Topics = append(resp.Topics, describePartitions(call, image, topic, from, to))
		}
		if room -= to - from; to < len(topic.Partitions) {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(to)}
			break
		}
	}
	return resp
}

// pagedNames lists the topics that are asked about, in order. To name none is to ask about all.
func pagedNames(image *meta.Image, req *kmsg.DescribeTopicPartitionsRequest) (names []string) {
	if len(req.Topics) == 0 {
		for _, topic := range image.Topics() {
			names = append(names, topic.Name)
		}
	}
	for _, topic := range req.Topics {
		names = append(names, topic.Topic)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// WaitTag is a tagged field of Quipu's own, on a partition that has no leader. It says in
// words what the partition waits for. Clients skip tags that they do not know.
const WaitTag = 10_000

func pagedTopic(name string, code int16) kmsg.DescribeTopicPartitionsResponseTopic {
	return kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, ErrorCode: code, IsInternal: meta.IsInternal(name), AuthorizedOperations: topicOperations}
}

func describePartitions(call *wire.Call, image *meta.Image, topic *meta.Topic, from, to int) kmsg.DescribeTopicPartitionsResponseTopic {
	out := pagedTopic(topic.Name, 0)
	out.TopicID = topic.ID
	for i, p := range topic.Partitions[from:to] {
		out.Partitions = append(out.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: int32(from + i), LeaderID: int32(p.Leader), LeaderEpoch: int32(p.LeaderEpoch),
			Replicas: nodeIDs(p.Replicas), ISR: nodeIDs(p.ISR), EligibleLeaderReplicas: nodeIDs(p.ELR), LastKnownELR: nodeIDs(p.LastKnownELR),
			OfflineReplicas: slices.DeleteFunc(nodeIDs(p.Replicas), func(node int32) bool { return isListedFor(call, image.Node(ids.Node(node))) }),
		})
		if p.Leader == ids.NoNode {
			out.Partitions[i].UnknownTags.Set(WaitTag, []byte(image.WhyLeaderless(p).Explain(topic.Name)))
		} else if leader := image.Node(p.Leader); !call.CanReach(leader) {
			out.Partitions[i].LeaderID = int32(ids.NoNode)
			out.Partitions[i].UnknownTags.Set(WaitTag, explainMissingListener(call, leader))
		}
	}
	return out
}
