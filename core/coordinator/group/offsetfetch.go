package group

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/consumer"
	"quipu/core/coordinator/group/offsets"
	"quipu/core/protocol/wire"
)

// The versions of OffsetFetch that brought a change of form.
const (
	fetchWithGroupError = 2
	fetchWithManyGroups = 8
	fetchWithTopicIDs   = 10
)

var markUnstable = guard.NewMark("group: a fetch of offsets met an open transaction")

// offsetFetch is one OffsetFetch request, whatever its version.
type offsetFetch struct {
	*Coordinator
	byID, requireStable bool
	// seen holds what has been answered. A repeat is left out, or a small
	// request could ask for the same long metadata a million times.
	seen       map[groupPartition]bool
	readBudget *budget.ReadBudget
}

type groupPartition struct {
	group     string
	partition ids.Partition
}

// OffsetFetch gives committed offsets, once this node has confirmed that it still leads.
func (c *Coordinator) OffsetFetch(call *wire.Call, req *kmsg.OffsetFetchRequest) {
	if closeIfTooManyNames(call, len(req.Groups)) {
		return
	}
	f := &offsetFetch{
		Coordinator: c, byID: req.Version >= fetchWithTopicIDs, seen: map[groupPartition]bool{}, readBudget: c.throttle.NewReadBudget(),
		requireStable: req.RequireStable && c.guard.Holds(StableOffsets),
	}
	asked := req.Groups
	if req.Version < fetchWithManyGroups {
		asked = []kmsg.OffsetFetchRequestGroup{toBatchedRequest(req)}
	}
	asked = distinct(asked, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	response := &kmsg.OffsetFetchResponse{Groups: make([]kmsg.OffsetFetchResponseGroup, len(asked))}
	countdown.Each(len(asked), func(i int, finished func()) {
		f.fetchGroup(&asked[i], func(topics []kmsg.OffsetFetchResponseGroupTopic, err error) {
			if errors.Is(err, kerr.CoordinatorNotAvailable) {
				err = kerr.NotCoordinator // as in Kafka, since older Java consumers fail on the other
			}
			response.Groups[i] = kmsg.OffsetFetchResponseGroup{Group: asked[i].Group, Topics: topics, ErrorCode: apierr.Code(err)}
			finished()
		})
	}, func() {
		if req.Version < fetchWithManyGroups {
			response = toSingleGroupResponse(req, &response.Groups[0])
		}
		c.reply(call, response)
	})
}

func (f *offsetFetch) fetchGroup(asked *kmsg.OffsetFetchRequestGroup, done func([]kmsg.OffsetFetchResponseGroupTopic, error)) {
	s, err := f.shardOf(asked.Group)
	if err == nil {
		err = f.readBudget.Charge(f.bytesRead(s, asked))
	}
	if err != nil {
		done(nil, err)
		return
	}
	if g, ok := s.groups[asked.Group].(*consumer.Group); ok && asked.MemberID != nil && (*asked.MemberID != "" || asked.MemberEpoch >= 0) {
		if refused := g.ValidateOffsetFetch(*asked.MemberID, asked.MemberEpoch); refused != nil {
			refuse := func(err error) { done(nil, err) }
			replyWhenCommitted(s, refuse, refuse)(refused)
			return
		}
	}
	s.log.ConfirmLeadership(func(err error) {
		switch {
		case err != nil:
			done(nil, err)
		case asked.Topics == nil:
			done(f.readAll(s, asked.Group), nil)
		default:
			done(f.readRequested(s, asked), nil)
		}
	})
}

// bytesRead is at least the memory of the offsets that are asked for.
func (f *offsetFetch) bytesRead(s *Shard, asked *kmsg.OffsetFetchRequestGroup) int {
	const answerBytes = 64
	stored, count := s.offsets.GroupBytes(asked.Group), 0
	if asked.Topics == nil {
		return stored
	}
	for _, t := range asked.Topics {
		count += len(t.Partitions)
	}
	return count*answerBytes + int(min(int64(stored), int64(count)*int64(f.settings.OffsetMetadataMaxBytes)))
}

func (f *offsetFetch) readRequested(s *Shard, asked *kmsg.OffsetFetchRequestGroup) (topics []kmsg.OffsetFetchResponseGroupTopic) {
	for _, t := range asked.Topics {
		topic, unknown := f.findTopic(f.byID, t.TopicID, t.Topic)
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, index := range t.Partitions {
			at := groupPartition{asked.Group, ids.Partition{Topic: topic.ID, Index: index}}
			switch {
			case unknown != nil && f.byID:
				answer.Partitions = append(answer.Partitions, offsetResponse(index, offsets.None, unknown))
			case unknown != nil:
				answer.Partitions = append(answer.Partitions, offsetResponse(index, offsets.None, nil))
			case !f.seen[at]:
				f.seen[at] = true
				answer.Partitions = append(answer.Partitions, f.readPartition(s, at.group, at.partition))
			}
		}
		topics = append(topics, answer)
	}
	return topics
}

func (f *offsetFetch) readAll(s *Shard, group string) (topics []kmsg.OffsetFetchResponseGroupTopic) {
	for _, p := range s.offsets.Partitions(group) {
		topic, exists := f.topics.ByID(p.Topic)
		if _, committed := s.offsets.Get(group, p); !exists || !committed && !f.requireStable {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].TopicID != topic.ID {
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Name, TopicID: topic.ID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, f.readPartition(s, group, p))
	}
	return topics
}

func (f *offsetFetch) readPartition(s *Shard, group string, p ids.Partition) kmsg.OffsetFetchResponseGroupTopicPartition {
	if f.requireStable && s.offsets.Unstable(group, p) {
		f.guard.Reach(markUnstable)
		return offsetResponse(p.Index, offsets.None, kerr.UnstableOffsetCommit)
	}
	commit, _ := s.offsets.Get(group, p)
	return offsetResponse(p.Index, commit, nil)
}

func offsetResponse(index int32, commit offsets.OffsetAndMetadata, err error) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: index, Offset: int64(commit.Offset), LeaderEpoch: int32(commit.LeaderEpoch),
		Metadata: new(commit.Metadata), ErrorCode: apierr.Code(err),
	}
}

// toBatchedRequest puts an older request in the form of the newer.
func toBatchedRequest(req *kmsg.OffsetFetchRequest) kmsg.OffsetFetchRequestGroup {
	group := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < fetchWithGroupError {
		group.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		group.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	return group
}

// toSingleGroupResponse puts an answer in the older form. The oldest has no place for
// the group's error, so there each partition carries it.
func toSingleGroupResponse(req *kmsg.OffsetFetchRequest, group *kmsg.OffsetFetchResponseGroup) *kmsg.OffsetFetchResponse {
	if group.ErrorCode != 0 && req.Version < fetchWithGroupError {
		for _, t := range req.Topics {
			topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				topic.Partitions = append(topic.Partitions, offsetResponse(index, offsets.None, kerr.ErrorForCode(group.ErrorCode)))
			}
			group.Topics = append(group.Topics, topic)
		}
	}
	response := &kmsg.OffsetFetchResponse{ErrorCode: group.ErrorCode}
	for _, t := range group.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

// distinct leaves out the items whose key has come before. A request that names
// a large group many times then costs no more than one that names it once.
func distinct[T any](items []T, key func(T) string) (first []T) {
	seen := map[string]bool{}
	for _, item := range items {
		if !seen[key(item)] {
			seen[key(item)] = true
			first = append(first, item)
		}
	}
	return first
}
