package importer

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
	"quipu/core/replication/imports"
)

// A mirror reads a group's offsets, and commits them a while later. If a cutover came between, they would
// overwrite the final ones, and the group would repeat work. So an importer says which state it takes the
// topics to be in. Once a coordinator has taken the cutover's commit, it knows enough to refuse the mirror's.
var cutoverFencesOffsets = guard.NewRule(87, "cutover-fences-offsets", "KAFKA-12468")

var markFenced = guard.NewMark("import: a group's offsets are for another state of the topic")

// isFenced reports that an importer's request is for another state than the topic's. A topic that
// does not exist is left to the coordinator.
func (h *Handler) isFenced(topic *meta.Topic, state []byte) bool {
	if topic == nil || topic.Settings[settings.ImportState] == string(state) {
		return false
	}
	h.Guard.Cover(markFenced)
	return h.Guard.Enabled(cutoverFencesOffsets)
}

// FenceCommit refuses an OffsetCommit, and reports so, if it is from an importer that a cutover has overtaken.
func (h *Handler) FenceCommit(call *wire.Call, request *kmsg.OffsetCommitRequest) bool {
	state, tagged := imports.Tagged(&request.UnknownTags)
	if !tagged || !slices.ContainsFunc(request.Topics, func(t kmsg.OffsetCommitRequestTopic) bool {
		return h.isFenced(h.Cluster.Image().Topic(t.Topic), state) || h.isFenced(h.Cluster.Image().TopicByID(t.TopicID), state)
	}) {
		return false
	}
	response := new(kmsg.OffsetCommitResponse)
	for _, t := range request.Topics {
		answer := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.FencedStateEpoch.Code})
		}
		response.Topics = append(response.Topics, answer)
	}
	call.Reply(response)
	return true
}

// FenceShareOffsets is [Handler.FenceCommit] for AlterShareGroupOffsets.
func (h *Handler) FenceShareOffsets(call *wire.Call, request *kmsg.AlterShareGroupOffsetsRequest) bool {
	state, tagged := imports.Tagged(&request.UnknownTags)
	fenced := tagged && slices.ContainsFunc(request.Topics, func(t kmsg.AlterShareGroupOffsetsRequestTopic) bool {
		return h.isFenced(h.Cluster.Image().Topic(t.Topic), state)
	})
	if fenced {
		call.Reply(&kmsg.AlterShareGroupOffsetsResponse{ErrorCode: kerr.FencedStateEpoch.Code, ErrorMessage: new("a topic's import is no longer in the state that these offsets are for")})
	}
	return fenced
}
