package admin

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

const (
	// firstWithCreatedSettings is the version from which CreateTopics describes what it made.
	firstWithCreatedSettings = 5
	// maxTopicsPerRequest bounds that reply, which has over a kilobyte for each
	// topic. It is twice what Kafka takes.
	maxTopicsPerRequest = 20_000
)

// creationBudget counts what one request asks for: at most as many partitions as a
// cluster can hold. Without a bound, a request that only validates could have
// that many placed again for each of its topics.
type creationBudget struct{ topics, partitions int }

func (asked *creationBudget) charge(partitions int) error {
	if partitions < 1 || partitions > image.MaxTopicPartitions {
		return nil // meta refuses it before any work, with the right message
	}
	asked.topics, asked.partitions = asked.topics+1, asked.partitions+partitions
	if asked.topics > maxTopicsPerRequest || asked.partitions > image.MaxPartitions {
		return apierr.New(kerr.PolicyViolation, "one request can make at most %d partitions, in at most %d topics", image.MaxPartitions, maxTopicsPerRequest)
	}
	return nil
}

// CreateTopics makes topics.
func (a *Admin) CreateTopics(call *wire.Call, req *kmsg.CreateTopicsRequest) {
	call.DoneReading()
	topics, repeated := distinct(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	created := make([]*createdTopic, len(topics))
	var asked creationBudget
	a.changeAll(req.TimeoutMillis, len(topics), func(i int, timeout time.Duration, done func(error)) {
		spec, err := a.specFrom(topics[i])
		if repeated[topics[i].Topic] {
			err = errRepeated("topic")
		} else if err == nil {
			err = asked.charge(a.partitionsIn(spec))
		}
		if err != nil {
			done(err)
			return
		}
		spec.ValidateOnly = req.ValidateOnly
		a.cluster.CreateTopic(spec, timeout, func(topic *meta.Topic, err error) {
			if topic != nil {
				created[i] = &createdTopic{topic.ID, len(topic.Partitions), len(topic.Partitions[0].Replicas), topic.Settings}
			}
			done(err)
		})
	}, func(outcomes []error) {
		resp := kmsg.NewPtrCreateTopicsResponse()
		described := map[string][]kmsg.CreateTopicsResponseTopicConfig{}
		for i, err := range outcomes {
			out := kmsg.NewCreateTopicsResponseTopic()
			out.Topic, out.ErrorCode, out.ErrorMessage = topics[i].Topic, apierr.Code(err), apierr.Message(err)
			out.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
			if created[i] != nil && req.Version >= firstWithCreatedSettings {
				a.describeCreated(created[i], &out, described)
			}
			resp.Topics = append(resp.Topics, out)
		}
		call.Reply(resp)
	})
}

func (a *Admin) partitionsIn(spec meta.TopicSpec) int {
	switch {
	case spec.Assignment != nil:
		return len(spec.Assignment)
	case spec.Partitions == meta.Default:
		return a.settings.NumPartitions
	}
	return int(spec.Partitions)
}

// specFrom checks a topic of a request. With several errors, it reports the one that
// Kafka does; if that is in the settings, it names all that are there.
func (a *Admin) specFrom(t kmsg.CreateTopicsRequestTopic) (meta.TopicSpec, error) {
	spec := meta.TopicSpec{Name: t.Topic, Partitions: t.NumPartitions, ReplicationFactor: int32(t.ReplicationFactor)}
	if a.cluster.Image().Topic(t.Topic) != nil {
		return spec, apierr.New(kerr.TopicAlreadyExists, "topic %q already exists", t.Topic)
	}
	if meta.IsInternal(t.Topic) || t.Topic == kafkaMetadataTopic {
		return spec, errInternal(t.Topic, "made")
	}
	if err := checkNewName(t.Topic); err != nil {
		return spec, err
	}
	spec.Settings = map[string]string{}
	var problems settings.Problems
	for _, config := range t.Configs {
		if config.Value != nil {
			spec.Settings[config.Name] = *config.Value
		} else if !problems.Full() {
			problems.Add(errNoValue(kerr.InvalidConfig, config.Name), config.Name)
		}
	}
	if problems = append(problems, settings.TopicProblems(spec.Settings)...); len(problems) > 0 {
		return spec, apierr.New(kerr.InvalidConfig, "%v", problems)
	}
	var err error
	spec.Assignment, err = assignmentFrom(t)
	return spec, err
}

// assignmentFrom puts the replicas that a client has chosen in order of partition.
func assignmentFrom(t kmsg.CreateTopicsRequestTopic) ([][]ids.Node, error) {
	if len(t.ReplicaAssignment) == 0 {
		return nil, nil
	}
	if t.NumPartitions != meta.Default || t.ReplicationFactor != meta.Default {
		return nil, apierr.New(kerr.InvalidRequest, "with replicas chosen by hand, the partition count and the replication factor must be -1")
	}
	assignment := make([][]ids.Node, len(t.ReplicaAssignment))
	for _, given := range t.ReplicaAssignment {
		if given.Partition < 0 || int(given.Partition) >= len(assignment) || assignment[given.Partition] != nil {
			return nil, apierr.New(kerr.InvalidReplicaAssignment, "replicas must be given once for each of partitions 0 to %d, and partition %d does not fit",
				len(assignment)-1, given.Partition)
		}
		assignment[given.Partition] = nodesFrom(given.Replicas)
	}
	return assignment, nil
}

func nodesFrom(numbers []int32) []ids.Node {
	nodes := make([]ids.Node, len(numbers))
	for i, number := range numbers {
		nodes[i] = ids.Node(number)
	}
	return nodes
}

// createdTopic is what the reply says of a topic. One that was only validated is in no
// image, and to keep its partitions until the reply could take tens of megabytes.
type createdTopic struct {
	id                 ids.Topic
	partitions, factor int
	settings           map[string]string
}

// describeCreated shares one description among the topics that have the same settings.
func (a *Admin) describeCreated(topic *createdTopic, out *kmsg.CreateTopicsResponseTopic, described map[string][]kmsg.CreateTopicsResponseTopicConfig) {
	out.TopicID, out.NumPartitions, out.ReplicationFactor = topic.id, int32(topic.partitions), int16(topic.factor)
	key := fmt.Sprintf("%d %q", topic.factor, topic.settings)
	if described[key] == nil {
		for _, config := range a.topicSettings(topic.settings, topic.factor).describe(describeOptions{}) {
			described[key] = append(described[key], kmsg.CreateTopicsResponseTopicConfig{Name: config.Name, Value: config.Value, Source: int8(config.Source)})
		}
	}
	out.Configs = described[key]
}

// CreatePartitions adds partitions to topics.
func (a *Admin) CreatePartitions(call *wire.Call, req *kmsg.CreatePartitionsRequest) {
	call.DoneReading()
	topics, repeated := distinct(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	var asked creationBudget
	a.changeAll(req.TimeoutMillis, len(topics), func(i int, timeout time.Duration, done func(error)) {
		if repeated[topics[i].Topic] {
			done(errRepeated("topic"))
		} else if growth, err := a.growthFrom(topics[i], &asked); err != nil {
			done(err)
		} else {
			growth.ValidateOnly = req.ValidateOnly
			a.cluster.CreatePartitions(growth, timeout, done)
		}
	}, func(outcomes []error) {
		resp := kmsg.NewPtrCreatePartitionsResponse()
		for i, err := range outcomes {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: topics[i].Topic, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		}
		call.Reply(resp)
	})
}

func (a *Admin) growthFrom(t kmsg.CreatePartitionsRequestTopic, asked *creationBudget) (meta.PartitionsSpec, error) {
	topic := a.cluster.Image().Topic(t.Topic)
	switch {
	case topic == nil:
		return meta.PartitionsSpec{}, errNoTopic(t.Topic)
	case meta.IsInternal(t.Topic):
		return meta.PartitionsSpec{}, errInternal(t.Topic, "given more partitions")
	}
	added := int(t.Count) - len(topic.Partitions)
	if added > 0 && t.Assignment != nil && len(t.Assignment) != added {
		return meta.PartitionsSpec{}, apierr.New(kerr.InvalidReplicaAssignment, "the request adds %d partitions, but has replicas for %d", added, len(t.Assignment))
	}
	growth := meta.PartitionsSpec{Topic: topic.ID, Total: t.Count}
	for _, given := range t.Assignment {
		growth.Assignment = append(growth.Assignment, nodesFrom(given.Replicas))
	}
	return growth, asked.charge(added)
}
