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

// minimalHeartbeatRequest leaves out every field that has not changed.
func (m *Member) minimalHeartbeatRequest() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: m.options.Group, MemberID: m.membership.ID, InstanceID: m.membership.InstanceID, MemberEpoch: max(m.membership.Epoch, 0), RebalanceTimeoutMillis: -1,
	}
}

// fullHeartbeatRequest has every field. It is sent after a change, and after any failure.
func (m *Member) fullHeartbeatRequest() *kmsg.ConsumerGroupHeartbeatRequest {
	if m.membership.ID == "" && m.client.Versions.Version(kmsg.ConsumerGroupHeartbeat) >= 1 {
		m.membership.ID = fmt.Sprintf("%s-%08x", m.client.Name(), m.client.Rand().Uint32())
	}
	request := m.minimalHeartbeatRequest()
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
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: m.client.Metadata.TopicID(p.Topic), Partitions: []int32{p.Index}})
	}
	return request
}

// consumerGroupHeartbeat sends one heartbeat of KIP-848, and applies any assignment in the response.
func (m *Member) consumerGroupHeartbeat() error {
	request := m.minimalHeartbeatRequest()
	if !m.stable {
		request = m.fullHeartbeatRequest()
	}
	m.stable = false
	answer, err := m.requestCoordinator(request, 0)
	if err != nil {
		m.heartbeatUnanswered = m.heartbeatUnanswered || !errors.Is(err, ErrNotSent)
		return err
	}
	response := answer.(*kmsg.ConsumerGroupHeartbeatResponse)
	if err := m.coordinatorError(response.ErrorCode); err != nil {
		return err
	}
	if response.MemberID != nil {
		m.membership.ID = *response.MemberID
	}
	m.membership.Epoch, m.nextRequestAt = response.MemberEpoch, m.client.Now()+time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond
	if response.Assignment == nil {
		m.stable = true
		return nil
	}

	var assigned []Partition
	for _, topic := range response.Assignment.Topics {
		i := slices.IndexFunc(m.options.Topics, func(name string) bool { return m.client.Metadata.TopicID(name) == topic.TopicID })
		if i < 0 {
			m.nextRequestAt = 0
			return errors.Join(m.client.Metadata.Refresh(m.options.Topics...), kerr.UnknownTopicID)
		}
		for _, index := range topic.Partitions {
			assigned = append(assigned, Partition{m.options.Topics[i], index})
		}
	}
	before := m.owned
	if m.applyAssignment(assigned); !slices.Equal(before, m.owned) {
		m.stable, m.nextRequestAt = false, 0 // The change is acknowledged at once.
	}
	return nil
}
