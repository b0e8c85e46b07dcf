package client

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
)

// ShareSession is a member's share session with one broker.
type ShareSession struct {
	// Member changes after a request that got no answer, so that such a request, however late, cannot touch the next session.
	Member string

	client         *Client
	group, address string
	epoch          int32
	// fetching has the partitions that the broker knows the session to fetch.
	fetching []Partition
}

// ShareAck acknowledges one offset. The request that carries it fills in Err.
type ShareAck struct {
	Partition Partition
	Offset    int64
	Type      int8
	Err       error
}

// Acquired is an offset that a member holds.
type Acquired struct {
	Partition Partition
	Offset    int64
	Count     int
	// Record is nil if the batches had none there.
	Record *record.Record
}

// ShareFetchOptions are the limits of one fetch.
type ShareFetchOptions struct {
	MaxWait              time.Duration
	MaxRecords, MaxBytes int
	// Exact asks for record_limit mode, where the version has it.
	Exact bool
}

const renewType, shareWithRenew = 4, 2

// NewShareSession returns a session that the first fetch opens.
func NewShareSession(c *Client, group, address string) *ShareSession {
	s := &ShareSession{client: c, group: group, address: address}
	s.Forget()
	return s
}

// Forget drops the session without telling the broker.
func (s *ShareSession) Forget() {
	s.Member, s.epoch, s.fetching = fmt.Sprintf("%s-%08x", s.client.Name(), s.client.Rand().Uint32()), 0, nil
}

// Reopen has the next fetch open the session anew, under the same member id.
func (s *ShareSession) Reopen() { s.epoch, s.fetching = 0, nil }

// CanRenew reports whether the client's version of ShareAcknowledge has that.
func (s *ShareSession) CanRenew() bool {
	return s.client.Versions.Version(kmsg.ShareAcknowledge) >= shareWithRenew
}

// ackBatches groups one partition's acknowledgements, which are in order, into runs of offsets.
func ackBatches(acks []*ShareAck, p Partition) (batches []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch) {
	for _, ack := range acks {
		if n := len(batches); ack.Partition == p && n > 0 && batches[n-1].LastOffset+1 == ack.Offset {
			batches[n-1].LastOffset, batches[n-1].AcknowledgeTypes = ack.Offset, append(batches[n-1].AcknowledgeTypes, ack.Type)
		} else if ack.Partition == p {
			batches = append(batches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{FirstOffset: ack.Offset, LastOffset: ack.Offset, AcknowledgeTypes: []int8{ack.Type}})
		}
	}
	for i, b := range batches {
		if same := slices.Compact(slices.Clone(b.AcknowledgeTypes)); len(same) == 1 {
			batches[i].AcknowledgeTypes = same
		}
	}
	return batches
}

func partitionsOf(acks []*ShareAck) (partitions []Partition) {
	for _, ack := range acks {
		if !slices.Contains(partitions, ack.Partition) {
			partitions = append(partitions, ack.Partition)
		}
	}
	return partitions
}

var errNotAnswered = errors.New("the reply leaves the partition out")

// request sends a request of the session. Each acknowledgement gets its error, or one that the caller must replace.
func (s *ShareSession) request(request kmsg.Request, wait time.Duration, acks []*ShareAck, topLevel func(kmsg.Response) int16) (kmsg.Response, error) {
	answer, err := s.client.RequestWithWait(s.address, request, wait)
	if err == nil {
		err = kerr.ErrorForCode(topLevel(answer))
		// Only this client uses the member id, so the broker can lose the session, but not its place in it.
		if err != nil && !errors.Is(err, kerr.ShareSessionNotFound) {
			s.client.ReportBadResponse("%s of epoch %d failed: %w", kmsg.NameForKey(request.Key()), s.epoch, err)
		}
	}
	for _, ack := range acks {
		if ack.Err = err; err == nil {
			ack.Err = errNotAnswered
		}
	}
	if s.epoch++; err != nil {
		s.Forget()
	}
	return answer, err
}

func (s *ShareSession) setOutcome(acks []*ShareAck, topic TopicID, index int32, code int16) {
	err := kerr.ErrorForCode(code)
	if err != nil && !Retriable(err) && !OneOf(err, kerr.InvalidRecordState, kerr.InvalidRequest) {
		s.client.ReportBadResponse("an acknowledgement failed: %w", err)
	}
	for _, ack := range acks {
		if ack.Partition.Index == index && s.client.Metadata.TopicID(ack.Partition.Topic) == topic {
			ack.Err = err
		}
	}
}

func (s *ShareSession) checkAnswered(acks []*ShareAck) {
	if i := slices.IndexFunc(acks, func(ack *ShareAck) bool { return errors.Is(ack.Err, errNotAnswered) }); i >= 0 {
		s.client.ReportBadResponse("an acknowledgement for %v: %w", acks[i].Partition, errNotAnswered)
	}
}

// Acknowledge sends acknowledgements by themselves, and may close the session.
func (s *ShareSession) Acknowledge(acks []*ShareAck, closing bool) {
	request := &kmsg.ShareAcknowledgeRequest{GroupID: &s.group, MemberID: new(s.Member), ShareSessionEpoch: s.epoch}
	if request.IsRenewAck = slices.ContainsFunc(acks, func(ack *ShareAck) bool { return ack.Type == renewType }); closing {
		request.ShareSessionEpoch = -1
		defer s.Forget()
	}
	for _, p := range partitionsOf(acks) {
		request.Topics = append(request.Topics, kmsg.ShareAcknowledgeRequestTopic{
			TopicID: s.client.Metadata.TopicID(p.Topic), Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{Partition: p.Index, AcknowledgementBatches: ackBatches(acks, p)}},
		})
	}
	answer, err := s.request(request, 0, acks, func(r kmsg.Response) int16 { return r.(*kmsg.ShareAcknowledgeResponse).ErrorCode })
	if err != nil {
		return
	}
	for _, topic := range answer.(*kmsg.ShareAcknowledgeResponse).Topics {
		for _, p := range topic.Partitions {
			s.setOutcome(acks, topic.TopicID, p.Partition, p.ErrorCode)
		}
	}
	s.checkAnswered(acks)
}

// Fetch acknowledges, and acquires records of the partitions given. An error of one partition comes with the others' records.
func (s *ShareSession) Fetch(partitions []Partition, acks []*ShareAck, options ShareFetchOptions) (acquired []Acquired, err error) {
	request := s.fetchRequest(partitions, acks, options)
	answer, err := s.request(request, options.MaxWait, acks, func(r kmsg.Response) int16 { return r.(*kmsg.ShareFetchResponse).ErrorCode })
	if err != nil {
		return nil, err
	}
	s.fetching = partitions
	for _, topic := range answer.(*kmsg.ShareFetchResponse).Topics {
		for _, result := range topic.Partitions {
			s.setOutcome(acks, topic.TopicID, result.Partition, result.AcknowledgeErrorCode)
			i := slices.IndexFunc(partitions, func(p Partition) bool {
				return p.Index == result.Partition && s.client.Metadata.TopicID(p.Topic) == topic.TopicID
			})
			switch failure := kerr.ErrorForCode(result.ErrorCode); {
			case failure != nil:
				if err = failure; !Retriable(failure) {
					s.client.ReportBadResponse("ShareFetch failed: %w", failure)
				}
			case i >= 0:
				acquired = append(acquired, s.decode(partitions[i], &result)...)
			case len(result.AcquiredRecords) > 0:
				s.client.ReportBadResponse("ShareFetch gave records of partition %d, which the session does not fetch", result.Partition)
			}
		}
	}
	if s.checkAnswered(acks); options.Exact && request.Version >= shareWithRenew && len(acquired) > options.MaxRecords {
		s.client.ReportBadResponse("ShareFetch gave %d records, with a limit of %d", len(acquired), options.MaxRecords)
	}
	return acquired, err
}

// fetchRequest names only the partitions that are new to the session, or have acknowledgements.
func (s *ShareSession) fetchRequest(partitions []Partition, acks []*ShareAck, options ShareFetchOptions) *kmsg.ShareFetchRequest {
	request := &kmsg.ShareFetchRequest{
		GroupID: &s.group, MemberID: new(s.Member), ShareSessionEpoch: s.epoch, MaxWaitMillis: int32(options.MaxWait.Milliseconds()),
		MinBytes: 1, MaxBytes: int32(options.MaxBytes), MaxRecords: int32(options.MaxRecords), BatchSize: int32(options.MaxRecords),
	}
	if options.Exact {
		request.ShareAcquireMode = 1
	}
	all := slices.Concat(partitions, s.fetching, partitionsOf(acks))
	slices.SortFunc(all, Partition.Compare)
	for _, p := range slices.Compact(all) {
		id, named := s.client.Metadata.TopicID(p.Topic), kmsg.ShareFetchRequestTopicPartition{Partition: p.Index}
		for _, batch := range ackBatches(acks, p) {
			named.AcknowledgementBatches = append(named.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch(batch))
		}
		if named.AcknowledgementBatches != nil || !slices.Contains(s.fetching, p) {
			request.Topics = append(request.Topics, kmsg.ShareFetchRequestTopic{TopicID: id, Partitions: []kmsg.ShareFetchRequestTopicPartition{named}})
		}
		if !slices.Contains(partitions, p) {
			request.ForgottenTopicsData = append(request.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: id, Partitions: []int32{p.Index}})
		}
	}
	return request
}

// decode gives a partition's acquired offsets. If a batch is damaged it gives none, and their locks expire.
func (s *ShareSession) decode(p Partition, result *kmsg.ShareFetchResponseTopicPartition) (acquired []Acquired) {
	records, next := map[int64]*record.Record{}, int64(0)
	for rest := result.Records; len(rest) > 0; {
		batch, err := record.Parse(rest)
		if expected := s.client.options.DamageExpected; err != nil && expected != nil && expected() {
			return nil
		}
		if err != nil || int64(batch.BaseOffset) < next {
			s.client.ReportBadResponse("ShareFetch gave a bad batch of %v, or one out of order, after offset %d: %v", p, next, err)
			return nil
		}
		for r, err := range batch.Records() {
			if err == nil && !batch.Control() {
				records[int64(r.Offset)] = &r
			}
		}
		rest, next = rest[batch.Size:], int64(batch.NextOffset())
	}
	for _, run := range result.AcquiredRecords {
		if n := len(acquired); run.LastOffset < run.FirstOffset || run.LastOffset >= next || n > 0 && run.FirstOffset <= acquired[n-1].Offset {
			s.client.ReportBadResponse("ShareFetch acquired %+v of %v, with batches up to offset %d", result.AcquiredRecords, p, next)
			return nil
		}
		for offset := run.FirstOffset; offset <= run.LastOffset; offset++ {
			acquired = append(acquired, Acquired{p, offset, int(run.DeliveryCount), records[offset]})
		}
	}
	return acquired
}
