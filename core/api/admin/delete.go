package admin

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// firstWithDeletionDisabled is the version from which DeleteTopics has a code for that.
const firstWithDeletionDisabled = 3

// DeleteTopics deletes topics, by name or by id.
func (a *Admin) DeleteTopics(call *wire.Call, req *kmsg.DeleteTopicsRequest) {
	call.DoneReading()
	for _, name := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	topics, repeated := distinct(req.Topics, refOf)
	found := make([]*meta.Topic, len(topics))
	a.changeAll(req.TimeoutMillis, len(topics), func(i int, timeout time.Duration, done func(error)) {
		topic, err := a.findTopicToDelete(topics[i], repeated, req.Version)
		if err != nil {
			done(err)
			return
		}
		found[i] = topic
		a.cluster.DeleteTopic(topic.ID, timeout, func(err error) {
			if errors.Is(err, kerr.UnknownTopicID) && topics[i].Topic != nil {
				err = errNoTopic(topic.Name) // another client was first, and this one knows only names
			}
			done(err)
		})
	}, func(outcomes []error) {
		resp := kmsg.NewPtrDeleteTopicsResponse()
		for i, err := range outcomes {
			out := kmsg.DeleteTopicsResponseTopic{Topic: topics[i].Topic, TopicID: topics[i].TopicID, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
			if found[i] != nil {
				out.Topic, out.TopicID = &found[i].Name, found[i].ID
			}
			resp.Topics = append(resp.Topics, out)
		}
		call.Reply(resp)
	})
}

func refOf(t kmsg.DeleteTopicsRequestTopic) topicRef {
	if t.Topic == nil {
		return topicRef{id: t.TopicID}
	}
	return topicRef{name: *t.Topic, id: t.TopicID}
}

// findTopicToDelete finds the topic that an item means. named has every item of the
// request, and is true for those that came more than once.
func (a *Admin) findTopicToDelete(t kmsg.DeleteTopicsRequestTopic, named map[topicRef]bool, version int16) (*meta.Topic, error) {
	ref := refOf(t)
	topic := ref.find(a.cluster.Image())
	switch {
	case !a.settings.DeleteTopics && version < firstWithDeletionDisabled:
		return nil, kerr.InvalidRequest
	case !a.settings.DeleteTopics:
		return nil, apierr.New(kerr.TopicDeletionDisabled, "delete.topic.enable is false on node %d", a.node)
	case (t.Topic == nil) == (t.TopicID == ids.Topic{}):
		return nil, apierr.New(kerr.InvalidRequest, "a topic to delete needs a name or an id, and not both")
	case named[ref]:
		return nil, errRepeated("topic")
	case topic == nil && ref.byID():
		return nil, apierr.New(kerr.UnknownTopicID, "no topic has the id %s", ref.id)
	case topic == nil:
		return nil, errNoTopic(ref.name)
	case meta.IsInternal(topic.Name):
		return nil, errInternal(topic.Name, "deleted")
	}
	_, byName := named[topicRef{name: topic.Name}]
	_, byID := named[topicRef{id: topic.ID}]
	if byName && byID {
		return nil, errRepeated("topic")
	}
	return topic, nil
}
