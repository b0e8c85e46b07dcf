package access

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/protocol/auth"
)

// ShareGroupHeartbeat refuses a subscription that names a forbidden topic.
var ShareGroupHeartbeat = wholeRequestRule(needsGroup+", and DESCRIBE on its topics", func(c check, req *kmsg.ShareGroupHeartbeatRequest) error {
	amend(c, func(resp *kmsg.ShareGroupHeartbeatResponse) { // a right may have gone since the member subscribed
		if resp.Assignment != nil {
			resp.Assignment.TopicPartitions = slices.DeleteFunc(resp.Assignment.TopicPartitions, func(t kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition) bool {
				return c.hidesTopicID(t.TopicID)
			})
		}
	})
	return c.requireSubscription(req.GroupID, req.SubscribedTopicNames)
})

// ShareFetch and ShareAcknowledge check the group. Their handlers check each topic, since a session names one only once.
var (
	ShareFetch       = wholeRequestRule(needsGroup+" and the topic", func(c check, req *kmsg.ShareFetchRequest) error { return c.requireShareGroup(req.GroupID) })
	ShareAcknowledge = wholeRequestRule(needsGroup+" and the topic", func(c check, req *kmsg.ShareAcknowledgeRequest) error { return c.requireShareGroup(req.GroupID) })
)

func (c check) requireShareGroup(id *string) error {
	if id == nil {
		return nil // the handler refuses it
	}
	return c.Require(auth.Read, auth.Group(*id))
}

// ShareGroupDescribe also denies a group whose members name a topic that the caller may not describe.
var ShareGroupDescribe = rule("DESCRIBE on the group and its topics", func(c check, req *kmsg.ShareGroupDescribeRequest) {
	refused := func(group string, err error) kmsg.ShareGroupDescribeResponseGroup {
		out := kmsg.NewShareGroupDescribeResponseGroup()
		out.GroupID, out.ErrorCode, out.ErrorMessage = group, apierr.Code(err), apierr.Message(err)
		return out
	}
	namesHidden := func(m kmsg.ShareGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.SubscribedTopicNames, func(name string) bool { return !c.mayDescribe(name) })
	}
	amend(c, func(resp *kmsg.ShareGroupDescribeResponse) {
		for i := range resp.Groups {
			if g := &resp.Groups[i]; slices.ContainsFunc(g.Members, namesHidden) {
				*g = refused(g.GroupID, apierr.New(kerr.TopicAuthorizationFailed, "the group reads topics that %.100s may not describe", c.Principal()))
			} else if req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
				g.AuthorizedOperations = c.Operations(auth.Group(g.GroupID))
			}
		}
	})
	denyItems(c, &req.GroupIDs, c.requireOnGroup(auth.Describe), func(resp *kmsg.ShareGroupDescribeResponse, group string, err error) {
		resp.Groups = append(resp.Groups, refused(group, err))
	})
})

// DescribeShareGroupOffsets leaves forbidden topics out where all were asked for, and refuses them where they were named.
var DescribeShareGroupOffsets = rule("DESCRIBE on the group and the topic", func(c check, req *kmsg.DescribeShareGroupOffsetsRequest) {
	type topicAnswer = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	type partitionAnswer = kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition
	askedForAll := map[string]bool{}
	for _, g := range slices.Backward(req.Groups) { // the handler takes the first of a group's repeats
		askedForAll[g.GroupID] = g.Topics == nil
	}
	amend(c, func(resp *kmsg.DescribeShareGroupOffsetsResponse) {
		for i := range resp.Groups {
			g := &resp.Groups[i]
			if askedForAll[g.GroupID] {
				g.Topics = slices.DeleteFunc(g.Topics, func(t topicAnswer) bool { return !c.mayDescribe(t.Topic) })
			}
			for j, t := range g.Topics {
				if err := c.Require(auth.Describe, auth.Topic(t.Topic)); err != nil {
					g.Topics[j] = topicAnswer{Topic: t.Topic, Partitions: mapItems(t.Partitions, func(p partitionAnswer) partitionAnswer {
						return partitionAnswer{Partition: p.Partition, StartOffset: -1, Lag: -1, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
					})}
				}
			}
		}
	})
	denyItems(c, &req.Groups, func(g kmsg.DescribeShareGroupOffsetsRequestGroup) error {
		return c.Require(auth.Describe, auth.Group(g.GroupID))
	},
		func(resp *kmsg.DescribeShareGroupOffsetsResponse, g kmsg.DescribeShareGroupOffsetsRequestGroup, err error) {
			resp.Groups = append(resp.Groups, kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: g.GroupID, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		})
})

// AlterShareGroupOffsets denies the whole request without the group, and otherwise each topic by itself.
var AlterShareGroupOffsets = rule(needsGroup+" and the topic", func(c check, req *kmsg.AlterShareGroupOffsetsRequest) {
	if c.replyIfDenied(c.Require(auth.Read, auth.Group(req.GroupID))) {
		return
	}
	denyItems(c, &req.Topics, func(t kmsg.AlterShareGroupOffsetsRequestTopic) error {
		return c.Require(auth.Read, auth.Topic(t.Topic))
	},
		func(resp *kmsg.AlterShareGroupOffsetsResponse, t kmsg.AlterShareGroupOffsetsRequestTopic, err error) {
			partitions := mapItems(t.Partitions, func(p kmsg.AlterShareGroupOffsetsRequestTopicPartition) kmsg.AlterShareGroupOffsetsResponseTopicPartition {
				return kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
			})
			resp.Topics = append(resp.Topics, kmsg.AlterShareGroupOffsetsResponseTopic{Topic: t.Topic, Partitions: partitions})
		})
})

// DeleteShareGroupOffsets denies the whole request without the group, and otherwise each topic by itself.
var DeleteShareGroupOffsets = rule("DELETE on the group, and READ on the topic", func(c check, req *kmsg.DeleteShareGroupOffsetsRequest) {
	if c.replyIfDenied(c.Require(auth.Delete, auth.Group(req.GroupID))) {
		return
	}
	denyItems(c, &req.Topics, func(t kmsg.DeleteShareGroupOffsetsRequestTopic) error {
		return c.Require(auth.Read, auth.Topic(t.Topic))
	},
		func(resp *kmsg.DeleteShareGroupOffsetsResponse, t kmsg.DeleteShareGroupOffsetsRequestTopic, err error) {
			resp.Topics = append(resp.Topics, kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: t.Topic, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		})
})
