package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
	"quipu/invariants/queues"
	"quipu/sim/client"
)

// queueScript takes a share group of four records through what the random members cannot: a long delay before
// a short one, a waiting record that is deleted, and an operator's requests. The cluster has been healed, but leaders
// may still move. So each step is repeated until the group is as it must become, and one that never does ends the run.
type queueScript struct {
	*shareMember
	partition client.Partition
	// allowed has the offsets that may be delivered at this point.
	allowed []int64
}

func runQueueScript(proc *process) {
	const name = "queue-script"
	s := &queueScript{partition: client.Partition{Topic: name}}
	s.shareMember = newShareMember(proc, &queueChecker{topics: []string{name}, History: queues.History{Group: name, Ordered: true, Limit: 10}}, func(d *queues.Delivery) (queues.AckType, bool) {
		if !slices.Contains(s.allowed, d.Offset) {
			proc.ReportBadResponse("%s got %v, while only %v were due and first of their keys", name, d, s.allowed)
		}
		s.acceptAsStranger(d.Offset)
		return queues.Accept, false
	})
	proc.Admin.EnsureTopic(name, 1, 1, map[string]string{"write.caching": "false"})
	proc.retry("creating "+name, func() error { return s.queue.create(proc) })
	if !s.produce() {
		return
	}
	s.allowed = []int64{1, 3}
	s.consumeUntil("a short delay behind a long one", figures{backlog: 2, delayed: 1, behindKey: 1})
	proc.retry("describing "+name, s.describeMembers)

	s.allowed = []int64{2}
	proc.retry("deleting the record that waits", s.deleteFirstRecord)
	s.consumeUntil("the successor of a deleted record", figures{start: 4, removed: 1})

	s.allowed = []int64{3}
	proc.retry("resetting the offset", s.reset)
	s.consumeUntil("a record again after a reset", figures{start: 4})
	proc.retry("deleting the offsets", s.deleteOffsets)
}

// produce reports whether the records are at offsets 0 to 3.
func (s *queueScript) produce() bool {
	var records []record.Record
	for i, delay := range []time.Duration{2 * time.Hour, s.run.ClockSkew + 500*time.Millisecond, 0, 0} {
		r := record.Record{Timestamp: s.Wall(), Key: []byte{"abac"[i]}, Value: []byte("v")}
		if delay > 0 {
			r.Headers = []record.RecordHeader{{Key: deliverAtHeader, Value: fmt.Append(nil, s.Wall()+delay.Milliseconds())}}
		}
		records = append(records, r)
	}
	producer := client.NewProducer(s.Client, client.ProducerOptions{Acks: -1, Idempotent: true, InFlight: 1, DeliveryTimeout: time.Minute})
	batch := producer.Add(s.partition, records)
	producer.Flush()
	return batch.Err == nil && batch.PossibleAppends == 1
}

// acceptAsStranger does what a member does whose lock has passed to another, and must be refused.
func (s *queueScript) acceptAsStranger(offset int64) {
	address := s.Metadata.Leader(s.partition).Address
	if address == "" {
		return
	}
	stranger := client.NewShareSession(s.Client, s.queue.Group, address)
	if acquired, err := stranger.Fetch([]client.Partition{s.partition}, nil, client.ShareFetchOptions{MaxRecords: 1, MaxBytes: 1}); err != nil || len(acquired) > 0 {
		stranger.Acknowledge(nil, true)
		return
	}
	ack := &client.ShareAck{Partition: s.partition, Offset: offset, Type: int8(queues.Accept)}
	if stranger.Acknowledge([]*client.ShareAck{ack}, true); ack.Err == nil {
		s.ReportBadResponse("%s has accepted offset %d of %v, which was delivered to another member", s.Name(), offset, s.partition)
	}
}

// figures are what a description must say of the script's partition.
type figures struct{ start, backlog, removed, inFlight, delayed, behindKey int64 }

func (s *queueScript) expect(want figures) error {
	statuses, err := s.queue.describe(s.process)
	if err != nil {
		return err
	}
	status := statuses[s.partition]
	if got := (figures{int64(status.Stored.Start), status.Backlog(), status.Stored.Removed, int64(status.InFlight), int64(status.Delayed), int64(status.BehindKey)}); got != want {
		return fmt.Errorf("the group has %+v, and should have %+v", got, want)
	}
	s.run.judged(kmsg.DescribeShareGroupOffsets)
	return nil
}

func (s *queueScript) consumeUntil(what string, want figures) {
	s.retry("waiting for "+what, func() error {
		s.poll()
		return s.expect(want)
	})
}

// describeMembers expects the script's member, with the epoch and the assignment that its heartbeat gave.
func (s *queueScript) describeMembers() error {
	s.heartbeatAt = 0
	if err := s.heartbeat(); err != nil {
		return err
	}
	response, err := askCoordinator(s.process, s.queue.Group, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{s.queue.Group}},
		func(r *kmsg.ShareGroupDescribeResponse) int16 { return r.Groups[0].ErrorCode })
	if err != nil {
		return err
	}
	g := response.Groups[0]
	if len(g.Members) != 1 || g.GroupState != "Stable" || g.GroupEpoch != s.epoch || g.AssignmentEpoch != s.epoch || !slices.Equal(s.assigned, []client.Partition{s.partition}) {
		return fmt.Errorf("a member of epoch %d with %v is in the group %+v", s.epoch, s.assigned, g)
	}
	m := g.Members[0]
	if topics := m.Assignment.TopicPartitions; m.MemberID != s.Name() || m.ClientID != s.Name() || m.MemberEpoch != s.epoch || !slices.Equal(m.SubscribedTopicNames, s.topics) ||
		len(topics) != 1 || topics[0].Topic != s.partition.Topic || !slices.Equal(topics[0].Partitions, []int32{0}) {
		return fmt.Errorf("a member of epoch %d is described as %+v", s.epoch, m)
	}
	s.run.judged(kmsg.ShareGroupHeartbeat)
	s.run.judged(kmsg.ShareGroupDescribe)
	if err := s.deleteOffsetsOnce(); !errors.Is(err, kerr.NonEmptyGroup) {
		return fmt.Errorf("the offsets of a group with a member are deleted with: %w", err)
	}
	return nil
}

func (s *queueScript) deleteFirstRecord() error {
	if err := s.Metadata.Refresh(s.partition.Topic); err != nil || s.Metadata.Leader(s.partition).Address == "" {
		return cmp.Or(err, client.ErrNoLeader)
	}
	if s.run.OnDeleteRecords != nil {
		s.run.OnDeleteRecords(s.partition.String(), 1)
	}
	answer, err := s.Request(s.Metadata.Leader(s.partition).Address, &kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: s.partition.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}},
	}}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(answer.(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0].ErrorCode)
}

func (s *queueScript) reset() error {
	if err := s.leave(); err != nil {
		return err
	}
	request := &kmsg.AlterShareGroupOffsetsRequest{GroupID: s.queue.Group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
		Topic: s.partition.Topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: 3}},
	}}}
	_, err := askCoordinator(s.process, s.queue.Group, request, func(r *kmsg.AlterShareGroupOffsetsResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	if err != nil {
		return err
	}
	s.run.judged(kmsg.AlterShareGroupOffsets)
	return s.expect(figures{start: 3, backlog: 1})
}

func (s *queueScript) deleteOffsetsOnce() error {
	request := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: s.queue.Group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: s.partition.Topic}}}
	_, err := askCoordinator(s.process, s.queue.Group, request, func(r *kmsg.DeleteShareGroupOffsetsResponse) int16 { return r.ErrorCode })
	return err
}

func (s *queueScript) deleteOffsets() error {
	if err := cmp.Or(s.leave(), s.deleteOffsetsOnce()); err != nil {
		return err
	}
	statuses, err := s.queue.describe(s.process)
	if err == nil && len(statuses) > 0 {
		err = fmt.Errorf("the group still has %+v", statuses)
	}
	s.run.judged(kmsg.DeleteShareGroupOffsets)
	return err
}
