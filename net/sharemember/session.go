package sharemember

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// The session epochs that open a session, and close one.
	initialEpoch, finalEpoch = 0, -1
	// recordLimit is the mode of acquisition in which a fetch gets no more than it asks for (KIP-1206).
	recordLimit = 1
	// maxFetchBytes bounds a response, unless its first batch is larger.
	maxFetchBytes = 16 << 20
	// maxRenewInterval keeps the connection from being closed as idle, which would close the session.
	maxRenewInterval = 3 * time.Second
	// maxRetryPause ends the doubling of the pause after errors in a row.
	maxRetryPause = time.Second
)

// session is a share session with one node. It belongs to the member's loop.
type session struct {
	*Member
	node  int32
	epoch int32
	// partitions are those to fetch, and told those that the node has in the session.
	partitions, told map[partition]bool
	held             map[place]*Delivery
	lockDuration     time.Duration

	// busy says that a request is in flight. asked is how many records that may bring, and sentAt when the last fetch left.
	busy   bool
	asked  int
	sentAt time.Time
	// productive says that the last fetch brought records.
	productive bool
	retryAt    time.Time
	retryPause time.Duration
}

func newSession(m *Member, node int32) *session {
	return &session{Member: m, node: node, partitions: map[partition]bool{}, told: map[partition]bool{}, held: map[place]*Delivery{}}
}

// An acknowledgement is what one request says of a delivery, whose own ack may change meanwhile.
type acknowledgement struct {
	*Delivery
	status kgo.AckStatus
}

// acknowledgements has each partition's in the order of their offsets.
type acknowledgements map[partition][]acknowledgement

// dueAcknowledgements gives what the caller has decided. If any lock is a third of the way to expiry, it renews all the rest.
func (s *session) dueAcknowledgements(now time.Time) (acks acknowledgements, renewing bool) {
	interval := min(s.lockDuration/3, maxRenewInterval)
	for _, d := range s.held {
		renewing = renewing || d.ack == kgo.AckRenew && now.Sub(d.lockedAt) >= interval
	}
	acks = acknowledgements{}
	for _, d := range s.held {
		if d.ack != kgo.AckRenew || renewing {
			acks[d.partition] = append(acks[d.partition], acknowledgement{d, d.ack})
		}
	}
	for p, list := range acks {
		slices.SortFunc(list, func(a, b acknowledgement) int { return cmp.Compare(a.offset, b.offset) })
		if i := slices.IndexFunc(list, func(a acknowledgement) bool { return a.alone }); i >= 0 {
			acks[p] = list[i : i+1]
		}
	}
	return acks, renewing
}

// send makes a request in the background, and has the loop handle its response. Any error of the whole request ends the session.
func (s *session) send(request kmsg.Request, handle func(kmsg.Response) error) {
	s.busy = true
	s.tasks.Go(func() {
		response, err := s.client.Broker(int(s.node)).Request(s.ctx, request)
		s.post(func() {
			s.busy, s.asked, s.epoch = false, 0, s.epoch%math.MaxInt32+1
			if err == nil {
				err = handle(response)
			}
			if err != nil {
				s.restart(fmt.Errorf("the share session with node %d has ended: %w", s.node, err))
			}
		})
	})
}

// restart gives up the session and its locks. The next fetch, after a pause, opens another.
func (s *session) restart(cause error) {
	s.epoch, s.productive, s.told = initialEpoch, false, map[partition]bool{}
	s.dropWhere(cause, func(*Delivery) bool { return true })
	s.retryPause = min(max(2*s.retryPause, tick), maxRetryPause)
	s.retryAt = time.Now().Add(s.retryPause)
	s.Failed("", cause)
	signal(s.lookUpNow)
}

func (s *session) drop(d *Delivery, cause error) {
	if d.end(cause); s.held[d.place] == d {
		delete(s.held, d.place)
	}
}

func (s *session) dropWhere(cause error, lost func(*Delivery) bool) {
	for _, d := range s.held {
		if lost(d) {
			s.drop(d, cause)
		}
	}
}

// dropExpired tells the caller of locks that another member may have by now. An acknowledgement is left to get its answer.
func (s *session) dropExpired() {
	s.dropWhere(errLockExpired, func(d *Delivery) bool { return d.ack == kgo.AckRenew && time.Since(d.lockedAt) > s.lockDuration })
}

func (s *session) acknowledgeRequest(epoch int32) *kmsg.ShareAcknowledgeRequest {
	request := kmsg.NewPtrShareAcknowledgeRequest()
	request.GroupID, request.MemberID, request.ShareSessionEpoch = &s.Group.ID, &s.id, epoch
	return request
}

func (s *session) close(ctx context.Context) {
	if s.epoch != initialEpoch {
		_, _ = s.client.Broker(int(s.node)).Request(ctx, s.acknowledgeRequest(finalEpoch))
	}
}

func (s *session) acknowledge(acks acknowledgements, renewing bool) {
	request, sent := s.acknowledgeRequest(s.epoch), time.Now()
	request.IsRenewAck = renewing
	topics := map[[16]byte][]kmsg.ShareAcknowledgeRequestTopicPartition{}
	for p, list := range acks {
		entry := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: p.index}
		for _, a := range list {
			entry.AcknowledgementBatches = append(entry.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(a.batch()))
		}
		topics[p.topic] = append(topics[p.topic], entry)
	}
	for id, entries := range topics {
		request.Topics = append(request.Topics, kmsg.ShareAcknowledgeRequestTopic{TopicID: id, Partitions: entries})
	}
	s.send(request, func(reply kmsg.Response) error {
		response := reply.(*kmsg.ShareAcknowledgeResponse)
		if err := apiError(response.ErrorCode, response.ErrorMessage); err != nil {
			return err
		}
		s.setLockDuration(response.AcquisitionLockTimeoutMillis)
		for _, topic := range response.Topics {
			for _, answer := range topic.Partitions {
				s.handleAcknowledged(acks[partition{topic.TopicID, answer.Partition}], sent, apiError(answer.ErrorCode, answer.ErrorMessage))
			}
		}
		return nil
	})
}

func (a acknowledgement) batch() kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch {
	return kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{FirstOffset: a.offset, LastOffset: a.offset, AcknowledgeTypes: []int8{int8(a.status)}}
}

func (s *session) setLockDuration(ms int32) {
	if ms > 0 {
		s.lockDuration = time.Duration(ms) * time.Millisecond
	}
}

// handleAcknowledged applies the outcome of one partition's acknowledgements.
func (s *session) handleAcknowledged(acks []acknowledgement, sent time.Time, err error) {
	for _, a := range acks {
		// One record that is not held fails its partition's other acknowledgements too, so each is tried by itself.
		switch a.alone = len(acks) > 1 && errors.Is(err, kerr.InvalidRecordState); {
		case a.alone:
		case a.status != kgo.AckRenew:
			s.drop(a.Delivery, cmp.Or(err, errAcknowledged))
		case err == nil:
			a.lockedAt = sent
		case !errors.Is(err, kerr.RequestTimedOut): // that is about storing the others: the next renewal will tell
			s.drop(a.Delivery, err)
		}
	}
}

// fetch sends acknowledgements, none of which may be a renewal, and asks for up to count records.
func (s *session) fetch(acks acknowledgements, count int, wait time.Duration) {
	request := kmsg.NewPtrShareFetchRequest()
	request.GroupID, request.MemberID, request.ShareSessionEpoch = &s.Group.ID, &s.id, s.epoch
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), 1, maxFetchBytes
	request.MaxRecords, request.BatchSize, request.ShareAcquireMode = int32(count), int32(count), recordLimit
	topics := map[[16]byte][]kmsg.ShareFetchRequestTopicPartition{}
	for p, list := range acks {
		entry := kmsg.ShareFetchRequestTopicPartition{Partition: p.index}
		for _, a := range list {
			entry.AcknowledgementBatches = append(entry.AcknowledgementBatches, a.batch())
		}
		topics[p.topic], s.told[p] = append(topics[p.topic], entry), true
	}
	for p := range s.partitions {
		if !s.told[p] {
			topics[p.topic], s.told[p] = append(topics[p.topic], kmsg.ShareFetchRequestTopicPartition{Partition: p.index}), true
		}
	}
	for id, entries := range topics {
		request.Topics = append(request.Topics, kmsg.ShareFetchRequestTopic{TopicID: id, Partitions: entries})
	}
	for p := range s.told {
		if !s.partitions[p] {
			request.ForgottenTopicsData = append(request.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: p.topic, Partitions: []int32{p.index}})
			delete(s.told, p)
		}
	}
	s.asked, s.sentAt = count, time.Now()
	s.send(request, func(reply kmsg.Response) error { return s.handleFetched(acks, reply.(*kmsg.ShareFetchResponse)) })
}

func (s *session) handleFetched(acks acknowledgements, response *kmsg.ShareFetchResponse) error {
	if err := apiError(response.ErrorCode, response.ErrorMessage); err != nil {
		return err
	}
	s.setLockDuration(response.AcquisitionLockTimeoutMillis)
	s.productive, s.retryPause = false, 0
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			p := partition{topic.TopicID, answer.Partition}
			s.handleAcknowledged(acks[p], s.sentAt, apiError(answer.AcknowledgeErrorCode, answer.AcknowledgeErrorMessage))
			err := apiError(answer.ErrorCode, answer.ErrorMessage)
			if err == nil && len(answer.AcquiredRecords) > 0 {
				err = s.deliver(p, answer)
			}
			if err != nil {
				// Its fetches would be answered at once, with the same error. The next look-up of the leaders brings it back.
				delete(s.partitions, p)
				s.Failed(s.names[p.topic], fmt.Errorf("partition %d: %w", p.index, err))
				signal(s.lookUpNow)
			}
		}
	}
	return nil
}

// deliver hands a partition's acquired records to the caller. Offsets without a record are acknowledged as gaps, unless
// the batches could not be decoded: those are released.
func (s *session) deliver(p partition, answer *kmsg.ShareFetchResponseTopicPartition) error {
	s.productive = true
	for _, other := range s.sessions {
		if other != s {
			other.dropWhere(errRedelivered, func(d *Delivery) bool { return d.partition == p })
		}
	}
	options := kgo.ProcessFetchPartitionOpts{Topic: s.names[p.topic], Partition: p.index, Offset: answer.AcquiredRecords[0].FirstOffset}
	decoded, _ := kgo.ProcessFetchPartition(options, &kmsg.FetchResponseTopicPartition{Partition: p.index, RecordBatches: answer.Records}, kgo.DefaultDecompressor(), nil)
	for _, acquired := range answer.AcquiredRecords {
		for offset := acquired.FirstOffset; offset <= acquired.LastOffset; offset++ {
			d := &Delivery{Count: int(acquired.DeliveryCount), member: s.Member, place: place{p, offset}, lockedAt: time.Now(), ack: ackGap}
			d.Context, d.end = context.WithCancelCause(s.ctx)
			if earlier := s.held[d.place]; earlier != nil {
				s.drop(earlier, errRedelivered)
			}
			s.held[d.place] = d
			if i, found := slices.BinarySearchFunc(decoded.Records, offset, func(r *kgo.Record, o int64) int { return cmp.Compare(r.Offset, o) }); found {
				d.Record, d.ack = detach(decoded.Records[i]), kgo.AckRenew
				s.active++
				s.Deliver(d)
			} else if decoded.Err != nil {
				d.ack = kgo.AckRelease
			}
		}
	}
	return decoded.Err
}

// detach copies a record, which would otherwise keep its whole response in memory.
func detach(r *kgo.Record) *kgo.Record {
	own := *r
	own.Key, own.Value, own.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range own.Headers {
		own.Headers[i].Value = bytes.Clone(h.Value)
	}
	return &own
}
