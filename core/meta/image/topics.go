package image

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/feature"
	"quipu/core/ids"
	"quipu/core/refusal"
	"quipu/core/settings"
)

const (
	// MaxTopicName is Kafka's limit.
	MaxTopicName = 249
	// MaxTopicPartitions keeps one mistyped number from filling every node's memory.
	MaxTopicPartitions = 100_000
	// MaxPartitions is for the whole cluster. At it, an image takes about 50 MB.
	MaxPartitions = 200_000
	// keptGraves is how many deletions back a name is remembered, at the least.
	keptGraves = 10_000
)

// CheckTopicName says why no topic can have the name, if none can.
func CheckTopicName(name string) error {
	illegal := func(c rune) bool {
		return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-", c)
	}
	switch {
	case name == "" || name == "." || name == "..":
		return refusal.New(kerr.InvalidTopicException, "a topic cannot be named %q", name)
	case len(name) > MaxTopicName:
		return refusal.New(kerr.InvalidTopicException, "a topic name has at most %d characters, not %d", MaxTopicName, len(name))
	case strings.ContainsFunc(name, illegal):
		return refusal.New(kerr.InvalidTopicException, "topic name %q has a character other than ASCII letters, digits, '.', '_' and '-'", name)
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
		return nil, refusal.New(kerr.TopicAlreadyExists, "topic %q already exists", r.Name)
	case other != nil:
		return nil, refusal.New(kerr.InvalidTopicException, "topic %q collides with topic %q: '.' and '_' count as the same", r.Name, other.Name)
	case t.image.byID[r.ID] != nil:
		return nil, refusal.New(kerr.InvalidRequest, "topic id %s is in use", r.ID)
	}
	if err := settings.CheckTopicSettings(r.Settings); err != nil {
		return nil, refusal.New(kerr.InvalidConfig, "%v", err)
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
		return nil, refusal.New(kerr.InvalidPartitions, "a topic needs at least 1 partition, not %d", count)
	}
	topic := &Topic{Name: r.Name, ID: r.ID, Settings: r.Settings, policy: t.image.policyFor(r.Settings)}
	topic.InheritedBelow = t.image.Graves[r.Name].NextProducer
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
	t.image.index(topic)
	t.announce(topic, 0)
	return nil
}

// announce lists a topic's partitions, from an index on, as changed.
func (t *transition) announce(topic *Topic, from int) {
	for i := from; i < len(topic.Partitions); i++ {
		t.change.Partitions = append(t.change.Partitions, ids.Partition{Topic: topic.ID, Index: int32(i)})
	}
}

// newPartitions makes partitions for a topic, but does not add them to it.
func (t *transition) newPartitions(topic *Topic, count, factor int, assignment [][]ids.Node) ([]*Partition, error) {
	if total := len(topic.Partitions) + count; total > MaxTopicPartitions {
		return nil, refusal.New(kerr.InvalidPartitions, "a topic has at most %d partitions, not %d", MaxTopicPartitions, total)
	}
	if t.image.partitions+count > MaxPartitions {
		return nil, refusal.New(kerr.PolicyViolation, "a cluster has at most %d partitions, and this one has %d: there is no room for %d more",
			MaxPartitions, t.image.partitions, count)
	}
	var err error
	if len(assignment) > 0 {
		err = checkAssignment(t.image, assignment, factor)
	} else {
		assignment, err = place(t.image, topic, count, factor)
	}
	if err != nil {
		return nil, err
	}
	partitions := make([]*Partition, count)
	for i, replicas := range assignment {
		// Every replica has all of an empty log, so each starts in the ISR,
		// and those that are away leave it in the usual manner.
		d := t.newDraft(topic, Partition{Replicas: replicas, ISR: replicas, LossEpoch: ids.NoEpoch})
		d.setISR(filter(replicas, func(n ids.Node) bool { return t.image.Node(n).Available() }))
		d.Leader = d.ISR[0]
		partitions[i] = new(d.Partition)
	}
	return partitions, nil
}

// AddPartitions makes a topic larger.
type AddPartitions struct {
	Topic ids.Topic `cbor:"1,keyasint"`
	// Total is how many partitions the topic is to have.
	Total int32 `cbor:"2,keyasint"`
	// Assignment, unless empty, lists the replicas of each new partition.
	Assignment [][]ids.Node `cbor:"3,keyasint,omitempty"`
}

// Check says why the record would be refused now, if it would.
func (r *AddPartitions) Check(im *Image) error {
	_, err := r.plan(&transition{image: im})
	return err
}

func (r *AddPartitions) plan(t *transition) ([]*Partition, error) {
	topic := t.image.byID[r.Topic]
	if topic == nil {
		return nil, refusal.New(kerr.UnknownTopicOrPartition, "the topic does not exist")
	}
	count := int(r.Total) - len(topic.Partitions)
	if count < 1 {
		return nil, refusal.New(kerr.InvalidPartitions, "topic %q already has %d partitions, so %d would not be an increase",
			topic.Name, len(topic.Partitions), r.Total)
	}
	if len(r.Assignment) > 0 && len(r.Assignment) != count {
		return nil, refusal.New(kerr.InvalidReplicaAssignment, "%d partitions are to be added, but replicas are given for %d", count, len(r.Assignment))
	}
	return t.newPartitions(topic, count, len(topic.Partitions[0].Target()), r.Assignment)
}

func (r *AddPartitions) apply(t *transition) error {
	added, err := r.plan(t)
	if err != nil {
		return err
	}
	topic := t.image.byID[r.Topic]
	topic.Partitions = append(topic.Partitions, added...)
	t.image.count(added, 1)
	t.announce(topic, len(topic.Partitions)-len(added))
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
		return refusal.New(kerr.UnknownTopicID, "no topic has the id %s", r.Topic)
	}
	i := im.findTopic(topic.Name)
	im.TopicList = slices.Delete(im.TopicList, i, i+1)
	delete(im.byName, collisionKey(topic.Name))
	delete(im.byID, topic.ID)
	im.count(topic.Partitions, -1)
	im.bury(topic)
	t.change.Deleted = append(t.change.Deleted, topic)
	return nil
}

// Grave is what is remembered of a deleted topic, for one that takes its name.
type Grave struct {
	Number uint64 `cbor:"1,keyasint"`
	// NextProducer is the first id that had not been allocated at the deletion.
	NextProducer ids.Producer `cbor:"2,keyasint"`
	// Listed says that every deleted topic of this name had its id put in DeletedTopics.
	Listed bool `cbor:"3,keyasint,omitempty"`
}

// Released reports whether a recorded decision has taken a partition from a node: the topic's
// deletion, or a move. The name counts only for deletions from before ids were kept.
func (im *Image) Released(node ids.Node, id ids.Partition, name string) bool {
	if p := im.Partition(id); p != nil {
		return slices.Contains(p.Former, node)
	}
	grave, buried := im.Graves[name]
	return buried && !grave.Listed || slices.Contains(im.DeletedTopics, id.Topic)
}

func (im *Image) bury(topic *Topic) {
	if im.Graves == nil {
		im.Graves = map[string]Grave{}
	}
	im.Deletions++
	grave := Grave{Number: im.Deletions, NextProducer: im.NextProducer}
	if earlier, buried := im.Graves[topic.Name]; im.Level() >= feature.Durability {
		grave.Listed = !buried || earlier.Listed
		im.DeletedTopics = append(im.DeletedTopics[max(len(im.DeletedTopics)+1-keptGraves, 0):], topic.ID)
	}
	im.Graves[topic.Name] = grave
	if im.Deletions%keptGraves == 0 {
		maps.DeleteFunc(im.Graves, func(_ string, grave Grave) bool { return grave.Number+keptGraves <= im.Deletions })
	}
}
