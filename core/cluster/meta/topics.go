package meta

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
)

// The topics in which the coordinators keep their state.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// IsInternal reports whether a coordinator owns the topic.
func IsInternal(name string) bool { return name == OffsetsTopic || name == TransactionsTopic }

// Default stands for the node's default number of partitions or of replicas.
const Default = -1

// defaultReplicas is the replication factor unless there are fewer voters.
const defaultReplicas = 3

// TopicSpec describes a topic to be made.
type TopicSpec struct {
	Name string
	// Partitions and ReplicationFactor may be Default. They do not count if
	// there is an Assignment, which lists each partition's replicas.
	Partitions, ReplicationFactor int32
	Assignment                    [][]ids.Node
	Settings                      map[string]string
	// ValidateOnly gives the topic as it would be, and makes nothing.
	ValidateOnly bool
}

// CreateTopic makes a topic.
func (m *Member) CreateTopic(spec TopicSpec, timeout time.Duration, done func(*Topic, error)) {
	record := &image.CreateTopic{
		Name: spec.Name, ID: m.newTopicID(), Assignment: spec.Assignment, Settings: spec.Settings,
		Partitions: spec.Partitions, ReplicationFactor: spec.ReplicationFactor,
	}
	if spec.Partitions == Default {
		record.Partitions = int32(m.config.Settings.NumPartitions)
	}
	if spec.ReplicationFactor == Default {
		record.ReplicationFactor = int32(cmp.Or(m.config.Settings.DefaultReplicationFactor, min(defaultReplicas, max(len(m.config.Voters), 1))))
	}
	if spec.ValidateOnly {
		m.validate(func() {
			topic, err := record.Plan(m.image)
			m.ExplainLevelError(err, func(err error) { done(topic, err) })
		})
		return
	}
	deadline := m.env.Clock.Now() + timeout
	m.lifecycle.awaitVoters(timeout/2, func() {
		m.submit(&image.Record{CreateTopic: record}, deadline-m.env.Clock.Now(), func(err error) {
			topic := m.image.TopicByID(record.ID)
			if err != nil {
				done(nil, err)
			} else if topic == nil {
				done(nil, apierr.New(kerr.UnknownTopicOrPartition, "topic %q was made, and has been deleted since", spec.Name))
			} else {
				m.env.Log.Info("made a topic", "topic", topic.Name, "partitions", len(topic.Partitions), "replicas", len(topic.Partitions[0].Replicas))
				done(topic, nil)
			}
		})
	})
}

// validate runs a check that makes no change, after this call has returned. To place the
// partitions of a large topic takes long, and no Raft log holds back those who ask.
func (m *Member) validate(check func()) {
	m.env.Clock.Soon(func() { m.validations.Run(check) })
}

// newTopicID draws an id that is none of Kafka's reserved ones, and whose
// spelling in base 64 does not start with a dash.
func (m *Member) newTopicID() (id ids.Topic) {
	binary.BigEndian.PutUint64(id[:], m.env.Rand.Uint64()>>1|1)
	binary.BigEndian.PutUint64(id[8:], m.env.Rand.Uint64())
	return id
}

func (m *Member) submit(record *image.Record, timeout time.Duration, done func(error)) {
	m.requests.submit(record, timeout, func(_ image.Result, err error) { m.ExplainLevelError(err, done) })
}

// DeleteTopic removes a topic.
func (m *Member) DeleteTopic(id ids.Topic, timeout time.Duration, done func(error)) {
	topic := m.image.TopicByID(id)
	m.submit(&image.Record{DeleteTopic: &image.DeleteTopic{Topic: id}}, timeout, func(err error) {
		if err == nil && topic != nil {
			m.env.Log.Info("deleted a topic", "topic", topic.Name)
		}
		done(err)
	})
}

// PartitionsSpec describes partitions to be added to a topic.
type PartitionsSpec struct {
	Topic ids.Topic
	// Total is how many partitions the topic is to have.
	Total int32
	// Assignment, unless empty, lists the replicas of each new partition.
	Assignment   [][]ids.Node
	ValidateOnly bool
}

// CreatePartitions makes a topic larger.
func (m *Member) CreatePartitions(growth PartitionsSpec, timeout time.Duration, done func(error)) {
	record := &image.CreatePartitions{Topic: growth.Topic, Total: growth.Total, Assignment: growth.Assignment}
	if growth.ValidateOnly {
		m.validate(func() { done(record.Check(m.image)) })
	} else {
		m.submit(&image.Record{CreatePartitions: record}, timeout, done)
	}
}

// ConfigChange describes changes to the settings of one resource.
type ConfigChange struct {
	Resource Resource
	Edits    []Edit
	// Replace first drops all that the resource has set.
	Replace      bool
	ValidateOnly bool
}

// AlterConfigs makes all of the edits, or none.
func (m *Member) AlterConfigs(c ConfigChange, timeout time.Duration, done func(error)) {
	inherited, err := m.inheritedLists(c)
	record := &image.AlterConfigs{Resource: c.Resource, Edits: c.Edits, Replace: c.Replace, Inherited: inherited}
	switch {
	case err != nil:
		m.validate(func() { done(err) })
	case c.ValidateOnly:
		m.validate(func() { m.ExplainLevelError(record.Check(m.image), done) })
	default:
		m.submit(&image.Record{AlterConfigs: record}, timeout, done)
	}
}

// inheritedLists finds what the lists that are edited hold where the resource
// does not set them. That may depend on how this node was started, so the
// record has to carry it.
func (m *Member) inheritedLists(c ConfigChange) (map[string]string, error) {
	find, layers := settings.Nodes.Find, settings.Layers{m.config.Settings.Started()}
	switch c.Resource.Kind {
	case TopicResource:
		find, layers = settings.Topics.Find, settings.Layers{{Source: settings.FromCluster, Values: m.image.DefaultsFor(m.config.Node)}, layers[0]}
	case NodeResource:
		layers = settings.Layers{{Source: settings.FromCluster, Values: m.image.Defaults}, layers[0]}
	case GroupResource:
		find = settings.Groups.Find
	}
	inherited := map[string]string{}
	for _, edit := range c.Edits {
		if edit.Op != Append && edit.Op != Subtract {
			continue
		}
		setting, err := find(edit.Name)
		if err != nil {
			return nil, apierr.New(kerr.InvalidConfig, "%v", err)
		}
		if setting.Values.Type != settings.List {
			return nil, apierr.New(kerr.InvalidConfig, "%s is not a list, so nothing can be appended to it or subtracted from it", edit.Name)
		}
		inherited[edit.Name] = layers.Value(setting)
	}
	return inherited, nil
}

// ElectLeaders gives each partition to its first replica. With unclean, it instead
// gives each that has no leader to the best replica that is running now, which
// may lose records. Unless err is set, outcomes has one for each partition.
func (m *Member) ElectLeaders(partitions []ids.Partition, unclean bool, timeout time.Duration, done func(outcomes []error, err error)) {
	m.requests.submit(&image.Record{ElectLeaders: &image.ElectLeaders{Partitions: partitions, Unclean: unclean}}, timeout, func(result image.Result, err error) {
		var outcomes []error
		for _, code := range result.Codes {
			outcomes = append(outcomes, kerr.ErrorForCode(code))
		}
		done(outcomes, err)
	})
}
