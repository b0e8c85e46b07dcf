package client

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The functions in this file make one attempt each, and leave retries to their callers.

// ShareGroup describes a share group. It gives nil if the group is of another kind or does not exist, or the cluster serves none.
func ShareGroup(ctx context.Context, client *kgo.Client, name string) (*kadm.DescribedShareGroup, error) {
	served, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, client)
	if err != nil || !slices.ContainsFunc(served.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == kmsg.ShareGroupDescribe.Int16() }) {
		return nil, err
	}
	groups, err := kadm.NewClient(client).DescribeShareGroups(ctx, name)
	group, found := groups[name]
	if err = cmp.Or(err, group.Err); errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion) {
		return nil, nil
	} else if err != nil || !found {
		return nil, err
	}
	return &group, nil
}

// StartOffsets gives a share group's start offsets, in the form of a consumer group's commits. A partition
// in which the group has not started is left out.
func StartOffsets(ctx context.Context, client *kgo.Client, group string) (kadm.OffsetResponses, error) {
	described, err := kadm.NewClient(client).DescribeShareGroupOffsets(ctx, group)
	offsets := kadm.OffsetResponses{}
	described[group].Offsets.Each(func(o kadm.ShareOffset) {
		if err = cmp.Or(err, o.Err); o.StartOffset >= 0 {
			offsets.Add(kadm.OffsetResponse{Offset: kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: o.StartOffset}})
		}
	})
	return offsets, cmp.Or(described[group].Err, err)
}

// AlterStartOffsets moves a share group's start offsets. It fails with [kerr.NonEmptyGroup] if the group has members.
func AlterStartOffsets(ctx context.Context, client *kgo.Client, group string, offsets kadm.Offsets) error {
	answers, err := kadm.NewClient(client).AlterShareGroupOffsets(ctx, group, offsets)
	return cmp.Or(err, answers.Error())
}

// GroupSettings gives every setting of a group, which need not exist, and by themselves those that were set for it.
func GroupSettings(ctx context.Context, client *kgo.Client, group string) (all, own map[string]string, _ error) {
	request := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, nil, RetriableIfUnanswered(err)
	}
	all, own = map[string]string{}, map[string]string{}
	for _, resource := range response.Resources {
		err = cmp.Or(err, ErrorForCode(resource.ErrorCode, resource.ErrorMessage))
		for _, setting := range resource.Configs {
			if all[setting.Name] = *cmp.Or(setting.Value, new("")); setting.Source == kmsg.ConfigSourceGroupConfig {
				own[setting.Name] = all[setting.Name]
			}
		}
	}
	return all, own, err
}
