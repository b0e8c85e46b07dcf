package load

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// shareVersion is that of ShareFetch and ShareAcknowledge in Kafka 4.1.
	shareVersion = 1
	// maxPollRecords and shareFetchBytes are the defaults of Kafka's share consumer.
	maxPollRecords, shareFetchBytes = 500, 50 << 20
	// finalEpoch closes a share session, or leaves a group.
	finalEpoch = -1
)

var acceptAll = []int8{1}

type acquiredRange = kmsg.ShareFetchResponseTopicPartitionAcquiredRecord

// shareGroup reads a topic's one partition.
type shareGroup struct {
	topic      *topic
	name       string
	byKey      bool
	members    []*shareMember
	deliveries *deliveries
}

// configure sets the group's settings, or deletes them.
func (g *shareGroup) configure(ctx context.Context, op kmsg.IncrementalAlterConfigOp) error {
	configs := []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Op: op, Value: new("earliest")}}
	if g.byKey {
		configs = append(configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: "share.ordering", Op: op, Value: new("key")})
	}
	request := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: g.name, Configs: configs},
	}}
	response, err := request.RequestWith(ctx, g.topic.client)
	for i := 0; err == nil && i < len(response.Resources); i++ {
		err = kerr.ErrorForCode(response.Resources[i].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("changing the settings of group %s: %w", g.name, err)
	}
	return nil
}

// remove deletes the group and its settings, also when the work was interrupted.
func (g *shareGroup) remove(ctx context.Context) (err error) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	for _, m := range g.members {
		_, _ = m.heartbeat(ctx, finalEpoch) // it may never have joined
	}
	if len(g.members) > 0 {
		_, err = g.topic.admin.DeleteGroups(ctx, g.name)
	}
	return errors.Join(err, g.configure(ctx, kmsg.IncrementalAlterConfigOpDelete))
}

func (g *shareGroup) checkLag(ctx context.Context, want int64) error {
	described, err := g.topic.admin.DescribeShareGroupOffsets(ctx, g.name)
	got, _ := described[g.name].Offsets.Lookup(g.topic.name, 0)
	if err = cmp.Or(err, described.Error(), got.Err); err != nil {
		return fmt.Errorf("describing the offsets of %s: %w", g.name, err)
	}
	if got.Lag != want && got.Lag != -1 { // Kafka 4.1 tells no lag
		return fmt.Errorf("group %s has a lag of %d, but the accepts that were acknowledged leave %d", g.name, got.Lag, want)
	}
	return nil
}

// shareMember accepts all that one fetch gave it with the next, as Kafka's share consumer does by default.
type shareMember struct {
	group   *shareGroup
	id      string
	topicID [16]byte

	conn         *conn
	sessionEpoch int32
	holding      []acquiredRange
	frame        []byte
	response     kmsg.ShareFetchResponse
}

func (g *shareGroup) newMember() *shareMember {
	return &shareMember{group: g, id: base64.RawURLEncoding.EncodeToString(randomBytes(16)), response: kmsg.ShareFetchResponse{Version: shareVersion}}
}

func (m *shareMember) heartbeat(ctx context.Context, epoch int32) (*kmsg.ShareGroupHeartbeatResponse, error) {
	request := &kmsg.ShareGroupHeartbeatRequest{GroupID: m.group.name, MemberID: m.id, MemberEpoch: epoch}
	if epoch == 0 {
		request.SubscribedTopicNames = []string{m.group.topic.name}
	}
	response, err := request.RequestWith(ctx, m.group.topic.client)
	if err != nil {
		return nil, err
	}
	return response, kerr.ErrorForCode(response.ErrorCode)
}

// start joins the group and fetches a first batch, so that the group's state is loaded before a clock starts.
// The member then sends heartbeats for as long as the context lasts.
func (m *shareMember) start(ctx context.Context) (err error) {
	last := &kmsg.ShareGroupHeartbeatResponse{}
	if err := retry(ctx, requestTimeout, func() error {
		response, err := m.heartbeat(ctx, last.MemberEpoch)
		if err != nil {
			return err
		}
		if last = response; last.Assignment == nil || len(last.Assignment.TopicPartitions) == 0 {
			return errors.New("no partition is assigned")
		}
		return nil
	}); err != nil {
		return fmt.Errorf("joining %s: %w", m.group.name, err)
	}
	m.topicID = last.Assignment.TopicPartitions[0].TopicID
	go func() {
		for ticks := time.Tick(max(time.Duration(last.HeartbeatIntervalMillis)*time.Millisecond, retryPause)); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				if response, err := m.heartbeat(ctx, last.MemberEpoch); err == nil {
					last = response
				}
			}
		}
	}()
	if m.conn, err = m.group.topic.dial(ctx, m.group.topic.leaders[0]); err != nil {
		return err
	}
	return retry(ctx, requestTimeout, func() error {
		m.sessionEpoch = 0
		if _, err := m.fetch(1); err != nil || len(m.holding) > 0 {
			return err
		}
		return fmt.Errorf("a member of %s gets no records", m.group.name)
	})
}

// run fetches until the deadline or the backlog's end, closes the session, and counts the records whose accept was acknowledged.
func (m *shareMember) run(deadline time.Time, took *Histogram) (total int, _ error) {
	for due := time.Now(); due.Before(deadline) && !m.group.deliveries.nearEnd(); due = time.Now() {
		count, err := m.fetch(maxPollRecords)
		if err != nil {
			return total, err
		}
		took.since(due)
		total += count
	}
	defer took.since(time.Now())
	m.sessionEpoch = finalEpoch
	count, err := m.fetch(0)
	return total + count, err
}

// fetch accepts and counts the records that the member holds, and acquires more.
func (m *shareMember) fetch(maxRecords int32) (count int, err error) {
	var partition kmsg.ShareFetchRequestTopicPartition
	for _, r := range m.holding {
		partition.AcknowledgementBatches = append(partition.AcknowledgementBatches,
			kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{FirstOffset: r.FirstOffset, LastOffset: r.LastOffset, AcknowledgeTypes: acceptAll})
	}
	request := &kmsg.ShareFetchRequest{
		Version: shareVersion, GroupID: &m.group.name, MemberID: &m.id, ShareSessionEpoch: m.sessionEpoch,
		MaxWaitMillis: int32(fetchWait.Milliseconds()), MinBytes: 1, MaxBytes: shareFetchBytes, MaxRecords: maxRecords, BatchSize: maxRecords,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{partition}}},
	}
	count, m.holding = m.group.deliveries.accept(m.holding), nil
	m.frame, m.sessionEpoch = formatter.AppendRequest(m.frame[:0], request, 0), m.sessionEpoch+1
	err = cmp.Or(m.conn.exchange(m.frame, &m.response), kerr.ErrorForCode(m.response.ErrorCode))
	switch topics := m.response.Topics; {
	case err != nil, len(topics) == 0 && count == 0:
	case len(topics) != 1 || len(topics[0].Partitions) != 1:
		err = errNotOnePartition
	default:
		answer := &topics[0].Partitions[0]
		m.holding = answer.AcquiredRecords
		err = cmp.Or(kerr.ErrorForCode(answer.AcknowledgeErrorCode), kerr.ErrorForCode(answer.ErrorCode), m.group.deliveries.acquire(m.holding, answer.Records))
	}
	if err != nil {
		return 0, fmt.Errorf("fetching for %s: %w", m.group.name, err)
	}
	return count, nil
}
