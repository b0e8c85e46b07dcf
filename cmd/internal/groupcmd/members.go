package groupcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/base/codec"
	"quipu/core/coordinator/group"
	"quipu/core/coordinator/group/membership"
	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// classicMember is a MemberType of ConsumerGroupDescribe.
const classicMember = 0

// A description is all that is known of a group.
type description struct {
	summary
	Coordinator int32       `json:"coordinator"`
	Assignor    string      `json:"assignor"`
	Rebalance   *rebalance  `json:"last_rebalance"`
	Members     []member    `json:"members"`
	Partitions  []partition `json:"partitions"`
	// Lag sums the partitions whose lag is known.
	Lag int64 `json:"lag"`
	// Only a share group has these: the sums of its partitions, and the settings that were made for it.
	*Unsettled
	Settings map[string]string `json:"settings,omitempty"`
}

type rebalance struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

type member struct {
	ID         string             `json:"member"`
	Instance   *string            `json:"instance"`
	Client     string             `json:"client"`
	Host       string             `json:"host"`
	Partitions map[string][]int32 `json:"partitions"`
	// Idle says that a stable group of consumers has no partition for it.
	Idle bool `json:"idle"`
	// Protocol differs from the group's for a classic member of a consumer group.
	Protocol string `json:"protocol"`
}

func (m *member) name() string { return *cmp.Or(m.Instance, &m.ID) }

// describeMembers asks a group's coordinator about its members. It returns nil if there is no such group.
func describeMembers(ctx context.Context, connection *kgo.Client, name string) (d *description, err error) {
	err = client.Retry(ctx, func() error {
		found := kadm.NewClient(connection).FindGroupCoordinators(ctx, name)[name]
		if found.Err != nil {
			return client.APIError(retryRefusedDial(found.Err), found.ErrMessage)
		}
		// Sent through the client, a request is rebuilt for routing and loses its tag.
		coordinator := connection.Broker(int(found.NodeID))
		d = &description{summary: summary{Group: name}, Coordinator: found.NodeID, Members: []member{}, Partitions: []partition{}}
		if d.describeConsumerGroup(ctx, coordinator) {
			return nil
		}
		if err := d.describeClassicGroup(ctx, coordinator); !errors.Is(err, kerr.GroupIDNotFound) {
			return err
		}
		return d.describeShareGroup(ctx, connection)
	})
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("describing group %q: %w", name, err)
	}
	for i := range d.Members {
		m := &d.Members[i]
		m.Idle = len(m.Partitions) == 0 && d.State == "Stable" && d.Kind == membership.ConsumerProtocol
	}
	slices.SortFunc(d.Members, func(a, b member) int { return cmp.Compare(a.name(), b.name()) })
	return d, nil
}

// describeConsumerGroup sends ConsumerGroupDescribe, and reports whether it succeeded. After any
// error the caller falls back on DescribeGroups, which every broker knows.
func (d *description) describeConsumerGroup(ctx context.Context, coordinator *kgo.Broker) bool {
	request := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{d.Group}}
	request.UnknownTags.Set(group.RebalanceTag, nil)
	response, err := request.RequestWith(ctx, coordinator)
	if err != nil || len(response.Groups) != 1 || response.Groups[0].ErrorCode != 0 {
		return false
	}
	g := &response.Groups[0]
	d.State, d.Protocol, d.Kind, d.Assignor = g.State, string(membership.Consumer), membership.ConsumerProtocol, g.AssignorName
	d.readRebalance(&g.UnknownTags)
	for _, m := range g.Members {
		owned := map[string][]int32{}
		for _, topic := range m.Assignment.TopicPartitions {
			addOwned(owned, topic.Topic, topic.Partitions)
		}
		protocol := d.Protocol
		if response.Version >= 1 && m.MemberType == classicMember {
			protocol = string(membership.Classic)
		}
		d.Members = append(d.Members, member{ID: m.MemberID, Instance: m.InstanceID, Client: m.ClientID, Host: m.ClientHost, Partitions: owned, Protocol: protocol})
	}
	return true
}

func (d *description) describeClassicGroup(ctx context.Context, coordinator *kgo.Broker) error {
	request := &kmsg.DescribeGroupsRequest{Groups: []string{d.Group}}
	request.UnknownTags.Set(group.RebalanceTag, nil)
	response, err := request.RequestWith(ctx, coordinator)
	if err != nil || len(response.Groups) != 1 {
		return client.APIError(kerr.CoordinatorNotAvailable, fmt.Sprintf("node %d gave no answer: %v", d.Coordinator, err))
	}
	g := &response.Groups[0]
	if g.ErrorCode != 0 {
		return client.APIError(kerr.ErrorForCode(g.ErrorCode), *cmp.Or(g.ErrorMessage, new("")))
	}
	if g.State == "Dead" {
		return kerr.GroupIDNotFound
	}
	d.State, d.Protocol, d.Kind, d.Assignor = g.State, string(membership.Classic), g.ProtocolType, g.Protocol
	d.readRebalance(&g.UnknownTags)
	for _, m := range g.Members {
		owned := map[string][]int32{}
		var assignment kmsg.ConsumerMemberAssignment
		if d.Kind == membership.ConsumerProtocol && assignment.ReadFrom(m.MemberAssignment) == nil {
			for _, topic := range assignment.Topics {
				addOwned(owned, topic.Topic, topic.Partitions)
			}
		}
		d.Members = append(d.Members, member{ID: m.MemberID, Instance: m.InstanceID, Client: m.ClientID, Host: m.ClientHost, Partitions: owned, Protocol: d.Protocol})
	}
	return nil
}

func addOwned(owned map[string][]int32, topic string, partitions []int32) {
	if len(partitions) > 0 {
		owned[topic] = slices.Sorted(slices.Values(partitions))
	}
}

func (d *description) readRebalance(tags *kmsg.Tags) {
	tags.Each(func(tag uint32, value []byte) {
		var last membership.Rebalance
		if tag == group.RebalanceTag && codec.Unmarshal(value, &last) == nil {
			d.Rebalance = &rebalance{Time: time.UnixMilli(last.Time), Reason: last.Reason}
		}
	})
}

// fetchCommittedOffsets returns a group's offsets, by topic and partition, and the topics in which
// a Quipu worker has committed. Those of a share group are its start offsets.
func fetchCommittedOffsets(ctx context.Context, connection *kgo.Client, name string, share bool) (offsets map[string]map[int32]int64, workerTopics []string, err error) {
	var answers kadm.OffsetResponses
	err = client.Retry(ctx, func() (err error) {
		if share {
			answers, err = client.StartOffsets(ctx, connection, name)
		} else {
			answers, err = kadm.NewClient(connection).FetchOffsets(ctx, name)
		}
		return cmp.Or(retryRefusedDial(err), answers.Error())
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil, fmt.Errorf("fetching the offsets of group %q: %w", name, client.APIError(err, ""))
	}
	offsets = map[string]map[int32]int64{}
	answers.Each(func(answer kadm.OffsetResponse) {
		if answer.At >= 0 {
			put(offsets, answer.Topic, answer.Partition, answer.At)
		}
		if strings.HasPrefix(answer.Metadata, delivery.MetadataPrefix) && !deadletter.IsReplayTopic(name, answer.Topic) {
			workerTopics = append(workerTopics, answer.Topic)
		}
	})
	return offsets, slices.Compact(slices.Sorted(slices.Values(workerTopics))), nil
}

func put[V any](into map[string]map[int32]V, topic string, partition int32, value V) {
	if into[topic] == nil {
		into[topic] = map[int32]V{}
	}
	into[topic][partition] = value
}
