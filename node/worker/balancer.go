package worker

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/net/deadletter"
)

// balancer subscribes to the worker's replay topics, and keeps them out of the assignment,
// since each of their partitions goes with its source.
//
// The subscription tells `quipu dlq replay` that this member reads replays. It also keeps
// the group's offsets in those topics from expiring, after which a replay could run again.
type balancer struct {
	kgo.GroupBalancer
	*worker
}

func (b balancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	if !b.replaysDenied.Load() {
		topics = slices.Clone(topics)
		for replays := range b.replaySources {
			topics = append(topics, replays)
		}
		slices.Sort(topics)
	}
	return b.GroupBalancer.JoinGroupMetadata(topics, owned, generation)
}

func (b balancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	assignor, topics, err := b.GroupBalancer.MemberBalancer(members)
	maps.DeleteFunc(topics, func(topic string, _ struct{}) bool { return deadletter.IsReplayTopic(b.config.Group, topic) })
	return assignor, topics, err
}

// ParseSyncAssignment drops any replay topic from the assignment. A group leader that is not a worker
// would assign them.
func (b balancer) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	assigned, err := b.GroupBalancer.ParseSyncAssignment(assignment)
	maps.DeleteFunc(assigned, func(topic string, _ []int32) bool { return b.isReplayTopic(topic) })
	return assigned, err
}
