package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/base/countdown"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/sharegroup"
	"quipu/core/coordinator/share"
	"quipu/core/coordinator/share/progress"
	"quipu/core/protocol/wire"
)

const (
	// leaderTimeout is how long a description waits for a partition's leader. It then goes without that one's part.
	leaderTimeout = time.Second
	// statusBytes is what a partition counts for in a [budget.ReadBudget].
	statusBytes = 256
)

// storedStatuses gives what the coordinator knows of some of a group's partitions, and the tokens to ask their leaders with.
func storedStatuses(g *sharegroup.Group, partitions []ids.Partition) (statuses []share.Status, tokens []uint64) {
	for _, p := range partitions {
		status, token := share.Status{Partition: p, Stored: progress.StartingAt(ids.NoOffset), HighWatermark: ids.NoOffset}, uint64(0)
		if g != nil {
			status.Stored, token = g.Head(p)
		}
		statuses, tokens = append(statuses, status), append(tokens, token)
	}
	return statuses, tokens
}

// askLeaders fills in the leaders' part of the statuses that pass the test, and calls done. Start has them start
// the share-partitions that they do not run. A leader that runs one under another token finds out that it is fenced.
func (c *Coordinator) askLeaders(group string, statuses []share.Status, tokens []uint64, wanted func(*share.Status) bool, start bool, done func()) {
	byLeader := map[ids.Node][]int{}
	for i := range statuses {
		if state := c.image().Partition(statuses[i].Partition); state != nil && state.Leader != ids.NoNode && wanted(&statuses[i]) {
			byLeader[state.Leader] = append(byLeader[state.Leader], i)
		}
	}
	leaders := slices.Sorted(maps.Keys(byLeader))
	countdown.Each(len(leaders), func(n int, finished func()) {
		request, places := share.Request{Kind: share.Describe, Group: group, Start: start}, byLeader[leaders[n]]
		for _, i := range places {
			request.Described = append(request.Described, share.Described{Partition: statuses[i].Partition, Token: tokens[i]})
		}
		c.peers.CallNode(c.image().Node(leaders[n]), request, leaderTimeout, func(response *share.Response, err error) {
			if err == nil && len(response.Statuses) == len(places) {
				for j, i := range places {
					response.Statuses[j].Stored = statuses[i].Stored
					statuses[i] = response.Statuses[j]
				}
			}
			finished()
		})
	}, done)
}

func hasStarted(status *share.Status) bool { return status.Stored.End >= 0 }

// tellLeaders has the leaders of some partitions look at a group's share-partitions, and waits for no answer.
func (c *Coordinator) tellLeaders(group string, partitions []ids.Partition, start bool) {
	if s, err := c.runtime.ShardFor(group); err == nil {
		g, _ := s.shareGroup(group)
		statuses, tokens := storedStatuses(g, partitions)
		c.askLeaders(group, statuses, tokens, func(*share.Status) bool { return true }, start, func() {})
	}
}

// describeShares gives the statuses of the partitions that choose picks, as of a moment when this node was the
// coordinator. A group that is no share group has started in none. Detailed has the leaders read the records that wait.
func (c *Coordinator) describeShares(group string, reads *budget.ReadBudget, detailed bool, choose func(*sharegroup.Group) []ids.Partition, done func([]share.Status, error)) {
	s, err := c.shardOf(group)
	if err != nil {
		done(nil, err)
		return
	}
	s.log.ConfirmLeadership(func(err error) {
		var statuses []share.Status
		var tokens []uint64
		if err == nil {
			g, _ := s.shareGroup(group)
			partitions := choose(g)
			if err = reads.Charge(len(partitions) * statusBytes); err == nil {
				statuses, tokens = storedStatuses(g, partitions)
			}
		}
		s.writer.WhenCommitted(func(writeErr error) {
			if err = cmp.Or(err, writeErr); err != nil {
				done(nil, err)
				return
			}
			c.askLeaders(group, statuses, tokens, hasStarted, detailed, func() { done(statuses, nil) })
		})
	})
}

// allPartitions lists those in which a share group has a state or a member, but not those of topics that have just been deleted.
func (c *Coordinator) allPartitions(g *sharegroup.Group) []ids.Partition {
	if g == nil {
		return nil
	}
	all := append(g.Partitions(), g.Assigned()...)
	slices.SortFunc(all, ids.Partition.Compare)
	return slices.DeleteFunc(slices.Compact(all), func(p ids.Partition) bool { _, exists := c.topics.ByID(p.Topic); return !exists })
}

// ShareStatuses describes all of a share group's partitions, for the console. It calls done now or later. The error is an API error.
func (c *Coordinator) ShareStatuses(group string, done func([]share.Status, error)) {
	c.describeShares(group, c.throttle.NewReadBudget(), true, c.allPartitions, done)
}

// DescribeShareGroupOffsets gives share groups' start offsets and lags.
func (c *Coordinator) DescribeShareGroupOffsets(call *wire.Call, req *kmsg.DescribeShareGroupOffsetsRequest) {
	if closeIfTooManyNames(call, len(req.Groups)) {
		return
	}
	groups := distinct(req.Groups, func(g kmsg.DescribeShareGroupOffsetsRequestGroup) string { return g.GroupID })
	response := &kmsg.DescribeShareGroupOffsetsResponse{Groups: make([]kmsg.DescribeShareGroupOffsetsResponseGroup, len(groups))}
	_, detailed := findTag(&req.UnknownTags, share.StatusTag)
	reads := c.throttle.NewReadBudget()
	countdown.Each(len(groups), func(i int, finished func()) {
		answer, asked := &response.Groups[i], groups[i].Topics
		c.describeShares(groups[i].GroupID, reads, detailed, func(g *sharegroup.Group) []ids.Partition {
			if asked == nil {
				asked = c.byTopicName(c.allPartitions(g))
			}
			return c.layOutOffsets(answer, asked)
		}, func(statuses []share.Status, err error) {
			if answer.GroupID = groups[i].GroupID; err != nil {
				answer.Topics, answer.ErrorCode, answer.ErrorMessage = nil, apierr.Code(err), apierr.Message(err)
			}
			for _, topic := range answer.Topics {
				for j := range topic.Partitions {
					p, status := &topic.Partitions[j], &statuses[0]
					p.StartOffset, p.LeaderEpoch, p.Lag, statuses = int64(status.Stored.Start), int32(status.LeaderEpoch), status.Backlog(), statuses[1:]
					if detailed && hasStarted(status) {
						p.UnknownTags.Set(share.StatusTag, codec.Marshal(status))
					}
				}
			}
			finished()
		})
	}, func() { c.reply(call, response) })
}

// byTopicName turns partitions, which are in order, into a request for them.
func (c *Coordinator) byTopicName(partitions []ids.Partition) (topics []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) {
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			topic, _ := c.topics.ByID(p.Topic)
			topics = append(topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: topic.Name})
		}
		topics[len(topics)-1].Partitions = append(topics[len(topics)-1].Partitions, p.Index)
	}
	return topics
}

// layOutOffsets gives an answer a place for each partition that is asked for, and lists those.
func (c *Coordinator) layOutOffsets(answer *kmsg.DescribeShareGroupOffsetsResponseGroup, asked []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) (partitions []ids.Partition) {
	for _, t := range asked {
		topic, _ := c.topics.ByName(t.Topic)
		described := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: t.Topic, TopicID: topic.ID}
		for _, index := range t.Partitions {
			described.Partitions = append(described.Partitions, kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index})
			partitions = append(partitions, ids.Partition{Topic: topic.ID, Index: index})
		}
		answer.Topics = append(answer.Topics, described)
	}
	return partitions
}

// changeShareOffsets runs a change to the offsets of an empty share group, and tells the leaders of the partitions that it gives.
func (c *Coordinator) changeShareOffsets(id string, find func(*Shard, string) (*sharegroup.Group, error), change func(*sharegroup.Group) []ids.Partition, done func(error)) {
	c.requireQueues(func(err error) {
		if err != nil {
			done(err)
			return
		}
		runOperation(c.shardOfNamed, id, func(s *Shard) error {
			if err := s.writer.CheckWritable(); err != nil {
				return err
			}
			g, err := find(s, id)
			if err != nil {
				return err
			}
			if !g.Empty() {
				return apierr.New(kerr.NonEmptyGroup, "Group %s still has members.", id)
			}
			c.tellLeaders(id, change(g), false)
			return nil
		}, done)
	})
}

// AlterShareGroupOffsets has an empty share group start anew at the offsets given. It makes the group if there is none.
func (c *Coordinator) AlterShareGroupOffsets(call *wire.Call, req *kmsg.AlterShareGroupOffsetsRequest) {
	response := &kmsg.AlterShareGroupOffsetsResponse{}
	c.changeShareOffsets(req.GroupID, (*Shard).createShareGroup, func(g *sharegroup.Group) (changed []ids.Partition) {
		offsets := map[ids.Partition]ids.Offset{} // each record repeats the group id, so a repeated partition is written once
		for _, t := range req.Topics {
			topic, _ := c.topics.ByName(t.Topic)
			answer := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: t.Topic, TopicID: topic.ID}
			for _, asked := range t.Partitions {
				var err error
				p, offset := ids.Partition{Topic: topic.ID, Index: asked.Partition}, ids.Offset(asked.StartOffset)
				switch earlier, repeated := offsets[p]; {
				case !topic.Has(p.Index):
					err = kerr.UnknownTopicOrPartition
				case offset < ids.NoOffset || repeated && earlier != offset:
					err = apierr.New(kerr.InvalidRequest, "a partition needs one start offset, of -1 or more")
				case !repeated:
					if err = g.Reset(p, offset); err == nil {
						offsets[p], changed = offset, append(changed, p)
					}
				}
				answer.Partitions = append(answer.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Index, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
			}
			response.Topics = append(response.Topics, answer)
		}
		return changed
	}, func(err error) {
		if err != nil {
			response = &kmsg.AlterShareGroupOffsetsResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		}
		c.reply(call, response)
	})
}

// DeleteShareGroupOffsets has an empty share group forget some topics.
func (c *Coordinator) DeleteShareGroupOffsets(call *wire.Call, req *kmsg.DeleteShareGroupOffsetsRequest) {
	response := &kmsg.DeleteShareGroupOffsetsResponse{}
	c.changeShareOffsets(req.GroupID, (*Shard).shareGroup, func(g *sharegroup.Group) (deleted []ids.Partition) {
		byTopic := map[ids.Topic][]ids.Partition{}
		for _, p := range g.Partitions() {
			byTopic[p.Topic] = append(byTopic[p.Topic], p)
		}
		for _, t := range distinct(req.Topics, func(t kmsg.DeleteShareGroupOffsetsRequestTopic) string { return t.Topic }) {
			var err error
			topic, exists := c.topics.ByName(t.Topic)
			if !exists {
				err = kerr.UnknownTopicOrPartition
			} else if byTopic[topic.ID] == nil {
				err = apierr.New(kerr.UnknownTopicOrPartition, "There is no offset information to delete.")
			}
			for _, p := range byTopic[topic.ID] {
				g.Delete(p)
			}
			deleted = append(deleted, byTopic[topic.ID]...)
			response.Topics = append(response.Topics, kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: t.Topic, TopicID: topic.ID, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		}
		return deleted
	}, func(err error) {
		if err != nil {
			response = &kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		}
		c.reply(call, response)
	})
}

// deleteShareStates deletes those of a share group's states that pass the test. It does nothing to a group of another kind.
func (s *Shard) deleteShareStates(id string, unwanted func(ids.Partition) bool) (deleted []ids.Partition) {
	if g, ok := s.groups[id].(*sharegroup.Group); ok {
		for _, p := range g.Partitions() {
			if unwanted(p) {
				g.Delete(p)
				deleted = append(deleted, p)
			}
		}
	}
	return deleted
}
