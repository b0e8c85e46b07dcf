package listoffsets

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/protocol/wire"
)

// OffsetForLeaderEpoch gives the end offset of each leader epoch that is asked for.
func (h *Handler) OffsetForLeaderEpoch(call *wire.Call, request *kmsg.OffsetForLeaderEpochRequest) {
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range request.Topics {
		answers := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			epoch, end := ids.NoEpoch, ids.NoOffset
			leader, err := h.findReader(topic.Topic, asked.Partition, asked.CurrentLeaderEpoch)
			if err == nil {
				epoch, end = leader.EndOffsetForEpoch(ids.LeaderEpoch(asked.LeaderEpoch))
			}
			answers.Partitions = append(answers.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: apierr.Code(err), LeaderEpoch: int32(epoch), EndOffset: int64(end),
			})
		}
		response.Topics = append(response.Topics, answers)
	}
	call.Reply(response)
}
