package admin_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

const (
	topicType  = kmsg.ConfigResourceTypeTopic
	brokerType = kmsg.ConfigResourceTypeBroker
	groupType  = kmsg.ConfigResourceTypeGroupConfig
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// refused checks an error code. A nil want is success.
func refused(t *testing.T, what string, got int16, want *kerr.Error) {
	t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		t.Errorf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

func create(c *rig.Conn, topics ...kmsg.CreateTopicsRequestTopic) []kmsg.CreateTopicsResponseTopic {
	return rig.Ask[*kmsg.CreateTopicsResponse](c, 7, &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: 5000}).Topics
}

func remove(c *rig.Conn, topics ...kmsg.DeleteTopicsRequestTopic) []kmsg.DeleteTopicsResponseTopic {
	return rig.Ask[*kmsg.DeleteTopicsResponse](c, 6, &kmsg.DeleteTopicsRequest{Topics: topics, TimeoutMillis: 5000}).Topics
}

func named(name string) kmsg.DeleteTopicsRequestTopic {
	return kmsg.DeleteTopicsRequestTopic{Topic: &name}
}

func grow(c *rig.Conn, topics ...kmsg.CreatePartitionsRequestTopic) []kmsg.CreatePartitionsResponseTopic {
	return rig.Ask[*kmsg.CreatePartitionsResponse](c, 3, &kmsg.CreatePartitionsRequest{Topics: topics, TimeoutMillis: 5000}).Topics
}

func metadata(c *rig.Conn, request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	return rig.Ask[*kmsg.MetadataResponse](c, 13, request)
}

// partitionCounts lists all topics.
func partitionCounts(c *rig.Conn) map[string]int {
	counts := map[string]int{}
	for _, topic := range metadata(c, &kmsg.MetadataRequest{}).Topics {
		counts[*topic.Topic] = len(topic.Partitions)
	}
	return counts
}

// editRequest takes edits such as "set retention.ms=5" and "delete retention.ms".
func editRequest(kind kmsg.ConfigResourceType, name string, edits ...string) *kmsg.IncrementalAlterConfigsRequest {
	operations := map[string]kmsg.IncrementalAlterConfigOp{"set": 0, "delete": 1, "append": 2, "subtract": 3, "unheard-of": 4}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, text := range edits {
		operation, setting, _ := strings.Cut(text, " ")
		config := kmsg.IncrementalAlterConfigsRequestResourceConfig{Op: operations[operation]}
		config.Name, config.Value = rig.Setting(setting)
		resource.Configs = append(resource.Configs, config)
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
}

func edit(c *rig.Conn, kind kmsg.ConfigResourceType, name string, edits ...string) int16 {
	return rig.Ask[*kmsg.IncrementalAlterConfigsResponse](c, 1, editRequest(kind, name, edits...)).Resources[0].ErrorCode
}

func replace(c *rig.Conn, kind kmsg.ConfigResourceType, name string, values ...string) int16 {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, config := range rig.Topic("", 0, 0, values...).Configs {
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig(config))
	}
	return rig.Ask[*kmsg.AlterConfigsResponse](c, 2, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}).Resources[0].ErrorCode
}

func describe(c *rig.Conn, kind kmsg.ConfigResourceType, name string, keys ...string) kmsg.DescribeConfigsResponseResource {
	return rig.Ask[*kmsg.DescribeConfigsResponse](c, 4, &kmsg.DescribeConfigsRequest{
		Resources:       []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}},
		IncludeSynonyms: true, IncludeDocumentation: true,
	}).Resources[0]
}

// setting gives a value and its source's number, as in "5000 from 1".
func setting(c *rig.Conn, kind kmsg.ConfigResourceType, name, key string) string {
	config := describe(c, kind, name, key).Configs[0]
	return fmt.Sprintf("%s from %d", *config.Value, config.Source)
}
