package image

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

const (
	// MaxTopicName is Kafka's limit.
	MaxTopicName = 249
	// MaxTopicPartitions keeps one mistyped number from filling every node's memory.
	MaxTopicPartitions = 100_000
	// MaxPartitions is for the whole cluster. At it, an image takes about 50 MB.
	MaxPartitions = 200_000
	// deletionsRemembered is for how many further deletions a deleted topic is remembered, at the least.
	deletionsRemembered = 10_000
)

// CheckTopicName says why no topic can have the name, if none can.
func CheckTopicName(name string) error {
	illegal := func(c rune) bool {
		return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-", c)
	}
	switch {
	case name == "" || name == "." || name == "..":
		return apierr.New(kerr.InvalidTopicException, "a topic cannot be named %q", name)
	case len(name) > MaxTopicName:
		return apierr.New(kerr.InvalidTopicException, "a topic name has at most %d characters, not %d", MaxTopicName, len(name))
	case strings.ContainsFunc(name, illegal):
		return apierr.New(kerr.InvalidTopicException, "topic name %q has a character other than ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// collisionKey is the same for names that differ only in '.' and '_', which
// Kafka's tools cannot tell apart in the names of metrics.
func collisionKey(name string) string { return strings.ReplaceAll(name, ".", "_") }

// CreateTopic makes a topic.
type CreateTopic struct {
	Name string    `cbor:"1,keyasint"`
	ID   ids.Topic `cbor:"2,keyasint"`
	// Assignment lists each partition's replicas. If it is empty, Partitions
	// and ReplicationFactor say how many to place.
	Partitions        int32             `cbor:"3,keyasint"`
	ReplicationFactor int32             `cbor:"4,keyasint"`
	Assignment        [][]ids.Node      `cbor:"5,keyasint,omitempty"`
	Settings          map[string]string `cbor:"6,keyasint,omitempty"`
}

// Plan gives the topic as it would be made now, and changes nothing.
func (r *CreateTopic) Plan(im *Image) (*Topic, error) { return r.plan(&transition{image: im}) }

func (r *CreateTopic) plan(t *transition) (*Topic, error) {
	if err := CheckTopicName(r.Name); err != nil {
		return nil, err
	}
	switch other := t.image.byName[collisionKey(r.Name)]; {
	case other != nil && other.Name == r.Name:
		return nil, apierr.New(kerr.TopicAlreadyExists, "topic %q already exists", r.Name)
	case other != nil:
		return nil, apierr.New(kerr.InvalidTopicException, "topic %q collides with topic %q: '.' and '_' count as the same", r.Name, other.Name)
	case t.image.byID[r.ID] != nil:
		return nil, apierr.New(kerr.InvalidRequest, "topic id %s is in use", r.ID)
	}
	if err := settings.CheckTopicSettings(r.Settings); err != nil {
		return nil, apierr.New(kerr.InvalidConfig, "%v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Settings)) {
		if err := t.image.RequireLevel(settings.Topics.Level(name, r.Settings[name]), name); err != nil {
			return nil, err
		}
	}
	count, factor := int(r.Partitions), int(r.ReplicationFactor)
	if len(r.Assignment) > 0 {
		count, factor = len(r.Assignment), len(r.Assignment[0])
	}
	if count < 1 {
		return nil, apierr.New(kerr.InvalidPartitions, "a topic needs at least 1 partition, not %d", count)
	}
	topic := &Topic{Name: r.Name, ID: r.ID, Settings: r.Settings, policy: t.image.policyFor(r.Settings)}
	topic.InheritedProducersBelow = t.image.DeletedTopics[r.Name].NextProducerID
	var err error
	if topic.Partitions, err = t.newPartitions(topic, count, factor, r.Assignment); err != nil {
		return nil, err
	}
	return topic, nil
}

func (r *CreateTopic) apply(t *transition) error {
	topic, err := r.plan(t)
	if err != nil {
		return err
	}
	t.image.TopicList = slices.Insert(t.image.TopicList, t.image.findTopic(topic.Name), topic)
	t.image.indexTopic(topic)
	t.listNewPartitions(topic, 0)
	return nil
}

// listNewPartitions adds a topic's partitions, from an index on, to the delta.
func (t *transition) listNewPartitions(topic *Topic, from int) {
	for i := from; i < len(topic.Partitions); i++ {
		t.delta.Partitions = append(t.delta.Partitions, ids.Partition{Topic: topic.ID, Index: int32(i)})
	}
}

// newPartitions makes partitions for a topic, but does not add them to it.
func (t *transition) newPartitions(topic *Topic, count, factor int, assignment [][]ids.Node) ([]*Partition, error) {
	if total := len(topic.Partitions) + count; total > MaxTopicPartitions {
		return nil, apierr.New(kerr.InvalidPartitions, "a topic has at most %d partitions, not %d", MaxTopicPartitions, total)
	}
	if t.image.partitionCount+count > MaxPartitions {
		return nil, apierr.New(kerr.PolicyViolation, "a cluster has at most %d partitions, and this one has %d: there is no room for %d more",
			MaxPartitions, t.image.partitionCount, count)
	}
	var err error
	if len(assignment) > 0 {
		err = checkAssignment(t.image, assignment, factor)
	} else {
		assignment, err = placeReplicas(t.image, topic, count, factor)
	}
	if err != nil {
		return nil, err
	}
	partitions := make([]*Partition, count)
	for i, replicas := range assignment {
		// Every replica has all of an empty log, so each starts in the ISR. Those that are not available leave
		// it at once, by the usual rules.
		pc := t.newPartitionChange(topic, Partition{Replicas: replicas, ISR: replicas, LeaderEpoch: t.image.FirstLeaderEpoch, PossibleLossEpoch: ids.NoEpoch})
		pc.setISR(filter(replicas, func(n ids.Node) bool { return t.image.Node(n).Available() }))
		pc.Leader = pc.ISR[0]
		pc.assertValid(ids.Partition{Topic: topic.ID, Index: int32(len(topic.Partitions) + i)})
		partitions[i] = new(pc.Partition)
	}
	return partitions, nil
}

// CreatePartitions adds partitions to a topic (KIP-195).
type CreatePartitions struct {
	Topic ids.Topic `cbor:"1,keyasint"`
	// Total is how many partitions the topic is to have.
	Total int32 `cbor:"2,keyasint"`
	// Assignment, unless empty, lists the replicas of each new partition.
	Assignment [][]ids.Node `cbor:"3,keyasint,omitempty"`
}

// Check says why the record would be refused now, if it would.
func (r *CreatePartitions) Check(im *Image) error {
	_, err := r.plan(&transition{image: im})
	return err
}

func (r *CreatePartitions) plan(t *transition) ([]*Partition, error) {
	topic := t.image.byID[r.Topic]
	if topic == nil {
		return nil, apierr.New(kerr.UnknownTopicOrPartition, "the topic does not exist")
	}
	count := int(r.Total) - len(topic.Partitions)
	if count < 1 {
		return nil, apierr.New(kerr.InvalidPartitions, "topic %q already has %d partitions, so %d would not be an increase",
			topic.Name, len(topic.Partitions), r.Total)
	}
	if len(r.Assignment) > 0 && len(r.Assignment) != count {
		return nil, apierr.New(kerr.InvalidReplicaAssignment, "%d partitions are to be added, but replicas are given for %d", count, len(r.Assignment))
	}
	return t.newPartitions(topic, count, len(topic.Partitions[0].TargetReplicas()), r.Assignment)
}

func (r *CreatePartitions) apply(t *transition) error {
	added, err := r.plan(t)
	if err != nil {
		return err
	}
	topic := t.image.byID[r.Topic]
	topic.Partitions = append(topic.Partitions, added...)
	t.image.countPartitions(added, 1)
	t.listNewPartitions(topic, len(topic.Partitions)-len(added))
	return nil
}

// DeleteTopic removes a topic.
type DeleteTopic struct {
	Topic ids.Topic `cbor:"1,keyasint"`
}

func (r *DeleteTopic) apply(t *transition) error {
	im := t.image
	topic := im.byID[r.Topic]
	if topic == nil {
		return apierr.New(kerr.UnknownTopicID, "no topic has the id %s", r.Topic)
	}
	i := im.findTopic(topic.Name)
	im.TopicList = slices.Delete(im.TopicList, i, i+1)
	delete(im.byName, collisionKey(topic.Name))
	delete(im.byID, topic.ID)
	im.countPartitions(topic.Partitions, -1)
	im.rememberDeletion(topic)
	t.delta.Deleted = append(t.delta.Deleted, topic)
	return nil
}

// DeletedTopic is what is remembered under the name of a deleted topic.
type DeletedTopic struct {
	// DeletionNumber is State.DeletionCount as of this deletion. It decides when the entry is dropped.
	DeletionNumber uint64 `cbor:"1,keyasint"`
	// NextProducerID is the first id that had not been allocated at the deletion.
	NextProducerID ids.Producer `cbor:"2,keyasint"`
	// IDsRecorded says that every deleted topic of this name had its id put in State.DeletedTopicIDs.
	IDsRecorded bool `cbor:"3,keyasint,omitempty"`
}

// Released reports whether a record has taken a partition from a node, by deleting the topic or by a
// reassignment. Only then may the node delete its log. The name counts only for deletions from before ids were
// kept.
func (im *Image) Released(node ids.Node, id ids.Partition, name string) bool {
	if p := im.Partition(id); p != nil {
		return slices.Contains(p.FormerReplicas, node)
	}
	deleted, found := im.DeletedTopics[name]
	return found && !deleted.IDsRecorded || slices.Contains(im.DeletedTopicIDs, id.Topic)
}

func (im *Image) rememberDeletion(topic *Topic) {
	if im.DeletedTopics == nil {
		im.DeletedTopics = map[string]DeletedTopic{}
	}
	im.DeletionCount++
	deleted := DeletedTopic{DeletionNumber: im.DeletionCount, NextProducerID: im.NextProducerID}
	if earlier, found := im.DeletedTopics[topic.Name]; im.Level() >= feature.Durability {
		deleted.IDsRecorded = !found || earlier.IDsRecorded
		im.DeletedTopicIDs = append(im.DeletedTopicIDs[max(len(im.DeletedTopicIDs)+1-deletionsRemembered, 0):], topic.ID)
	}
	im.DeletedTopics[topic.Name] = deleted
	if im.DeletionCount%deletionsRemembered == 0 {
		maps.DeleteFunc(im.DeletedTopics, func(_ string, deleted DeletedTopic) bool {
			return deleted.DeletionNumber+deletionsRemembered <= im.DeletionCount
		})
	}
}
