package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/group/catalog"
	"quipu/core/group/classic"
	"quipu/core/ids"
	"quipu/core/refusal"
	"quipu/core/wire"
)

// DeleteGroups deletes empty groups, with their offsets.
func (c *Coordinator) DeleteGroups(call *wire.Call, req *kmsg.DeleteGroupsRequest) {
	type answer = kmsg.DeleteGroupsResponseGroup
	eachGroup(c, call, req.Groups, func(s *Shard, id string, _ *answer) error {
		if err := s.checkDeletion(id); err != nil {
			return err
		}
		if !s.view(id).Empty() {
			return refusal.New(kerr.NonEmptyGroup, "Group %s still has members.", id)
		}
		for _, p := range s.offsets.Partitions(id) {
			s.dropOffset(id, p)
		}
		s.dropMembership(id)
		return nil
	}, func(id string, a *answer, err error) {
		*a = answer{Group: id, ErrorCode: refusal.Code(err), ErrorMessage: refusal.Message(err)}
	}, func(answers []answer) {
		c.reply(call, &kmsg.DeleteGroupsResponse{Groups: answers})
	})
}

func (s *Shard) checkDeletion(id string) error {
	if !s.exists(id) {
		return notFound(id)
	}
	return s.ledger.Stalled()
}

// OffsetDelete deletes offsets of topics that no member of the group reads.
func (c *Coordinator) OffsetDelete(call *wire.Call, req *kmsg.OffsetDeleteRequest) {
	var topics []kmsg.OffsetDeleteResponseTopic
	decide(c.shardOfNamed, req.Group, func(s *Shard) error {
		if err := s.checkDeletion(req.Group); err != nil {
			return err
		}
		g := s.view(req.Group)
		if err := c.pace.BeginReading().Take(g.Bytes()); err != nil {
			return err
		}
		subscribed := g.Subscribed()
		if subscribed == nil {
			return kerr.NonEmptyGroup
		}
		s.keep(req.Group)
		dropped := map[ids.Partition]bool{}
		for _, t := range req.Topics {
			topic, _ := c.topics.ByName(t.Topic)
			answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
			for _, asked := range t.Partitions {
				err := checkOffsetDeletion(topic, asked.Partition, subscribed)
				if p := (ids.Partition{Topic: topic.ID, Index: asked.Partition}); err == nil && !dropped[p] && s.hasOffset(req.Group, p) {
					dropped[p] = true
					s.dropOffset(req.Group, p)
				}
				answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: asked.Partition, ErrorCode: refusal.Code(err)})
			}
			topics = append(topics, answer)
		}
		return nil
	}, func(err error) {
		if err != nil {
			topics = nil
		}
		c.reply(call, &kmsg.OffsetDeleteResponse{ErrorCode: refusal.Code(err), Topics: topics})
	})
}

// keep makes a group that has only offsets outlast the last of them until the
// next sweep, so that whoever deletes them can go on to delete the group.
func (s *Shard) keep(id string) {
	if s.groups[id] == nil && len(s.groups) < maxGroups {
		g := classic.New(s.host, id, 0)
		s.groups[id] = g
		g.Keep()
	}
}

// hasOffset reports whether there is anything to delete. A commit that is still
// queued has not been answered, so it counts as coming after the deletion.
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
