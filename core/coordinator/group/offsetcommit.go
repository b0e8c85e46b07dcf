package group

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/consumer"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
	"quipu/core/coordinator/group/offsets"
	"quipu/core/coordinator/runtime"
	"quipu/core/protocol/wire"
	"quipu/core/storage/record"
)

// The versions that brought a change of behaviour.
const (
	commitWithMemberEpoch = 9
	commitWithTopicIDs    = 10
	txnCommitAbortable    = 4
	txnCommitThatJoins    = 5
	txnCommitWithTopicIDs = 6
)

// StableOffsets is the rule that a transactional commit is checked against the
// group's membership, and that a reader can wait for one that is pending.
//
// Without the first, a worker that was thrown out of the group still commits
// its output. Without the second, its successor starts from the old offset while
// that transaction is open. Either way two workers process the same input.
var StableOffsets = guard.NewRule(16, "stable-offsets", "KIP-447")

// offsetCommit is the offsets of one request, of either kind.
type offsetCommit struct {
	group     string
	committer membership.Committer
	// partitions and records hold the offsets that are fit to be written.
	partitions []ids.Partition
	records    []record.Record
	size       int
	// metadataLengths has the length of each one's.
	metadataLengths []int
	// err is known before its offsets are looked at.
	err error
	// reservation is the memory that it will take once it is applied.
	reservation budget.Account
	// errorCodes are where the outcome for each of those goes in the response.
	errorCodes []*int16
}

// newCommit begins a commit of so many offsets. Each record repeats the group's id,
// so with a long one a small request is megabytes of work.
func (c *Coordinator) newCommit(group string, count int, committer membership.Committer) *offsetCommit {
	const bytesPerItem = 256
	m := &offsetCommit{group: group, committer: committer, reservation: c.memory.NewAccount()}
	if _, m.err = c.shardOf(group); m.err == nil && !c.throttle.Allow(min(count, grouprecord.MaxWriteBytes/(len(group)+1))*len(group)/bytesPerItem) {
		m.err = budget.ErrBusy
	}
	return m
}

// findTopic looks up a topic that a request names, by name or, in later versions, by id.
func (c *Coordinator) findTopic(byID bool, id ids.Topic, name string) (catalog.Topic, error) {
	if byID {
		if topic, ok := c.topics.ByID(id); ok {
			return topic, nil
		}
		return catalog.Topic{}, kerr.UnknownTopicID
	}
	if topic, ok := c.topics.ByName(name); ok {
		return topic, nil
	}
	return catalog.Topic{}, kerr.UnknownTopicOrPartition
}

// addToCommit puts one offset in the commit, or else the reason why not in code.
func (c *Coordinator) addToCommit(to *offsetCommit, topic catalog.Topic, unknown error, index int32, offset offsets.OffsetAndMetadata, code *int16) {
	switch {
	case unknown != nil:
		*code = apierr.Code(unknown)
	case !topic.Has(index):
		*code = kerr.UnknownTopicOrPartition.Code
	case len(offset.Metadata) > c.settings.OffsetMetadataMaxBytes:
		*code = kerr.OffsetMetadataTooLarge.Code
	default:
		to.errorCodes = append(to.errorCodes, code)
		if to.size <= grouprecord.MaxWriteBytes && to.err == nil { // Do not build what will be refused.
			p := ids.Partition{Topic: topic.ID, Index: index}
			r := offsets.Key(to.group, p).Record(offset)
			to.partitions, to.records, to.size = append(to.partitions, p), append(to.records, r), to.size+len(r.Key)+len(r.Value)
			to.metadataLengths = append(to.metadataLengths, len(offset.Metadata))
		}
	}
}

func (c *Coordinator) newOffset(newOffset int64, epoch int32, metadata *string) offsets.OffsetAndMetadata {
	return offsets.OffsetAndMetadata{Offset: ids.Offset(newOffset), LeaderEpoch: ids.LeaderEpoch(epoch), Metadata: *cmp.Or(metadata, new("")), Time: c.env.Clock.Wall()}
}

// setErrorCodes gives the commit's outcome to each of its partitions. A client that is
// too old to know the codes of the consumer protocol gets the nearest classic one.
func (m *offsetCommit) setErrorCodes(err error, modern bool) {
	m.reservation.Set(0)
	if !modern && (errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.StaleMemberEpoch)) {
		err = kerr.IllegalGeneration
	}
	for _, code := range m.errorCodes {
		*code = apierr.Code(err)
	}
}

// admitCommit says whether the commit may be written, and if so reserves its memory.
func (s *Shard) admitCommit(m *offsetCommit) error {
	if err := cmp.Or(m.err, s.validateCommit(m), s.writer.CheckRoom(m.size)); err != nil {
		return err
	}
	growth := s.offsets.Growth(m.group, m.partitions, m.metadataLengths, m.committer.Transactional)
	check := s.host.Memory.CheckNew
	if s.groups[m.group] != nil && !m.committer.NonMember() { // A member that is let in must be able to commit.
		check = func(bytes int) error { return s.host.Memory.CheckGrowth(bytes, 1) }
	}
	err := check(growth)
	if err == nil {
		m.reservation.Set(growth)
	}
	return err
}

func (s *Shard) validateCommit(m *offsetCommit) error {
	switch {
	case s.writer.CheckWritable() != nil:
		return s.writer.CheckWritable()
	case m.size > grouprecord.MaxWriteBytes:
		return kerr.InvalidCommitOffsetSize
	case !s.offsets.Has(m.group) && s.offsets.Len() >= maxGroups:
		return errTooManyGroups
	case m.committer.Transactional && !s.host.Guard.Holds(StableOffsets):
		return nil
	case !s.exists(m.group) && m.committer.Epoch >= 0:
		return kerr.GroupIDNotFound
	}
	return s.groupOrEmpty(m.group).ValidateOffsetCommit(m.committer, m.partitions)
}

// OffsetCommit answers once the offsets are replicated. They count all together or not at all.
func (c *Coordinator) OffsetCommit(call *wire.Call, req *kmsg.OffsetCommitRequest) {
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	m := c.newCommit(req.Group, count, membership.Committer{Member: req.MemberID, Instance: req.InstanceID, Epoch: req.Generation})
	response := &kmsg.OffsetCommitResponse{Topics: make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))}
	for i, t := range req.Topics {
		topic, unknown := c.findTopic(req.Version >= commitWithTopicIDs, t.TopicID, t.Topic)
		outcomes := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: outcomes}
		for j, p := range t.Partitions {
			offset := c.newOffset(p.Offset, p.LeaderEpoch, p.Metadata)
			offset.Retention = max(req.RetentionTimeMillis, 0)
			outcomes[j].Partition = p.Partition
			c.addToCommit(m, topic, unknown, p.Partition, offset, &outcomes[j].ErrorCode)
		}
	}
	modern := req.Version >= commitWithMemberEpoch
	runOperation(c.shardOf, req.Group, func(s *Shard) error {
		if g, ok := s.groups[m.group].(*consumer.Group); ok && !modern && g.UsesMemberEpochs(req.MemberID) {
			return kerr.UnsupportedVersion
		}
		if err := s.admitCommit(m); err != nil {
			return err
		}
		if s.recentCommitters != nil {
			s.recentCommitters[m.group] = true
		}
		s.writer.Write(m.records...)
		return nil
	}, func(err error) {
		m.setErrorCodes(err, modern)
		c.reply(call, response)
	})
	// The commit has its place in the ledger, so the next need not wait for its replication.
	call.LetNextStart()
}

// TxnOffsetCommit writes offsets that count only if the producer's transaction commits.
func (c *Coordinator) TxnOffsetCommit(call *wire.Call, req *kmsg.TxnOffsetCommitRequest) {
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	m := c.newCommit(req.Group, count, membership.Committer{Member: req.MemberID, Instance: req.InstanceID, Epoch: req.Generation, Transactional: true})
	modern := req.Version >= txnCommitWithTopicIDs
	response := &kmsg.TxnOffsetCommitResponse{Topics: make([]kmsg.TxnOffsetCommitResponseTopic, len(req.Topics))}
	for i, t := range req.Topics {
		topic, unknown := c.findTopic(modern, t.TopicID, t.Topic)
		outcomes := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics[i] = kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: outcomes}
		for j, p := range t.Partitions {
			outcomes[j].Partition = p.Partition
			c.addToCommit(m, topic, unknown, p.Partition, c.newOffset(p.Offset, p.LeaderEpoch, p.Metadata), &outcomes[j].ErrorCode)
		}
	}
	done := func(err error) {
		if req.Version >= txnCommitAbortable && errors.Is(err, kerr.InvalidTxnState) {
			err = kerr.TransactionAbortable
		}
		m.setErrorCodes(err, modern)
		c.reply(call, response)
	}
	s, err := c.shardOf(req.Group)
	if err != nil || len(m.records) == 0 {
		done(cmp.Or(err, m.err))
		return
	}
	s.commitTransactional(runtime.Transaction{
		ID: req.TransactionalID, Producer: ids.Producer(req.ProducerID), Epoch: ids.ProducerEpoch(req.ProducerEpoch),
		AddsPartition: req.Version >= txnCommitThatJoins,
	}, m, done)
}

// commitTransactional writes a commit as part of a transaction.
//
// The write must first be checked with the transaction's coordinator, and the
// ledger does not wait for that. A rebalance can finish meanwhile. So the
// partitions are unstable from the moment that the member is admitted: the next
// owner must not find them quiet just because the write is slow.
func (s *Shard) commitTransactional(transaction runtime.Transaction, m *offsetCommit, done func(error)) {
	if refused := s.admitCommit(m); refused != nil {
		s.writer.WhenCommitted(func(err error) { done(cmp.Or(err, refused)) })
		return
	}
	release := s.offsets.TrackInFlight(m.group, m.partitions)
	finish := func(err error) {
		release()
		done(err)
	}
	s.writer.WhenCommitted(func(err error) {
		if err != nil {
			finish(err)
			return
		}
		s.log.AppendTransactional(transaction, m.records, finish)
	})
}
