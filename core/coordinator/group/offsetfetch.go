package group

import (
	"cmp"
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
	// seen holds the partitions that have been answered. A repeat is left out, or a small request
	// could ask for the same long metadata a million times.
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
		requireStable: req.RequireStable && c.guard.Enabled(StableOffsets),
	}
	requested := req.Groups
	if req.Version < fetchWithManyGroups {
		requested = []kmsg.OffsetFetchRequestGroup{toBatchedRequest(req)}
	}
	requested = distinct(requested, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	response := &kmsg.OffsetFetchResponse{Groups: make([]kmsg.OffsetFetchResponseGroup, len(requested))}
	countdown.Each(len(requested), func(i int, finished func()) {
		f.fetchGroup(&requested[i], func(topics []kmsg.OffsetFetchResponseGroupTopic, err error) {
			if errors.Is(err, kerr.CoordinatorNotAvailable) {
				err = kerr.NotCoordinator // as in Kafka, since older Java consumers treat COORDINATOR_NOT_AVAILABLE as fatal
			}
			response.Groups[i] = kmsg.OffsetFetchResponseGroup{Group: requested[i].Group, Topics: topics, ErrorCode: apierr.Code(err)}
			finished()
		})
	}, func() {
		if req.Version < fetchWithManyGroups {
			response = toSingleGroupResponse(req, &response.Groups[0])
		}
		c.reply(call, response)
	})
}

// fetchGroup reads one group's offsets, after validating the member and confirming that this node
// still leads.
func (f *offsetFetch) fetchGroup(requested *kmsg.OffsetFetchRequestGroup, done func([]kmsg.OffsetFetchResponseGroupTopic, error)) {
	s, err := f.shardOf(requested.Group)
	if err == nil {
		err = f.readBudget.Charge(f.bytesRead(s, requested))
	}
	if err != nil {
		done(nil, err)
		return
	}
	read := func(err error) {
		switch {
		case err != nil:
			done(nil, err)
		case requested.Topics == nil:
			done(f.readAll(s, requested.Group), nil)
		default:
			done(f.readRequested(s, requested), nil)
		}
	}
	if requested.MemberID == nil || *requested.MemberID == "" && requested.MemberEpoch < 0 {
		s.log.ConfirmLeadership(read)
		return
	}
	var refused error
	if g, ok := s.groups[requested.Group].(*consumer.Group); ok {
		refused = g.ValidateOffsetFetch(*requested.MemberID, requested.MemberEpoch)
	}
	// A member is accepted or refused by state that may not be committed yet.
	s.writer.WhenCommitted(func(err error) {
		if err = cmp.Or(err, refused); err != nil {
			done(nil, err)
			return
		}
		s.log.ConfirmLeadership(read)
	})
}

// bytesRead is an upper bound on the memory of the offsets that are requested.
func (f *offsetFetch) bytesRead(s *Shard, requested *kmsg.OffsetFetchRequestGroup) int {
	const answerBytes = 64
	stored, count := s.offsets.GroupBytes(requested.Group), 0
	if requested.Topics == nil {
		return stored
	}
	for _, t := range requested.Topics {
		count += len(t.Partitions)
	}
	return count*answerBytes + int(min(int64(stored), int64(count)*int64(f.settings.OffsetMetadataMaxBytes)))
}

func (f *offsetFetch) readRequested(s *Shard, requested *kmsg.OffsetFetchRequestGroup) (topics []kmsg.OffsetFetchResponseGroupTopic) {
	for _, t := range requested.Topics {
		topic, topicErr := f.findTopic(f.byID, t.TopicID, t.Topic)
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, index := range t.Partitions {
			at := groupPartition{requested.Group, ids.Partition{Topic: topic.ID, Index: index}}
			switch {
			case topicErr != nil && f.byID:
				answer.Partitions = append(answer.Partitions, offsetResponse(index, offsets.None, topicErr))
			case topicErr != nil:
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

// readPartition gives one offset, or UNSTABLE_OFFSET_COMMIT if the client requires stable offsets
// and a transaction may yet change it (KIP-447).
func (f *offsetFetch) readPartition(s *Shard, group string, p ids.Partition) kmsg.OffsetFetchResponseGroupTopicPartition {
	if f.requireStable && s.offsets.Unstable(group, p) {
		f.guard.Cover(markUnstable)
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

// toBatchedRequest converts a request for one group to the form that names many (KIP-709).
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

// toSingleGroupResponse converts a response to the form before KIP-709. Versions 0 and 1 have no
// field for the group's error, so there each partition carries it.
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
