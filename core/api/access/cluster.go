package access

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// DescribeCluster is open to all who have logged in, since clients find the nodes with it.
var DescribeCluster = rule("A login", func(c check, req *kmsg.DescribeClusterRequest) {
	if req.IncludeClusterAuthorizedOperations {
		amend(c, func(resp *kmsg.DescribeClusterResponse) { resp.ClusterAuthorizedOperations = c.clusterOperations() })
	}
})

func (c check) clusterOperations() int32 {
	if !c.May(auth.Describe, auth.Cluster) {
		return 0
	}
	return c.Operations(auth.Cluster)
}

// configResource is the resource whose ACLs cover a thing's settings.
func configResource(kind kmsg.ConfigResourceType, name string) auth.Resource {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return auth.Topic(name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return auth.Group(name)
	}
	return auth.Cluster
}

// DescribeConfigs denies each resource by itself.
var DescribeConfigs = rule("DESCRIBE_CONFIGS on the topic, group or cluster", func(c check, req *kmsg.DescribeConfigsRequest) {
	denyItems(c, &req.Resources, func(r kmsg.DescribeConfigsRequestResource) error {
		return c.Require(auth.DescribeConfigs, configResource(r.ResourceType, r.ResourceName))
	}, func(resp *kmsg.DescribeConfigsResponse, r kmsg.DescribeConfigsRequestResource, err error) {
		resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err),
		})
	})
})

const needsAlterConfigs = "ALTER_CONFIGS on the topic, group or cluster"

// AlterConfigs denies each resource by itself.
var AlterConfigs = rule(needsAlterConfigs, func(c check, req *kmsg.AlterConfigsRequest) {
	denyItems(c, &req.Resources, func(r kmsg.AlterConfigsRequestResource) error {
		return c.Require(auth.AlterConfigs, configResource(r.ResourceType, r.ResourceName))
	}, func(resp *kmsg.AlterConfigsResponse, r kmsg.AlterConfigsRequestResource, err error) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err),
		})
	})
})

// IncrementalAlterConfigs denies each resource by itself.
var IncrementalAlterConfigs = rule(needsAlterConfigs, func(c check, req *kmsg.IncrementalAlterConfigsRequest) {
	denyItems(c, &req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) error {
		return c.Require(auth.AlterConfigs, configResource(r.ResourceType, r.ResourceName))
	}, func(resp *kmsg.IncrementalAlterConfigsResponse, r kmsg.IncrementalAlterConfigsRequestResource, err error) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err),
		})
	})
})

// alterClusterRule is the rule for an API that changes the cluster, and whose reply has an
// error for each item. refuse builds the reply to a caller who may not.
func alterClusterRule[R kmsg.Request](refuse func(req R, code int16, message *string) kmsg.Response) wire.Access {
	return rule("ALTER on the cluster", func(c check, req R) {
		if err := c.Require(auth.Alter, auth.Cluster); err != nil {
			c.call.Reply(refuse(req, apierr.Code(err), apierr.Message(err)))
		}
	})
}

// CreateACLs repeats a denial for each ACL.
var CreateACLs = alterClusterRule(func(req *kmsg.CreateACLsRequest, code int16, message *string) kmsg.Response {
	return &kmsg.CreateACLsResponse{Results: mapItems(req.Creations, func(kmsg.CreateACLsRequestCreation) kmsg.CreateACLsResponseResult {
		return kmsg.CreateACLsResponseResult{ErrorCode: code, ErrorMessage: message}
	})}
})

// DeleteACLs repeats a denial for each filter.
var DeleteACLs = alterClusterRule(func(req *kmsg.DeleteACLsRequest, code int16, message *string) kmsg.Response {
	return &kmsg.DeleteACLsResponse{Results: mapItems(req.Filters, func(kmsg.DeleteACLsRequestFilter) kmsg.DeleteACLsResponseResult {
		return kmsg.DeleteACLsResponseResult{ErrorCode: code, ErrorMessage: message}
	})}
})

// DescribeUserSCRAMCredentials gives out keys only to those who may act as a broker. In Kafka too, that right reads them, in the metadata log.
var DescribeUserSCRAMCredentials = wholeRequestRule("DESCRIBE on the cluster, and CLUSTER_ACTION to export keys", func(c check, req *kmsg.DescribeUserSCRAMCredentialsRequest) error {
	err := c.Require(auth.Describe, auth.Cluster)
	if _, withKeys := auth.FindKeys(&req.UnknownTags); withKeys && err == nil {
		err = c.Require(auth.ClusterAction, auth.Cluster)
	}
	return err
})

// AlterUserSCRAMCredentials repeats a denial once for each user that is named.
var AlterUserSCRAMCredentials = alterClusterRule(func(req *kmsg.AlterUserSCRAMCredentialsRequest, code int16, message *string) kmsg.Response {
	names := append(
		mapItems(req.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
		mapItems(req.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name })...)
	slices.Sort(names)
	return &kmsg.AlterUserSCRAMCredentialsResponse{Results: mapItems(slices.Compact(names), func(name string) kmsg.AlterUserSCRAMCredentialsResponseResult {
		return kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: code, ErrorMessage: message}
	})}
})

// ElectLeaders repeats a denial for each partition, since version 0 has no error code at its top.
var ElectLeaders = alterClusterRule(func(req *kmsg.ElectLeadersRequest, code int16, _ *string) kmsg.Response {
	return &kmsg.ElectLeadersResponse{ErrorCode: code, Topics: mapItems(req.Topics, func(t kmsg.ElectLeadersRequestTopic) kmsg.ElectLeadersResponseTopic {
		return kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: mapItems(t.Partitions, func(index int32) kmsg.ElectLeadersResponseTopicPartition {
			return kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: code}
		})}
	})}
})
