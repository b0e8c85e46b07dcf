package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/groups"
	"quipu/invariants/history"
)

// keptGroup has no members. It is one committed offset, which clients write and read as a register.
const keptGroup = "kept"

const keptPartition = logTopic + "/0"

func (r *round) startOffsetClients() {
	r.atEachNode(&r.writers, "committer", r.committer)
	r.atEachNode(&r.readers, "offset reader", r.offsetReader)
}

func (r *round) committer(name string, node *kgo.Broker) func(context.Context) {
	n := 0
	return func(ctx context.Context) {
		n++
		commit := &groups.OffsetCommit{Position: history.Position{Partition: keptPartition, Offset: rand.Int64N(1000)}, Metadata: fmt.Sprintf("commit %d of %s", n, name)}
		request := kmsg.NewPtrOffsetCommitRequest()
		request.Group, request.Topics = keptGroup, []kmsg.OffsetCommitRequestTopic{{
			Topic: logTopic, TopicID: r.topicIDs[logTopic],
			Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: commit.Offset, LeaderEpoch: -1, Metadata: &commit.Metadata}},
		}}
		call := r.now()
		response, err := request.RequestWith(ctx, node)
		commit.Span = r.since(call)
		r.note(func(e *evidence) {
			// Even NOT_COORDINATOR can come after the write, so every other commit may have happened.
			if err == nil && response.Topics[0].Partitions[0].ErrorCode == 0 {
				commit.Outcome, e.stored = groups.OutcomeOK, e.stored+1
			}
			e.offsets.Commits = append(e.offsets.Commits, commit)
		})
	}
}

func (r *round) offsetReader(name string, node *kgo.Broker) func(context.Context) {
	return func(ctx context.Context) {
		group := kmsg.NewOffsetFetchRequestGroup()
		group.Group, group.Topics = keptGroup, []kmsg.OffsetFetchRequestGroupTopic{{Topic: logTopic, TopicID: r.topicIDs[logTopic], Partitions: []int32{0}}}
		call := r.now()
		response, err := (&kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{group}}).RequestWith(ctx, node)
		if err != nil || response.Groups[0].ErrorCode != 0 {
			return
		}
		if answer := response.Groups[0].Topics[0].Partitions[0]; answer.ErrorCode == 0 {
			fetch := groups.OffsetFetch{Span: r.since(call), Position: history.Position{Partition: keptPartition, Offset: answer.Offset}, Reader: name}
			if answer.Metadata != nil {
				fetch.Metadata = *answer.Metadata
			}
			r.note(func(e *evidence) { e.offsets.Fetches = append(e.offsets.Fetches, fetch) })
		}
	}
}
