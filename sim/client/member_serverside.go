package client

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// beatRequest is a heartbeat that says nothing new.
func (m *Member) beatRequest() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: m.options.Group, MemberID: m.me.ID, InstanceID: m.me.Instance, MemberEpoch: max(m.me.Epoch, 0), RebalanceTimeoutMillis: -1,
	}
}

// fullBeatRequest says everything: after a change, and after any failure.
func (m *Member) fullBeatRequest() *kmsg.ConsumerGroupHeartbeatRequest {
	if m.me.ID == "" && m.client.Versions.Version(kmsg.ConsumerGroupHeartbeat) >= 1 {
		m.me.ID = fmt.Sprintf("%s-%08x", m.client.Name(), m.client.Rand().Uint32())
	}
	request := m.beatRequest()
	request.RebalanceTimeoutMillis = int32(m.options.RebalanceTimeout.Milliseconds())
	if m.options.Assignor != "" {
		request.ServerAssignor = &m.options.Assignor
	}
	if m.options.ByPattern {
		request.SubscribedTopicRegex = new(strings.Join(m.options.Topics, "|"))
	} else {
		request.SubscribedTopicNames = m.options.Topics
	}
	request.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for _, p := range m.owned {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: m.client.Cluster.TopicID(p.Topic), Partitions: []int32{p.Index}})
	}
	return request
}

func (m *Member) beat() error {
	request := m.beatRequest()
	if !m.settled {
		request = m.fullBeatRequest()
	}
	m.settled = false
	answer, err := m.ask(request, 0)
	if err != nil {
		m.haunted = m.haunted || !errors.Is(err, ErrNotSent)
		return err
	}
	response := answer.(*kmsg.ConsumerGroupHeartbeatResponse)
	if err := m.outcome(response.ErrorCode); err != nil {
		return err
	}
	if response.MemberID != nil {
		m.me.ID = *response.MemberID
	}
	m.me.Epoch, m.due = response.MemberEpoch, m.client.Now()+time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond
	if response.Assignment == nil {
		m.settled = true
		return nil
	}

	var assigned []Partition
	for _, topic := range response.Assignment.Topics {
		i := slices.IndexFunc(m.options.Topics, func(name string) bool { return m.client.Cluster.TopicID(name) == topic.TopicID })
		if i < 0 {
			m.due = 0
			return errors.Join(m.client.Cluster.Refresh(m.options.Topics...), kerr.UnknownTopicID)
		}
		for _, index := range topic.Partitions {
			assigned = append(assigned, Partition{m.options.Topics[i], index})
		}
	}
	before := m.owned
	if m.adopt(assigned); !slices.Equal(before, m.owned) {
		m.settled, m.due = false, 0 // The change is acknowledged at once.
	}
	return nil
}
