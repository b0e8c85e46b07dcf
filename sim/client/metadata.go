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

// Leader is where the client believes a partition to be.
type Leader struct {
	// Address is empty if it knows of no leader.
	Address string
	// Epoch is -1 if it does not know that.
	Epoch   int32
	TopicID TopicID
}

// CoordinatorKind is what a coordinator's key names.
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

// Metadata is what a client has heard of leaders and coordinators. Any of it may be out of date.
type Metadata struct {
	client       *Client
	topics       map[string]*topicMetadata
	coordinators map[coordinatorKey]string
}

type topicMetadata struct {
	id      TopicID
	leaders []Leader
}

func newMetadata(c *Client) Metadata {
	return Metadata{client: c, topics: map[string]*topicMetadata{}, coordinators: map[coordinatorKey]string{}}
}

func joinAddress(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// Leader gives what is known of a partition's leader, without asking.
func (k *Metadata) Leader(p Partition) Leader {
	if t := k.topics[p.Topic]; t != nil && int(p.Index) < len(t.leaders) {
		return t.leaders[p.Index]
	}
	return Leader{Epoch: -1}
}

// Partitions lists a topic's partitions, as far as they are known.
func (k *Metadata) Partitions(name string) []Partition {
	var all []Partition
	if t := k.topics[name]; t != nil {
		for i := range t.leaders {
			all = append(all, Partition{name, int32(i)})
		}
	}
	return all
}

// TopicID gives the id under which a topic was last seen.
func (k *Metadata) TopicID(name string) TopicID { return k.Leader(Partition{Topic: name}).TopicID }

// invalidateLeader forgets a leader that has failed the client, but not its epoch.
func (k *Metadata) invalidateLeader(p Partition, failed Leader) {
	if failed.Address != "" && k.Leader(p) == failed {
		k.topics[p.Topic].leaders[p.Index].Address = ""
	}
}

// Refresh asks any broker about some topics, once.
func (k *Metadata) Refresh(topics ...string) error {
	return k.RefreshFrom(k.client.AnyBroker(), topics...)
}

// RefreshFrom asks one broker about some topics, once. A topic that it does not
// know is an error, after the others have been learned.
func (k *Metadata) RefreshFrom(address string, topics ...string) error {
	if err := k.client.Versions.Handshake(); err != nil {
		return err
	}
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = k.client.options.AutoCreate
	if k.client.options.AutoCreate || k.client.Versions.Version(kmsg.Metadata) >= metadataWithAutoCreateFlag {
		for _, name := range topics {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
	}
	answer, err := k.client.Request(address, request)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.MetadataResponse)
	for _, name := range topics {
		i := slices.IndexFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.Topic != nil && *t.Topic == name })
		if i < 0 {
			err = kerr.UnknownTopicOrPartition
		} else if code := response.Topics[i].ErrorCode; code != 0 {
			err = kerr.ErrorForCode(code)
		} else {
			k.updateTopic(name, &response.Topics[i], response)
		}
	}
	return err
}

func (k *Metadata) updateTopic(name string, heard *kmsg.MetadataResponseTopic, response *kmsg.MetadataResponse) {
	t := k.topics[name]
	if t == nil || t.id != heard.TopicID {
		t = &topicMetadata{id: heard.TopicID}
		k.topics[name] = t
	}
	for _, p := range heard.Partitions {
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
		// A broker that is behind must not lead the client back to an old leader.
		if leader.Epoch >= t.leaders[p.Partition].Epoch {
			t.leaders[p.Partition] = leader
		}
	}
}

// refreshMissingLeaders asks once about the topics of those partitions that lack a leader.
// It backs off if some still do.
func (k *Metadata) refreshMissingLeaders(partitions []Partition) {
	lacking := func() (topics []string) {
		for _, p := range partitions {
			if k.Leader(p).Address == "" && !slices.Contains(topics, p.Topic) {
				topics = append(topics, p.Topic)
			}
		}
		return topics
	}
	if topics := lacking(); len(topics) > 0 {
		if k.Refresh(topics...) != nil || len(lacking()) > 0 {
			k.client.Backoff()
		} else {
			k.client.ResetBackoff()
		}
	}
}

// Coordinator gives the address of a key's coordinator. If it has none in mind, it asks once.
func (k *Metadata) Coordinator(kind CoordinatorKind, key string) (string, error) {
	if address, ok := k.coordinators[coordinatorKey{kind, key}]; ok {
		return address, nil
	}
	if kind != GroupCoordinator {
		k.client.Versions.AtLeast(kmsg.FindCoordinator, 1)
	}
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorType, request.CoordinatorKey, request.CoordinatorKeys = int8(kind), key, []string{key}
	answer, err := k.client.RequestAny(request)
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
			k.client.ReportBadResponse("FindCoordinator for %q failed: %w", key, err)
		}
		return "", err
	}
	k.coordinators[coordinatorKey{kind, key}] = address
	return address, nil
}

// ForgetCoordinator is for when a coordinator says that it is none.
func (k *Metadata) ForgetCoordinator(kind CoordinatorKind, key string) {
	delete(k.coordinators, coordinatorKey{kind, key})
}

// RequestCoordinator asks a key's coordinator, once, and forgets it if no answer comes.
func (k *Metadata) RequestCoordinator(kind CoordinatorKind, key string, request kmsg.Request) (kmsg.Response, error) {
	address, err := k.Coordinator(kind, key)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	response, err := k.client.Request(address, request)
	if err != nil {
		k.ForgetCoordinator(kind, key)
	}
	return response, err
}
