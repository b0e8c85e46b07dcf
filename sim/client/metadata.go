package client

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Partition names a partition as applications do.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Compare orders partitions by topic and index.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}

// TopicID tells a topic from an earlier one of the same name. It is zero for a
// client whose versions are too old to know.
type TopicID = [16]byte

// Leader is the broker that the client believes to lead a partition.
type Leader struct {
	// Address is empty if the client knows of no leader.
	Address string
	// Epoch is the leader epoch, or -1 if the client does not know it.
	Epoch   int32
	TopicID TopicID
}

// CoordinatorKind is the key type of FindCoordinator.
type CoordinatorKind int8

// The kinds, by their numbers in FindCoordinator.
const (
	GroupCoordinator CoordinatorKind = iota
	TransactionCoordinator
)

type coordinatorKey struct {
	kind CoordinatorKind
	key  string
}

// Metadata is a client's cache of leaders and coordinators. Any of it may be out of date.
type Metadata struct {
	client       *Client
	topics       map[string]*topicMetadata
	coordinators map[coordinatorKey]string
	// brokers has the address of each node that any answer has listed.
	brokers map[int32]string
}

type topicMetadata struct {
	id      TopicID
	leaders []Leader
}

func newMetadata(c *Client) Metadata {
	return Metadata{client: c, topics: map[string]*topicMetadata{}, coordinators: map[coordinatorKey]string{}, brokers: map[int32]string{}}
}

func joinAddress(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// Leader returns a partition's cached leader. It sends no request.
func (m *Metadata) Leader(p Partition) Leader {
	if t := m.topics[p.Topic]; t != nil && int(p.Index) < len(t.leaders) {
		return t.leaders[p.Index]
	}
	return Leader{Epoch: -1}
}

// Partitions lists a topic's partitions, as far as they are known.
func (m *Metadata) Partitions(name string) []Partition {
	var all []Partition
	if t := m.topics[name]; t != nil {
		for i := range t.leaders {
			all = append(all, Partition{name, int32(i)})
		}
	}
	return all
}

// TopicID returns the id under which a topic was last seen.
func (m *Metadata) TopicID(name string) TopicID { return m.Leader(Partition{Topic: name}).TopicID }

// invalidateLeader forgets a leader after a request to it has failed, unless a newer one is already known.
// It keeps the epoch, by which updateTopic tells stale metadata.
func (m *Metadata) invalidateLeader(p Partition, failed Leader) {
	if failed.Address != "" && m.Leader(p) == failed {
		m.topics[p.Topic].leaders[p.Index].Address = ""
	}
}

// Refresh is RefreshFrom with any broker.
func (m *Metadata) Refresh(topics ...string) error {
	return m.RefreshFrom(m.client.AnyBroker(), topics...)
}

// RefreshFrom sends one Metadata request for some topics. A topic that the broker does not
// know is an error, and the others are still cached.
func (m *Metadata) RefreshFrom(address string, topics ...string) error {
	if err := m.client.Versions.Handshake(); err != nil {
		return err
	}
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = m.client.options.AutoCreate
	if m.client.options.AutoCreate || m.client.Versions.Version(kmsg.Metadata) >= metadataWithAutoCreateFlag {
		for _, name := range topics {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
	}
	answer, err := m.client.Request(address, request)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.MetadataResponse)
	for _, broker := range response.Brokers {
		m.brokers[broker.NodeID] = joinAddress(broker.Host, broker.Port)
	}
	for _, name := range topics {
		i := slices.IndexFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.Topic != nil && *t.Topic == name })
		if i < 0 {
			err = kerr.UnknownTopicOrPartition
		} else if code := response.Topics[i].ErrorCode; code != 0 {
			err = kerr.ErrorForCode(code)
		} else {
			m.updateTopic(name, &response.Topics[i], response)
		}
	}
	return err
}

func (m *Metadata) updateTopic(name string, topic *kmsg.MetadataResponseTopic, response *kmsg.MetadataResponse) {
	t := m.topics[name]
	if t == nil || t.id != topic.TopicID {
		t = &topicMetadata{id: topic.TopicID}
		m.topics[name] = t
	}
	for _, p := range topic.Partitions {
		for int(p.Partition) >= len(t.leaders) {
			t.leaders = append(t.leaders, Leader{Epoch: -1, TopicID: t.id})
		}
		leader := Leader{Epoch: -1, TopicID: t.id}
		if response.Version >= metadataWithEpochs {
			leader.Epoch = p.LeaderEpoch
		}
		for _, broker := range response.Brokers {
			if broker.NodeID == p.Leader {
				leader.Address = joinAddress(broker.Host, broker.Port)
			}
		}
		// A broker that is behind must not send the client back to an old leader (KIP-320).
		if leader.Epoch >= t.leaders[p.Partition].Epoch {
			t.leaders[p.Partition] = leader
		}
	}
}

// refreshMissingLeaders sends one Metadata request if any of the partitions has no known leader.
// It backs off if one still has none.
func (m *Metadata) refreshMissingLeaders(partitions []Partition) {
	lacking := func() (topics []string) {
		for _, p := range partitions {
			if m.Leader(p).Address == "" && !slices.Contains(topics, p.Topic) {
				topics = append(topics, p.Topic)
			}
		}
		return topics
	}
	if topics := lacking(); len(topics) > 0 {
		if m.Refresh(topics...) != nil || len(lacking()) > 0 {
			m.client.Backoff()
		} else {
			m.client.ResetBackoff()
		}
	}
}

// Coordinator returns the address of a key's coordinator. If none is cached, it sends one FindCoordinator.
func (m *Metadata) Coordinator(kind CoordinatorKind, key string) (string, error) {
	if address, ok := m.coordinators[coordinatorKey{kind, key}]; ok {
		return address, nil
	}
	if kind != GroupCoordinator {
		m.client.Versions.AtLeast(kmsg.FindCoordinator, 1)
	}
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorType, request.CoordinatorKey, request.CoordinatorKeys = int8(kind), key, []string{key}
	answer, err := m.client.RequestAny(request)
	if err != nil {
		return "", err
	}
	response := answer.(*kmsg.FindCoordinatorResponse)
	code, address := response.ErrorCode, joinAddress(response.Host, response.Port)
	for _, found := range response.Coordinators {
		code, address = found.ErrorCode, joinAddress(found.Host, found.Port)
	}
	if err := kerr.ErrorForCode(code); err != nil {
		if !Retriable(err) {
			m.client.ReportBadResponse("FindCoordinator for %q failed: %w", key, err)
		}
		return "", err
	}
	m.coordinators[coordinatorKey{kind, key}] = address
	return address, nil
}

// ForgetCoordinator drops a cached coordinator, as after NOT_COORDINATOR.
func (m *Metadata) ForgetCoordinator(kind CoordinatorKind, key string) {
	delete(m.coordinators, coordinatorKey{kind, key})
}

// RequestCoordinator sends one request to a key's coordinator, and forgets that coordinator if no response comes.
func (m *Metadata) RequestCoordinator(kind CoordinatorKind, key string, request kmsg.Request) (kmsg.Response, error) {
	address, err := m.Coordinator(kind, key)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	response, err := m.client.Request(address, request)
	if err != nil {
		m.ForgetCoordinator(kind, key)
	}
	return response, err
}
