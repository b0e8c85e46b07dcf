package meta

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// The topics in which the coordinators keep their state.
const (
	OffsetsTopic      = image.OffsetsTopic
	TransactionsTopic = image.TransactionsTopic
)

// IsInternal reports whether a coordinator owns the topic.
func IsInternal(name string) bool { return name == OffsetsTopic || name == TransactionsTopic }

// Default stands for the node's default number of partitions or of replicas.
const Default = -1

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
func (m *Manager) CreateTopic(spec TopicSpec, timeout time.Duration, done func(*Topic, error)) {
	record := &image.CreateTopic{
		Name: spec.Name, ID: m.newTopicID(), Assignment: spec.Assignment, Settings: spec.Settings,
		Partitions: spec.Partitions, ReplicationFactor: spec.ReplicationFactor,
	}
	if spec.Partitions == Default {
		record.Partitions = int32(m.config.Settings.NumPartitions)
	}
	if spec.ReplicationFactor == Default {
		record.ReplicationFactor = int32(cmp.Or(m.config.Settings.DefaultReplicationFactor, m.image.DefaultReplicationFactor()))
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

// validate runs a validate-only request, after this call has returned. Such requests are paced: placing the
// partitions of a large topic takes long, and no Raft log slows down the clients that ask.
func (m *Manager) validate(check func()) {
	m.env.Clock.Soon(func() { m.validations.Run(check) })
}

// newTopicID draws an id that is none of Kafka's reserved ones, and whose
// spelling in base 64 does not start with a dash.
func (m *Manager) newTopicID() (id ids.Topic) {
	binary.BigEndian.PutUint64(id[:], m.env.Rand.Uint64()>>1|1)
	binary.BigEndian.PutUint64(id[8:], m.env.Rand.Uint64())
	return id
}

// DeleteTopic removes a topic.
func (m *Manager) DeleteTopic(id ids.Topic, timeout time.Duration, done func(error)) {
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

// CreatePartitions adds partitions to a topic.
func (m *Manager) CreatePartitions(spec PartitionsSpec, timeout time.Duration, done func(error)) {
	record := &image.CreatePartitions{Topic: spec.Topic, Total: spec.Total, Assignment: spec.Assignment}
	if spec.ValidateOnly {
		m.validate(func() { done(record.Check(m.image)) })
	} else {
		m.submit(&image.Record{CreatePartitions: record}, timeout, done)
	}
}

// ElectLeaders holds a preferred leader election for each partition. With unclean, it instead gives each that
// has no leader the best replica that is running now, which may lose records. Unless err is set, outcomes has
// one for each partition.
func (m *Manager) ElectLeaders(partitions []ids.Partition, unclean bool, timeout time.Duration, done func(outcomes []error, err error)) {
	m.requests.submit(&image.Record{ElectLeaders: &image.ElectLeaders{Partitions: partitions, Unclean: unclean}}, timeout, func(result image.Result, err error) {
		var outcomes []error
		for _, code := range result.Codes {
			outcomes = append(outcomes, kerr.ErrorForCode(code))
		}
		done(outcomes, err)
	})
}

// ReassignPartition starts, redirects or cancels a reassignment. It is done when that is recorded, which is
// long before the reassignment completes.
func (m *Manager) ReassignPartition(r ReassignPartition, timeout time.Duration, done func(error)) {
	m.submit(&image.Record{ReassignPartition: &r}, timeout, done)
}
