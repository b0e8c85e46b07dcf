package workload

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/coordinator/share"
	"quipu/core/storage/record"
	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/invariants/queues"
	"quipu/sim/client"
)

// The knobs of a share group's members. All but the last two are the group's, and are taken from its first member.
const (
	knobOrdered        = "ordered"
	knobCommittedOnly  = "committed_only"
	knobDeliveryLimit  = "delivery_limit"
	knobRetryBackoffMs = "backoff_ms"
	knobMaxRecords     = "max_records"
	// knobMishaps is the number of fetches between two faults of the member itself. With 0 it has none.
	knobMishaps = "mishaps"
)

const (
	queueGroup      = "queue"
	queueLock       = time.Second
	queueMaxBackoff = 300 * time.Millisecond
	queueHeartbeat  = time.Second
	deliverAtHeader = "quipu.deliver.at"
	// maxDelaySkew is how far clocks may jump in a run whose records are delayed. One that is set back holds them for as long.
	maxDelaySkew = 15 * time.Second
)

// letterTopicSettings are those that docs/queues.md promises for a topic that a broker makes for dead letters.
var letterTopicSettings = map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": "100663296"}

// AddQueue adds a share group on the first shared topic, and on the bank's if there is one, and a producer of delayed records.
func (p *Plan) AddQueue(r *rand.Rand) {
	topics := p.permanentTopics()[:1]
	p.addClient(r, Client{Kind: kindScheduler, Topics: topics, PaceMs: oneOf(r, 200, 500)})
	if i := slices.IndexFunc(p.Clients, func(c Client) bool { return c.Kind == kindBank }); i >= 0 && !p.topic(p.Clients[i].Topics[0]).Recreated && !slices.Contains(topics, p.Clients[i].Topics[0]) {
		topics = []string{topics[0], p.Clients[i].Topics[0]}
	}
	ordered, committed, limit, backoff := oneOf(r, 0, 1, 1), oneOf(r, 0, 1, 1), oneOf(r, 2, 3, 3, 5), oneOf(r, 0, 0, 20, 100)
	for range oneOf(r, 1, 2, 2, 3) {
		p.addClient(r, Client{Kind: kindShareConsumer, Topics: topics, PaceMs: oneOf(r, 20, 60), Knobs: map[string]int{
			knobOrdered: ordered, knobCommittedOnly: committed, knobDeliveryLimit: limit, knobRetryBackoffMs: backoff,
			knobMaxRecords: oneOf(r, 3, 20, 500), knobMishaps: oneOf(r, 0, 15, 40),
		}})
	}
}

// queueChecker holds the history of one share group.
type queueChecker struct {
	queues.History
	topics []string
	// created says that the group has its settings, and drained that it has settled all that the producers wrote.
	created, drained bool
	statuses         map[client.Partition]share.Status
}

func (proc *process) queueChecker() *queueChecker {
	return sharedChecker(proc.run, queueGroup, func() *queueChecker {
		knobs := proc.plan.Knobs
		if proc.run.Terms != nil {
			proc.run.Terms.Create("dlq."+queueGroup, -1, letterTopicSettings)
		}
		return &queueChecker{topics: proc.plan.Topics, History: queues.History{
			Group: queueGroup, Ordered: knobs[knobOrdered] != 0, ReadCommitted: knobs[knobCommittedOnly] != 0, Limit: min(max(knobs[knobDeliveryLimit], 2), 10),
			Backoff: milliseconds(max(knobs[knobRetryBackoffMs], 0)), MaxBackoff: queueMaxBackoff, ClockSkew: proc.run.ClockSkew,
		}}
	})
}

// askCoordinator sends one request to a group's coordinator. code picks the error out of the response.
func askCoordinator[R kmsg.Response](proc *process, group string, request kmsg.Request, code func(R) int16) (response R, err error) {
	answer, err := proc.Metadata.RequestCoordinator(client.GroupCoordinator, group, request)
	if err != nil {
		return response, err
	}
	if err = kerr.ErrorForCode(code(answer.(R))); client.OneOf(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable) {
		proc.Metadata.ForgetCoordinator(client.GroupCoordinator, group)
	}
	return answer.(R), err
}

func shareHeartbeat(proc *process, request *kmsg.ShareGroupHeartbeatRequest) (*kmsg.ShareGroupHeartbeatResponse, error) {
	return askCoordinator(proc, request.GroupID, request, func(r *kmsg.ShareGroupHeartbeatResponse) int16 { return r.ErrorCode })
}

// create makes the group with the settings of its history, as a worker does.
func (q *queueChecker) create(proc *process) error {
	values := map[string]string{
		"share.auto.offset.reset": "earliest", "share.delivery.count.limit": strconv.Itoa(q.Limit), "share.partition.max.record.locks": "100",
		"share.record.lock.duration.ms": fmt.Sprint(queueLock.Milliseconds()), "share.heartbeat.interval.ms": fmt.Sprint(queueHeartbeat.Milliseconds()),
		"share.retry.backoff.ms": fmt.Sprint(q.Backoff.Milliseconds()), "share.retry.backoff.max.ms": fmt.Sprint(q.MaxBackoff.Milliseconds()),
		"share.session.timeout.ms": "6000",
	}
	if q.Ordered {
		values["share.ordering"] = "key"
	}
	if q.ReadCommitted {
		values["share.isolation.level"] = "read_committed"
	}
	request := &kmsg.ShareGroupHeartbeatRequest{GroupID: q.Group, MemberID: proc.Name(), MemberEpoch: -1}
	request.UnknownTags.Set(share.CreateTag, codec.Marshal(values))
	_, err := shareHeartbeat(proc, request)
	if q.created = q.created || err == nil; err != nil && !client.Retriable(err) {
		proc.ReportBadResponse("share group %s cannot be created: %w", q.Group, err)
	}
	return err
}

// describe gives the statuses of the partitions in which the group has started.
func (q *queueChecker) describe(proc *process) (map[client.Partition]share.Status, error) {
	request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: q.Group}}}
	request.UnknownTags.Set(share.StatusTag, nil)
	response, err := askCoordinator(proc, q.Group, request, func(r *kmsg.DescribeShareGroupOffsetsResponse) int16 { return r.Groups[0].ErrorCode })
	if err != nil {
		return nil, err
	}
	statuses := map[client.Partition]share.Status{}
	for _, topic := range response.Groups[0].Topics {
		for _, p := range topic.Partitions {
			p.UnknownTags.Each(func(_ uint32, encoded []byte) {
				var status share.Status
				lag := int64(-1)
				if err = codec.Unmarshal(encoded, &status); response.Version >= 1 {
					lag = status.Backlog()
				}
				if err != nil || int64(status.Stored.Start) != p.StartOffset || lag != p.Lag {
					proc.ReportBadResponse("%s-%d has start offset %d and lag %d, and the status %+v (%v)", topic.Topic, p.Partition, p.StartOffset, p.Lag, status, err)
				}
				statuses[client.Partition{Topic: topic.Topic, Index: p.Partition}] = status
			})
		}
	}
	return statuses, nil
}

// checkDrained returns nil if the producers have stopped and the group has settled all their records, and otherwise the reason.
func (q *queueChecker) checkDrained(proc *process) error {
	if proc.run.isRunning(kindProducer) || proc.run.isRunning(kindScheduler) || proc.run.isRunning(kindBank) {
		return errProducing
	}
	statuses, err := q.describe(proc)
	if err != nil {
		return err
	}
	limit := client.Latest
	if q.ReadCommitted && proc.run.LossReported != nil && proc.run.LossReported() {
		limit = client.LastStable // A lost marker, or a lost record of the transaction log, leaves a transaction hanging.
	}
	for _, p := range proc.run.history.sortedPartitions() {
		if !slices.Contains(q.topics, p.Topic) {
			continue
		}
		end, err := proc.Offsets.List(p, limit)
		if status, started := statuses[p]; err != nil || !started || int64(status.Stored.Start) < end {
			return cmp.Or(err, fmt.Errorf("%v ends at %d, and the group has %+v", p, end, status))
		}
	}
	q.statuses, q.drained = statuses, true
	return nil
}

func contentsOf(r *record.Record) queues.Contents {
	contents := queues.Contents{Key: string(r.Key), Value: string(r.Value)}
	contents.DeliverAt, _ = strconv.ParseInt(lastHeader(r, deliverAtHeader), 10, 64) // 0 without it
	if r.Value == nil {
		contents.Value = lastHeader(r, tombstoneHeader)
	}
	return contents
}

func lastHeader(r *record.Record, name string) (value string) {
	for _, h := range r.Headers {
		if h.Key == name {
			value = string(h.Value)
		}
	}
	return value
}

// finalRequests reads the dead letters, and then puts a group of its own through all else that a share group can do.
func (q *queueChecker) finalRequests(proc *process) {
	proc.retry("reading the share group's dead letters", func() error { return q.readLetters(proc) })
	if proc.run.ClockSkew <= maxDelaySkew {
		runQueueScript(proc)
	}
}

// retry runs a step until it succeeds. If it never does, the run's violation says what was awaited.
func (proc *process) retry(what string, step func() error) {
	for err := step(); err != nil; err = step() {
		proc.activity = fmt.Sprintf("%s: %v", what, err)
		proc.Backoff()
	}
	proc.ResetBackoff()
}

func (q *queueChecker) readLetters(proc *process) error {
	p := client.Partition{Topic: "dlq." + q.Group}
	if err := proc.Metadata.Refresh(p.Topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
		// The node that was asked may be behind. One that makes a topic has applied all that came before.
		return proc.Admin.CreateTopic(p.Topic, 1, -1, letterTopicSettings)
	}
	end, err := proc.Offsets.List(p, client.Latest)
	if err != nil {
		return err
	}
	consumer := client.NewConsumer(proc.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1 << 20})
	consumer.Assign(p, 0)
	q.Letters = nil
	for next := int64(0); next < end; {
		fetched := consumer.Poll(2 * proc.Timeout())
		if len(fetched) == 0 {
			return errStalled
		}
		for _, f := range fetched {
			for _, r := range f.Records {
				field := func(name string) string { return lastHeader(&r.Record, "__dlq.errors."+name) }
				letter := queues.Letter{Position: history.Position{Partition: field("topic") + "-" + field("partition")}, Contents: contentsOf(&r.Record), Group: field("group")}
				letter.Offset, _ = strconv.ParseInt(field("offset"), 10, 64) // a wrong number is the checker's to find
				letter.Count, _ = strconv.Atoi(field("delivery.count"))
				q.Letters = append(q.Letters, letter)
			}
			next = f.Next
		}
	}
	return nil
}

func (q *queueChecker) check(r *Run, result *Result, lossAllowed bool) *invariants.Violation {
	deletes := slices.ContainsFunc(r.plan.Clients, func(c Client) bool { return c.Kind == kindInspector })
	q.LossAllowed, q.Partitions = lossAllowed, map[string]*queues.Partition{}
	for p, status := range q.statuses {
		if !r.done {
			break
		}
		topic := r.plan.topic(p.Topic)
		known := &queues.Partition{Settled: int64(status.Stored.Start), Removed: status.Stored.Removed, MayLoseRecords: deletes || topic.compacted() || topic.hasRetention()}
		if q.Partitions[p.String()] = known; r.history.partitions[p] != nil {
			known.Records = recordsOf(r.logHistory(p, client.TopicID{}).final)
		}
	}
	if !lossAllowed && len(q.Deliveries) > 0 {
		r.judged(kmsg.ShareFetch)
		r.judged(kmsg.ShareAcknowledge)
		result.Histories++
	}
	result.Counts["share_deliveries"], result.Counts["share_dead_letters"] = len(q.Deliveries), len(q.Letters)
	return q.Check()
}

// recordsOf gives the records of a final read. It goes backwards, so that each knows its transaction's marker.
func recordsOf(final *history.Read) (records []queues.Record) {
	if final == nil {
		return nil
	}
	aborted := map[int64]bool{}
	for _, e := range slices.Backward(final.Entries) {
		if e.Kind != history.RecordEntry {
			aborted[e.ProducerID] = e.Kind == history.AbortMarker
		} else {
			records = append(records, queues.Record{Offset: e.Offset, Contents: queues.Contents{Key: e.Key, Value: e.Value}, Aborted: e.Transactional && aborted[e.ProducerID]})
		}
	}
	return records
}

// runScheduler writes records that are due some time later, in no order, among some that are due at once.
func runScheduler(proc *process) {
	producer, made := client.NewProducer(proc.Client, client.ProducerOptions{Acks: -1, Idempotent: true, InFlight: 2, DeliveryTimeout: 30 * time.Second}), 0
	for ; proc.working(); producer.Run(proc.randomPause()) {
		partitions := proc.partitions()
		if len(partitions) == 0 || len(proc.run.paused) > 0 {
			continue
		}
		p := oneOf(proc.Rand(), partitions...)
		if producer.Queued(p) >= maxQueued {
			continue
		}
		messages := make([]history.Message, oneOf(proc.Rand(), 1, 3, 5))
		for i := range messages {
			made++
			messages[i] = history.Message{Key: fmt.Sprint("key-", proc.Rand().IntN(6)), Value: fmt.Sprintf("%s:%d", proc.Name(), made)}
		}
		records, longest := proc.toRecords(messages), int64(1500)
		if limit, err := strconv.ParseInt(proc.run.plan.topic(p.Topic).Settings["retention.ms"], 10, 64); err == nil {
			longest = min(longest, limit) // a later time would be refused
		}
		for i := range records {
			if proc.run.ClockSkew <= maxDelaySkew && longest > 0 && chance(proc.Rand(), 2) {
				records[i].Headers = []record.RecordHeader{{Key: deliverAtHeader, Value: fmt.Append(nil, proc.Wall()+proc.Rand().Int64N(longest))}}
			}
		}
		proc.recordWrite(producer.Add(p, records), history.Write{Producer: proc.Name(), Messages: messages, Idempotent: !proc.run.ProducersExpire}, true)
	}
	proc.activity = "flushing"
	producer.Flush()
}
