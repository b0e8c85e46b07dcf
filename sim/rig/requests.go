package rig

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

// Topic describes a topic to make. Settings have the form "name=value"; a name
// alone has a null value.
func Topic(name string, partitions int32, factor int16, topicSettings ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
	for _, setting := range topicSettings {
		var config kmsg.CreateTopicsRequestTopicConfig
		config.Name, config.Value = Setting(setting)
		topic.Configs = append(topic.Configs, config)
	}
	return topic
}

// Setting takes "name=value" apart. A name alone has a null value.
func Setting(setting string) (name string, value *string) {
	name, text, hasValue := strings.Cut(setting, "=")
	if !hasValue {
		return name, nil
	}
	return name, &text
}

// Create makes a topic, which must succeed.
func (c *Conn) Create(topic kmsg.CreateTopicsRequestTopic) ids.Topic {
	c.cluster.t.Helper()
	made := Ask[*kmsg.CreateTopicsResponse](c, 7, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}}).Topics[0]
	if made.ErrorCode != 0 {
		c.cluster.t.Fatalf("making %s: %s", topic.Topic, *made.ErrorMessage)
	}
	return made.TopicID
}

// Metadata asks about the named topics.
func Metadata(create bool, names ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}
