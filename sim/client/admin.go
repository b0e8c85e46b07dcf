package client

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Admin changes and describes topics, replicas and nodes. Unless a method says otherwise
// it sends one request, to any broker. After a timeout the outcome of a change is unknown.
type Admin struct{ client *Client }

// CreateTopic asks for a new topic.
func (a *Admin) CreateTopic(name string, partitions, replicas int, settings map[string]string) error {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	for _, setting := range slices.Sorted(maps.Keys(settings)) {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: new(settings[setting])})
	}
	answer, err := a.client.RequestAny(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{wanted}, TimeoutMillis: a.brokerTimeout()})
	if err != nil {
		return err
	}
	return onlyResult(answer.(*kmsg.CreateTopicsResponse).Topics, func(t kmsg.CreateTopicsResponseTopic) (int16, *string) { return t.ErrorCode, t.ErrorMessage })
}

// EnsureTopic retries until the topic exists, also while too few nodes have registered for its replicas.
func (a *Admin) EnsureTopic(name string, partitions, replicas int, settings map[string]string) {
	for {
		err := a.CreateTopic(name, partitions, replicas, settings)
		if err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
			a.client.ResetBackoff()
			return
		}
		if !Retriable(err) && !errors.Is(err, kerr.InvalidReplicationFactor) {
			a.client.ReportBadResponse("topic %s cannot be created: %w", name, err)
			return
		}
		a.client.Backoff()
	}
}

// DeleteTopic deletes whichever topic has the name.
func (a *Admin) DeleteTopic(name string) error {
	answer, err := a.client.RequestAny(&kmsg.DeleteTopicsRequest{TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}, TimeoutMillis: a.brokerTimeout()})
	if err != nil {
		return err
	}
	return onlyResult(answer.(*kmsg.DeleteTopicsResponse).Topics, func(t kmsg.DeleteTopicsResponseTopic) (int16, *string) { return t.ErrorCode, t.ErrorMessage })
}

// CreatePartitions asks for a topic to have this many partitions in all.
func (a *Admin) CreatePartitions(name string, partitions int) error {
	answer, err := a.client.RequestAny(&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: int32(partitions)}}, TimeoutMillis: a.brokerTimeout()})
	if err != nil {
		return err
	}
	return onlyResult(answer.(*kmsg.CreatePartitionsResponse).Topics, func(t kmsg.CreatePartitionsResponseTopic) (int16, *string) { return t.ErrorCode, t.ErrorMessage })
}

// SetTopicConfig sets one of a topic's settings.
func (a *Admin) SetTopicConfig(topic, setting, value string) error {
	answer, err := a.client.RequestAny(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: setting, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}},
	}}})
	if err != nil {
		return err
	}
	return onlyResult(answer.(*kmsg.IncrementalAlterConfigsResponse).Resources, func(r kmsg.IncrementalAlterConfigsResponseResource) (int16, *string) {
		return r.ErrorCode, r.ErrorMessage
	})
}

// brokerTimeout is the timeout to put in a request, in milliseconds. It is shorter than the
// client's own, so that the broker's REQUEST_TIMED_OUT usually comes first.
func (a *Admin) brokerTimeout() int32 { return int32(a.client.Timeout().Milliseconds() * 3 / 4) }

func onlyResult[R any](results []R, outcome func(R) (code int16, message *string)) error {
	if len(results) != 1 {
		return fmt.Errorf("%w: %d results where one was asked for", kerr.UnknownServerError, len(results))
	}
	return errorOf(outcome(results[0]))
}

func errorOf(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}
