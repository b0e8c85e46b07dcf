package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/classic"
	"quipu/core/protocol/wire"
)

// DeleteGroups deletes empty groups, with their offsets.
func (c *Coordinator) DeleteGroups(call *wire.Call, req *kmsg.DeleteGroupsRequest) {
	type answer = kmsg.DeleteGroupsResponseGroup
	runOnEachGroup(c, call, req.Groups, func(s *Shard, id string, _ *answer) error {
		if err := s.validateDeletion(id); err != nil {
			return err
		}
		if !s.groupOrEmpty(id).Empty() {
			return apierr.New(kerr.NonEmptyGroup, "Group %s still has members.", id)
		}
		for _, p := range s.offsets.Partitions(id) {
			s.deleteOffset(id, p)
		}
		if deleted := s.deleteShareStates(id, func(ids.Partition) bool { return true }); len(deleted) > 0 {
			c.tellLeaders(id, deleted, false)
		}
		s.deleteGroupMetadata(id)
		return nil
	}, func(id string, a *answer, err error) {
		*a = answer{Group: id, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	}, func(answers []answer) {
		c.reply(call, &kmsg.DeleteGroupsResponse{Groups: answers})
	})
}

func (s *Shard) validateDeletion(id string) error {
	if !s.exists(id) {
		return errGroupNotFound(id)
	}
	return s.writer.CheckWritable()
}

// OffsetDelete deletes offsets of topics that no member of the group subscribes to (KIP-496).
func (c *Coordinator) OffsetDelete(call *wire.Call, req *kmsg.OffsetDeleteRequest) {
	var topics []kmsg.OffsetDeleteResponseTopic
	runOperation(c.shardOfNamed, req.Group, func(s *Shard) error {
		if err := s.validateDeletion(req.Group); err != nil {
			return err
		}
		if s.isShareGroup(req.Group) {
			return errNotConsumerGroup(req.Group)
		}
		g := s.groupOrEmpty(req.Group)
		if err := c.throttle.NewReadBudget().Charge(g.Bytes()); err != nil {
			return err
		}
		subscribed := g.Subscribed()
		if subscribed == nil {
			return kerr.NonEmptyGroup
		}
		s.persistSimpleGroup(req.Group)
		dropped := map[ids.Partition]bool{}
		for _, t := range req.Topics {
			topic, _ := c.topics.ByName(t.Topic)
			answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
			for _, asked := range t.Partitions {
				err := checkOffsetDeletion(topic, asked.Partition, subscribed)
				if p := (ids.Partition{Topic: topic.ID, Index: asked.Partition}); err == nil && !dropped[p] && s.hasOffset(req.Group, p) {
					dropped[p] = true
					s.deleteOffset(req.Group, p)
				}
				answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: asked.Partition, ErrorCode: apierr.Code(err)})
			}
			topics = append(topics, answer)
		}
		return nil
	}, func(err error) {
		if err != nil {
			topics = nil
		}
		c.reply(call, &kmsg.OffsetDeleteResponse{ErrorCode: apierr.Code(err), Topics: topics})
	})
}

// persistSimpleGroup stores the metadata of a group that has only offsets. The group then outlasts
// its last offset until the next expiration, so that a DeleteGroups after the OffsetDelete still
// finds it.
func (s *Shard) persistSimpleGroup(id string) {
	if s.groups[id] == nil && len(s.groups) < maxGroups {
		g := classic.New(s.host, id, 0)
		s.groups[id] = g
		g.Persist()
	}
}

// hasOffset reports whether there is an offset to delete. A commit that is still queued has not
// been answered, so it counts as coming after the deletion.
func (s *Shard) hasOffset(id string, p ids.Partition) bool {
	_, committed := s.offsets.Get(id, p)
	return committed || s.offsets.Unstable(id, p)
}

func checkOffsetDeletion(topic catalog.Topic, index int32, subscribed func(catalog.Topic) bool) error {
	switch {
	case !topic.Has(index):
		return kerr.UnknownTopicOrPartition
	case subscribed(topic):
		return kerr.GroupSubscribedToTopic
	}
	return nil
}
