package access

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
)

// Metadata hides the topics that the caller may not describe. It checks the
// reply too, since the handler may wait and then find more than there is now.
var Metadata = rule("DESCRIBE on the topic, and CREATE to make it", func(c check, req *kmsg.MetadataRequest) {
	all := req.Topics == nil || len(req.Topics) == 0 && req.Version == 0
	named := map[string]bool{}
	for _, t := range req.Topics {
		if t.Topic != nil && t.TopicID == (ids.Topic{}) {
			named[*t.Topic] = true
		}
	}
	amend(c, func(resp *kmsg.MetadataResponse) {
		if all {
			resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return !c.mayDescribe(*t.Topic) })
		} else if len(req.Topics) == 0 {
			resp.Topics = nil // version 0 takes a list that was emptied for "all"
		}
		for i := range resp.Topics {
			c.hideIfDenied(&resp.Topics[i], named, req.IncludeTopicAuthorizedOperations)
		}
		if req.IncludeClusterAuthorizedOperations {
			resp.AuthorizedOperations = c.clusterOperations()
		}
	})

	const firstWithCreateFlag = 4
	create := c.authenticator.settings.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < firstWithCreateFlag)
	taken := removeDenied(c, &req.Topics, func(t kmsg.MetadataRequestTopic) error {
		if t.Topic == nil || t.TopicID != (ids.Topic{}) {
			return nil
		}
		if err := c.Require(auth.Describe, auth.Topic(*t.Topic)); err != nil || !create || c.authenticator.cluster.Image().Topic(*t.Topic) != nil {
			return err
		}
		return c.requireCreate(*t.Topic)
	}, func(resp *kmsg.MetadataResponse, t kmsg.MetadataRequestTopic, err error) {
		out := kmsg.NewMetadataResponseTopic()
		out.Topic, out.ErrorCode = t.Topic, apierr.Code(err)
		resp.Topics = append(resp.Topics, out)
	})
	if taken > maxDeniedItems {
		c.call.CloseConnection()
	}
})

// hideIfDenied leaves of a forbidden topic only what the client itself said: its name, or its id.
func (c check) hideIfDenied(t *kmsg.MetadataResponseTopic, named map[string]bool, withOperations bool) {
	if t.Topic == nil || t.ErrorCode == kerr.InvalidRequest.Code { // an unknown id, or an echo of the request
		return
	}
	if err := c.Require(auth.Describe, auth.Topic(*t.Topic)); err != nil {
		hidden := kmsg.NewMetadataResponseTopic()
		if hidden.ErrorCode = apierr.Code(err); named[*t.Topic] {
			hidden.Topic = t.Topic
		} else {
			hidden.TopicID = t.TopicID
		}
		*t = hidden
	} else if withOperations {
		t.AuthorizedOperations = c.Operations(auth.Topic(*t.Topic))
	}
}

func (c check) requireCreate(topic string) error {
	if c.May(auth.Create, auth.Cluster) {
		return nil
	}
	return c.Require(auth.Create, auth.Topic(topic))
}

// CreateTopics also keeps a new topic's settings from a caller who may not describe them.
var CreateTopics = rule("CREATE on the topic or the cluster", func(c check, req *kmsg.CreateTopicsRequest) {
	amend(c, func(resp *kmsg.CreateTopicsResponse) {
		for i := range resp.Topics {
			if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.May(auth.DescribeConfigs, auth.Topic(t.Topic)) {
				t.Configs, t.ConfigErrorCode = t.Configs[:0], kerr.TopicAuthorizationFailed.Code
				t.NumPartitions, t.ReplicationFactor = -1, -1
			}
		}
	})
	denyItems(c, &req.Topics, func(t kmsg.CreateTopicsRequestTopic) error { return c.requireCreate(t.Topic) },
		func(resp *kmsg.CreateTopicsResponse, t kmsg.CreateTopicsRequestTopic, err error) {
			out := kmsg.NewCreateTopicsResponseTopic()
			out.Topic, out.ErrorCode, out.ErrorMessage = t.Topic, apierr.Code(err), apierr.Message(err)
			out.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
			resp.Topics = append(resp.Topics, out)
		})
})

// DeleteTopics tells a caller who may see a topic, but not delete it, that it does not exist.
var DeleteTopics = rule("DELETE on the topic", func(c check, req *kmsg.DeleteTopicsRequest) {
	for _, name := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	req.TopicNames = nil
	denyItems(c, &req.Topics, func(t kmsg.DeleteTopicsRequestTopic) error {
		if (t.Topic == nil) == (t.TopicID == ids.Topic{}) {
			return nil // the handler refuses both and neither
		}
		if t.Topic == nil {
			return c.requireTopic(auth.Delete, "", t.TopicID)
		}
		if !c.May(auth.Delete, auth.Topic(*t.Topic)) && c.mayDescribe(*t.Topic) && c.authenticator.cluster.Image().Topic(*t.Topic) == nil {
			return kerr.UnknownTopicOrPartition
		}
		return c.Require(auth.Delete, auth.Topic(*t.Topic))
	}, func(resp *kmsg.DeleteTopicsResponse, t kmsg.DeleteTopicsRequestTopic, err error) {
		resp.Topics = append(resp.Topics, kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
	})
})

// CreatePartitions denies each topic by itself.
var CreatePartitions = rule("ALTER on the topic", func(c check, req *kmsg.CreatePartitionsRequest) {
	denyItems(c, &req.Topics, func(t kmsg.CreatePartitionsRequestTopic) error { return c.Require(auth.Alter, auth.Topic(t.Topic)) },
		func(resp *kmsg.CreatePartitionsResponse, t kmsg.CreatePartitionsRequestTopic, err error) {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		})
})

// ListOffsets denies each topic by itself.
var ListOffsets = rule("DESCRIBE on the topic", func(c check, req *kmsg.ListOffsetsRequest) {
	denyItems(c, &req.Topics, func(t kmsg.ListOffsetsRequestTopic) error { return c.Require(auth.Describe, auth.Topic(t.Topic)) },
		func(resp *kmsg.ListOffsetsResponse, t kmsg.ListOffsetsRequestTopic, err error) {
			partitions := mapItems(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
				return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			})
			resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: partitions})
		})
})

// OffsetForLeaderEpoch denies each topic by itself, unless the caller has a broker's rights.
var OffsetForLeaderEpoch = rule("DESCRIBE on the topic, or CLUSTER_ACTION on the cluster", func(c check, req *kmsg.OffsetForLeaderEpochRequest) {
	if c.May(auth.ClusterAction, auth.Cluster) {
		return
	}
	denyItems(c, &req.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) error {
		return c.Require(auth.Describe, auth.Topic(t.Topic))
	},
		func(resp *kmsg.OffsetForLeaderEpochResponse, t kmsg.OffsetForLeaderEpochRequestTopic, err error) {
			partitions := mapItems(t.Partitions, func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) kmsg.OffsetForLeaderEpochResponseTopicPartition {
				return kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), LeaderEpoch: -1, EndOffset: -1}
			})
			resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: partitions})
		})
})

// DeleteRecords denies each topic by itself.
var DeleteRecords = rule("DELETE on the topic", func(c check, req *kmsg.DeleteRecordsRequest) {
	denyItems(c, &req.Topics, func(t kmsg.DeleteRecordsRequestTopic) error { return c.Require(auth.Delete, auth.Topic(t.Topic)) },
		func(resp *kmsg.DeleteRecordsResponse, t kmsg.DeleteRecordsRequestTopic, err error) {
			partitions := mapItems(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
				return kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), LowWatermark: -1}
			})
			resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: partitions})
		})
})

// DescribeTopicPartitions turns a request for all topics into one for those that
// the caller sees, or the cursor for the next page could name another.
var DescribeTopicPartitions = rule("DESCRIBE on the topic", func(c check, req *kmsg.DescribeTopicPartitionsRequest) {
	type asked = kmsg.DescribeTopicPartitionsRequestTopic
	amend(c, func(resp *kmsg.DescribeTopicPartitionsResponse) {
		for i := range resp.Topics {
			resp.Topics[i].AuthorizedOperations = c.Operations(auth.Topic(*resp.Topics[i].Topic))
		}
	})
	listedAll := len(req.Topics) == 0
	if listedAll {
		for _, topic := range c.authenticator.cluster.Image().Topics() {
			if c.mayDescribe(topic.Name) {
				req.Topics = append(req.Topics, asked{Topic: topic.Name})
			}
		}
	}
	isCursor := func(t asked) bool { return req.Cursor != nil && t.Topic == req.Cursor.Topic }
	cursorWasFine := listedAll || slices.ContainsFunc(req.Topics, isCursor)
	if !denyItems(c, &req.Topics, func(t asked) error { return c.Require(auth.Describe, auth.Topic(t.Topic)) },
		func(resp *kmsg.DescribeTopicPartitionsResponse, t asked, err error) {
			out := kmsg.NewDescribeTopicPartitionsResponseTopic()
			out.Topic, out.ErrorCode = &t.Topic, apierr.Code(err)
			resp.Topics = append(resp.Topics, out)
		}) {
		return
	}
	if req.Cursor != nil && cursorWasFine && !slices.ContainsFunc(req.Topics, isCursor) {
		req.Topics = slices.DeleteFunc(req.Topics, func(t asked) bool { return t.Topic < req.Cursor.Topic })
		req.Cursor = nil
	}
	if len(req.Topics) == 0 { // which the handler would take for "all"
		c.call.Reply(req.ResponseKind())
	}
})
