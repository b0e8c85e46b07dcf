package access

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
)

// FindCoordinator denies each key by itself, or before version 4 the request's only one.
var FindCoordinator = rule("DESCRIBE on the group or transactional id", func(c check, req *kmsg.FindCoordinatorRequest) {
	const ofTransactions, firstBatchedVersion = 1, 4
	refuse := func(key string) error {
		if req.CoordinatorType == ofTransactions {
			return c.Require(auth.Describe, auth.TransactionalID(key))
		}
		return c.Require(auth.Describe, auth.Group(key))
	}
	if req.Version >= firstBatchedVersion {
		denyItems(c, &req.CoordinatorKeys, refuse, func(resp *kmsg.FindCoordinatorResponse, key string, err error) {
			resp.Coordinators = append(resp.Coordinators,
				kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		})
	} else if err := refuse(req.CoordinatorKey); err != nil {
		c.call.Reply(&kmsg.FindCoordinatorResponse{NodeID: -1, Port: -1, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
	}
})

const needsGroup = "READ on the group"

// The rules for the members of classic groups.
var (
	JoinGroup = rule(needsGroup, func(c check, req *kmsg.JoinGroupRequest) {
		if err := c.Require(auth.Read, auth.Group(req.Group)); err != nil {
			// Before version 7 the protocol cannot be null.
			c.call.Reply(&kmsg.JoinGroupResponse{ErrorCode: apierr.Code(err), Generation: -1, Protocol: new("")})
		}
	})
	SyncGroup  = wholeRequestRule(needsGroup, func(c check, req *kmsg.SyncGroupRequest) error { return c.Require(auth.Read, auth.Group(req.Group)) })
	Heartbeat  = wholeRequestRule(needsGroup, func(c check, req *kmsg.HeartbeatRequest) error { return c.Require(auth.Read, auth.Group(req.Group)) })
	LeaveGroup = wholeRequestRule(needsGroup, func(c check, req *kmsg.LeaveGroupRequest) error { return c.Require(auth.Read, auth.Group(req.Group)) })
)

// ConsumerGroupHeartbeat refuses a subscription that names a forbidden topic. One
// that only matches it by a pattern is not told of it.
var ConsumerGroupHeartbeat = wholeRequestRule(needsGroup+", and DESCRIBE on its topics", func(c check, req *kmsg.ConsumerGroupHeartbeatRequest) error {
	amend(c, func(resp *kmsg.ConsumerGroupHeartbeatResponse) {
		if resp.Assignment != nil {
			resp.Assignment.Topics = slices.DeleteFunc(resp.Assignment.Topics, func(t kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) bool {
				return c.hidesTopicID(t.TopicID)
			})
		}
	})
	return c.requireSubscription(req.Group, req.SubscribedTopicNames)
})

func (c check) hidesTopicID(id ids.Topic) bool {
	topic := c.authenticator.cluster.Image().TopicByID(id)
	return topic != nil && !c.mayDescribe(topic.Name)
}

func (c check) requireSubscription(group string, topics []string) error {
	if err := c.Require(auth.Read, auth.Group(group)); err != nil {
		return err
	}
	for _, name := range topics {
		if err := c.Require(auth.Describe, auth.Topic(name)); err != nil {
			return err
		}
	}
	return nil
}

// OffsetCommit denies every partition without the group, and otherwise each topic by itself.
var OffsetCommit = rule(needsGroup+" and the topic", func(c check, req *kmsg.OffsetCommitRequest) {
	groupErr := c.Require(auth.Read, auth.Group(req.Group))
	if denyItems(c, &req.Topics, func(t kmsg.OffsetCommitRequestTopic) error {
		if groupErr != nil {
			return groupErr
		}
		return c.requireTopic(auth.Read, t.Topic, t.TopicID)
	}, func(resp *kmsg.OffsetCommitResponse, t kmsg.OffsetCommitRequestTopic, err error) {
		partitions := mapItems(t.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
			return kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err)}
		})
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions})
	}) && groupErr != nil {
		c.call.Reply(req.ResponseKind())
	}
})

// OffsetDelete denies the whole request without the group, and otherwise each topic by itself.
var OffsetDelete = rule("DELETE on the group, and READ on the topic", func(c check, req *kmsg.OffsetDeleteRequest) {
	if c.replyIfDenied(c.Require(auth.Delete, auth.Group(req.Group))) {
		return
	}
	denyItems(c, &req.Topics, func(t kmsg.OffsetDeleteRequestTopic) error { return c.Require(auth.Read, auth.Topic(t.Topic)) },
		func(resp *kmsg.OffsetDeleteResponse, t kmsg.OffsetDeleteRequestTopic, err error) {
			partitions := mapItems(t.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
				return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err)}
			})
			resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: partitions})
		})
})

// OffsetFetch leaves forbidden topics out where all were asked for, and refuses them where they were named.
var OffsetFetch = rule("DESCRIBE on the group and the topic", func(c check, req *kmsg.OffsetFetchRequest) {
	const firstWithManyGroups = 8
	if req.Version < firstWithManyGroups {
		c.checkSingleGroupOffsetFetch(req)
		return
	}
	asked := map[string][]kmsg.OffsetFetchRequestGroupTopic{}
	for _, g := range slices.Backward(req.Groups) { // the handler takes the first of a group's repeats
		asked[g.Group] = g.Topics
	}
	amend(c, func(resp *kmsg.OffsetFetchResponse) {
		for i := range resp.Groups {
			c.hideDeniedOffsets(&resp.Groups[i], asked[resp.Groups[i].Group])
		}
	})
	denyItems(c, &req.Groups, func(g kmsg.OffsetFetchRequestGroup) error { return c.Require(auth.Describe, auth.Group(g.Group)) },
		func(resp *kmsg.OffsetFetchResponse, g kmsg.OffsetFetchRequestGroup, err error) {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: apierr.Code(err)})
		})
})

// hideDeniedOffsets goes through one group's answer, which has its topics in the order asked.
func (c check) hideDeniedOffsets(g *kmsg.OffsetFetchResponseGroup, asked []kmsg.OffsetFetchRequestGroupTopic) {
	if asked == nil {
		g.Topics = slices.DeleteFunc(g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return !c.mayDescribe(t.Topic) })
		return
	}
	for i, t := range g.Topics {
		if err := c.requireTopic(auth.Describe, t.Topic, t.TopicID); err != nil {
			g.Topics[i].Partitions = mapItems(asked[i].Partitions, func(index int32) kmsg.OffsetFetchResponseGroupTopicPartition {
				return kmsg.OffsetFetchResponseGroupTopicPartition(noOffset(index, err))
			})
		}
	}
}

func (c check) checkSingleGroupOffsetFetch(req *kmsg.OffsetFetchRequest) {
	const firstWithGroupError = 2
	groupErr := c.Require(auth.Describe, auth.Group(req.Group))
	if req.Version >= firstWithGroupError && c.replyIfDenied(groupErr) {
		return
	}
	amend(c, func(resp *kmsg.OffsetFetchResponse) {
		if req.Topics == nil {
			resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return !c.mayDescribe(t.Topic) })
		}
	})
	denyItems(c, &req.Topics, func(t kmsg.OffsetFetchRequestTopic) error {
		return cmp.Or(groupErr, c.Require(auth.Describe, auth.Topic(t.Topic)))
	}, func(resp *kmsg.OffsetFetchResponse, t kmsg.OffsetFetchRequestTopic, err error) {
		partitions := mapItems(t.Partitions, func(index int32) kmsg.OffsetFetchResponseTopicPartition { return noOffset(index, err) })
		resp.Topics = append(resp.Topics, kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: partitions})
	})
}

func noOffset(index int32, err error) kmsg.OffsetFetchResponseTopicPartition {
	return kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: apierr.Code(err)}
}

// requireOnGroup gives the test of each group that a request names.
func (c check) requireOnGroup(operation auth.Operation) func(string) error {
	return func(group string) error { return c.Require(operation, auth.Group(group)) }
}

// DescribeGroups denies each group by itself, and fills in the authorized operations (KIP-430).
var DescribeGroups = rule("DESCRIBE on the group", func(c check, req *kmsg.DescribeGroupsRequest) {
	amend(c, func(resp *kmsg.DescribeGroupsResponse) {
		for i := range resp.Groups {
			if g := &resp.Groups[i]; req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
				g.AuthorizedOperations = c.Operations(auth.Group(g.Group))
			}
		}
	})
	denyItems(c, &req.Groups, c.requireOnGroup(auth.Describe), func(resp *kmsg.DescribeGroupsResponse, group string, err error) {
		out := kmsg.NewDescribeGroupsResponseGroup()
		out.Group, out.ErrorCode, out.ErrorMessage = group, apierr.Code(err), apierr.Message(err)
		resp.Groups = append(resp.Groups, out)
	})
})

// ConsumerGroupDescribe also denies a group whose members name a topic that the caller may not describe.
var ConsumerGroupDescribe = rule("DESCRIBE on the group and its topics", func(c check, req *kmsg.ConsumerGroupDescribeRequest) {
	refused := func(group string, err error) kmsg.ConsumerGroupDescribeResponseGroup {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		out.Group, out.ErrorCode, out.ErrorMessage = group, apierr.Code(err), apierr.Message(err)
		return out
	}
	amend(c, func(resp *kmsg.ConsumerGroupDescribeResponse) {
		for i := range resp.Groups {
			if g := &resp.Groups[i]; !c.hideDeniedAssignments(g.Members) {
				*g = refused(g.Group, apierr.New(kerr.TopicAuthorizationFailed, "the group reads topics that %.100s may not describe", c.Principal()))
			} else if req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
				g.AuthorizedOperations = c.Operations(auth.Group(g.Group))
			}
		}
	})
	denyItems(c, &req.Groups, c.requireOnGroup(auth.Describe), func(resp *kmsg.ConsumerGroupDescribeResponse, group string, err error) {
		resp.Groups = append(resp.Groups, refused(group, err))
	})
})

// hideDeniedAssignments reports whether the caller sees every topic that a member names,
// and hides the forbidden ones that members have by a pattern.
func (c check) hideDeniedAssignments(members []kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
	hidden := func(t kmsg.AssignmentTopicPartition) bool { return !c.mayDescribe(t.Topic) }
	for i := range members {
		m := &members[i]
		if slices.ContainsFunc(m.SubscribedTopics, func(name string) bool { return !c.mayDescribe(name) }) {
			return false
		}
		m.Assignment.TopicPartitions = slices.DeleteFunc(m.Assignment.TopicPartitions, hidden)
		m.TargetAssignment.TopicPartitions = slices.DeleteFunc(m.TargetAssignment.TopicPartitions, hidden)
	}
	return true
}

// ListGroups denies nothing, and leaves out the groups that the caller may not describe.
var ListGroups = rule("DESCRIBE on the group or the cluster, to see it listed", func(c check, _ *kmsg.ListGroupsRequest) {
	if !c.May(auth.Describe, auth.Cluster) {
		amend(c, func(resp *kmsg.ListGroupsResponse) {
			resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !c.May(auth.Describe, auth.Group(g.Group)) })
		})
	}
})

// DeleteGroups denies each group by itself.
var DeleteGroups = rule("DELETE on the group", func(c check, req *kmsg.DeleteGroupsRequest) {
	denyItems(c, &req.Groups, c.requireOnGroup(auth.Delete), func(resp *kmsg.DeleteGroupsResponse, group string, err error) {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: group, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
	})
})
