package sharemember

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/coordinator/share"
)

const (
	// The member epochs with which a member joins, and leaves.
	joinEpoch, leaveEpoch = 0, -1
	// The leaders are looked up every lookUpInterval, and after an error as soon as minInterval allows.
	lookUpInterval, minInterval = time.Second, 100 * time.Millisecond
	// These bound one request, which may have gone to a node that hangs.
	lookUpTimeout, heartbeatTimeout = 2 * time.Second, 10 * time.Second
)

// A Group is a share group, and the settings that it gets if it is new.
type Group struct {
	ID string
	// Preferred settings are left out if the cluster's limits do not allow them.
	Required, Preferred map[string]string
}

// An UnusableGroupError says that the group cannot be had as a share group with its settings, however often that is tried.
type UnusableGroupError struct{ error }

// Create makes the group unless it exists. Settings that someone has given it already stay.
func (g Group) Create(ctx context.Context, client *kgo.Client) error {
	all := map[string]string{}
	maps.Copy(all, g.Preferred)
	maps.Copy(all, g.Required)
	err := g.createWith(ctx, client, all)
	if errors.Is(err, kerr.InvalidRequest) {
		err = g.createWith(ctx, client, g.Required)
	}
	return err
}

func (g Group) createWith(ctx context.Context, client *kgo.Client, settings map[string]string) error {
	request := kmsg.NewPtrShareGroupHeartbeatRequest()
	request.GroupID, request.MemberID, request.MemberEpoch = g.ID, "creator", leaveEpoch
	request.UnknownTags.Set(share.CreateTag, codec.Marshal(settings))
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	echoed := false
	response.UnknownTags.Each(func(tag uint32, _ []byte) { echoed = echoed || tag == share.CreateTag })
	switch err := apiError(response.ErrorCode, response.ErrorMessage); {
	case errors.Is(err, kerr.GroupIDNotFound):
		return UnusableGroupError{fmt.Errorf("group %q cannot be a queue, since it is a consumer group or the cluster is not Quipu: name another group, or delete that one: %w", g.ID, err)}
	case err == nil && !echoed, errors.Is(err, kerr.UnknownMemberID):
		return UnusableGroupError{errors.New("a queue keeps order by key, which this cluster's share groups cannot: it needs Quipu")}
	default:
		return err
	}
}

func apiError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil && *message != "" && *message != err.Error() {
		return fmt.Errorf("%s: %w", *message, err)
	}
	return err
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// pause waits for an interval or a signal, and reports whether the member is still open.
func (m *Member) pause(interval time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(minInterval):
	case <-m.ctx.Done():
	}
	select {
	case <-time.After(interval - minInterval):
	case <-wake:
	case <-m.ctx.Done():
	}
	return m.ctx.Err() == nil
}

func (m *Member) heartbeatRequest(epoch int32) *kmsg.ShareGroupHeartbeatRequest {
	request := kmsg.NewPtrShareGroupHeartbeatRequest()
	request.GroupID, request.MemberID, request.MemberEpoch = m.Group.ID, m.id, epoch
	return request
}

// sendHeartbeats keeps the member in its group. Locks belong to sessions, so they outlast a membership that is lost.
func (m *Member) sendHeartbeats() {
	for epoch := int32(joinEpoch); ; {
		response, err := m.heartbeat(epoch)
		interval := maxRetryPause / 2
		switch {
		case err == nil:
			epoch, interval = response.MemberEpoch, time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond
			if response.Assignment != nil {
				m.post(func() { m.handleAssignment(response.Assignment) })
			}
		case epoch != joinEpoch && (errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedMemberEpoch) || errors.Is(err, kerr.GroupIDNotFound)):
			epoch, interval = joinEpoch, 0
		case m.ctx.Err() == nil:
			m.client.ForceMetadataRefresh() // so that the client forgets a coordinator that has died
			m.Failed("", err)
		}
		if !m.pause(interval, m.heartbeatNow) {
			return
		}
	}
}

func (m *Member) heartbeat(epoch int32) (*kmsg.ShareGroupHeartbeatResponse, error) {
	ctx, cancel := context.WithTimeout(m.ctx, heartbeatTimeout)
	defer cancel()
	// If the group has been deleted, joining would make it again with the cluster's defaults, and skip the backlog.
	if epoch == joinEpoch {
		if err := m.Group.Create(ctx, m.client); err != nil {
			return nil, err
		}
	}
	request := m.heartbeatRequest(epoch)
	request.SubscribedTopicNames = m.Topics()
	response, err := request.RequestWith(ctx, m.client)
	if err != nil {
		return nil, err
	}
	return response, apiError(response.ErrorCode, response.ErrorMessage)
}

func (m *Member) handleAssignment(assignment *kmsg.ShareGroupHeartbeatResponseAssignment) {
	m.assigned = map[partition]bool{}
	for _, topic := range assignment.TopicPartitions {
		for _, index := range topic.Partitions {
			m.assigned[partition{topic.TopicID, index}] = true
		}
	}
	m.placePartitions()
}

func (m *Member) followLeaders() {
	for {
		request := kmsg.NewPtrMetadataRequest()
		for _, name := range m.Topics() {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
		ctx, cancel := context.WithTimeout(m.ctx, lookUpTimeout)
		response, err := request.RequestWith(ctx, m.client)
		if cancel(); err == nil {
			m.post(func() { m.handleMetadata(response) })
		} else if m.ctx.Err() == nil {
			m.Failed("", fmt.Errorf("the cluster does not answer: %w", err))
		}
		if !m.pause(lookUpInterval, m.lookUpNow) {
			return
		}
	}
}

func (m *Member) handleMetadata(response *kmsg.MetadataResponse) {
	m.leaders = map[partition]int32{}
	for _, topic := range response.Topics {
		if topic.Topic == nil {
			continue
		}
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			m.Failed(*topic.Topic, err)
			continue
		}
		m.names[topic.TopicID] = *topic.Topic
		for _, listed := range topic.Partitions {
			p := partition{topic.TopicID, listed.Partition}
			if m.leaders[p] = listed.Leader; !m.assigned[p] {
				signal(m.heartbeatNow) // a new partition need not wait for the heartbeat interval
			}
		}
	}
	m.placePartitions()
}
