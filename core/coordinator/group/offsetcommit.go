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
	commitWithMemberEpoch  = 9
	commitWithTopicIDs     = 10
	txnCommitAbortable     = 4
	txnCommitAddsPartition = 5
	txnCommitWithTopicIDs  = 6
)

// StableOffsets is the rule that a transactional offset commit is validated against the group's
// membership, and that OffsetFetch can wait for one that is pending.
//
// Without the first, a member that was fenced still commits its transaction. Without the second,
// its successor starts from the old offset while that transaction is open. Either way two members
// process the same input.
var StableOffsets = guard.NewRule(16, "stable-offsets", "KIP-447")

// offsetCommit is one OffsetCommit or TxnOffsetCommit request, ready to be written.
type offsetCommit struct {
	group     string
	committer membership.Committer
	// partitions and records hold the offsets that are valid, and size is the bytes of those records.
	partitions []ids.Partition
	records    []record.Record
	size       int
	// metadataLengths has the length of each offset's metadata.
	metadataLengths []int
	// err fails the whole request, and is known before its offsets are read.
	err error
	// reservation holds the memory that the offsets will take, until they are replayed.
	reservation budget.Account
	// errorCodes points at the error code of each valid offset in the response.
	errorCodes []*int16
}

// newCommit starts a commit of count offsets, and charges the throttle for it. Each record repeats
// the group id, so a long id makes megabytes of work from a small request.
func (c *Coordinator) newCommit(group string, count int, committer membership.Committer) *offsetCommit {
	const bytesPerItem = 256
	commit := &offsetCommit{group: group, committer: committer, reservation: c.memory.NewAccount()}
	if _, commit.err = c.shardOf(group); commit.err == nil && !c.throttle.Allow(min(count, grouprecord.MaxWriteBytes/(len(group)+1))*len(group)/bytesPerItem) {
		commit.err = budget.ErrBusy
	}
	return commit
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

// addToCommit adds one offset to the commit if it is valid, and otherwise sets its error code.
func (c *Coordinator) addToCommit(commit *offsetCommit, topic catalog.Topic, topicErr error, index int32, offset offsets.OffsetAndMetadata, code *int16) {
	switch {
	case topicErr != nil:
		*code = apierr.Code(topicErr)
	case !topic.Has(index):
		*code = kerr.UnknownTopicOrPartition.Code
	case len(offset.Metadata) > c.settings.OffsetMetadataMaxBytes:
		*code = kerr.OffsetMetadataTooLarge.Code
	default:
		commit.errorCodes = append(commit.errorCodes, code)
		if commit.size <= grouprecord.MaxWriteBytes && commit.err == nil { // Do not build what will be refused.
			p := ids.Partition{Topic: topic.ID, Index: index}
			r := offsets.Key(commit.group, p).Record(offset)
			commit.partitions, commit.records, commit.size = append(commit.partitions, p), append(commit.records, r), commit.size+len(r.Key)+len(r.Value)
			commit.metadataLengths = append(commit.metadataLengths, len(offset.Metadata))
		}
	}
}

func (c *Coordinator) newOffset(offset int64, epoch int32, metadata *string) offsets.OffsetAndMetadata {
	return offsets.OffsetAndMetadata{Offset: ids.Offset(offset), LeaderEpoch: ids.LeaderEpoch(epoch), Metadata: *cmp.Or(metadata, new("")), Time: c.env.Clock.Wall()}
}

// setErrorCodes gives the commit's result to each of its partitions. A client from before KIP-848
// gets ILLEGAL_GENERATION in the place of the errors that it does not know.
func (commit *offsetCommit) setErrorCodes(err error, knowsMemberEpochs bool) {
	commit.reservation.Set(0)
	if !knowsMemberEpochs && (errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.StaleMemberEpoch)) {
		err = kerr.IllegalGeneration
	}
	for _, code := range commit.errorCodes {
		*code = apierr.Code(err)
	}
}

// admitCommit validates a commit, and reserves its memory.
func (s *Shard) admitCommit(commit *offsetCommit) error {
	if err := cmp.Or(commit.err, s.validateCommit(commit), s.writer.CheckRoom(commit.size)); err != nil {
		return err
	}
	growth := s.offsets.Growth(commit.group, commit.partitions, commit.metadataLengths, commit.committer.Transactional)
	check := s.host.Memory.CheckNew
	if s.groups[commit.group] != nil && !commit.committer.NonMember() { // A member that has joined must be able to commit, even on a full node.
		check = func(bytes int) error { return s.host.Memory.CheckGrowth(bytes, 1) }
	}
	err := check(growth)
	if err == nil {
		commit.reservation.Set(growth)
	}
	return err
}

// validateCommit checks a commit against the shard's limits and the group's membership.
func (s *Shard) validateCommit(commit *offsetCommit) error {
	switch {
	case s.writer.CheckWritable() != nil:
		return s.writer.CheckWritable()
	case commit.size > grouprecord.MaxWriteBytes:
		return kerr.InvalidCommitOffsetSize
	case !s.offsets.Has(commit.group) && s.offsets.Len() >= maxGroups:
		return errTooManyGroups
	case commit.committer.Transactional && s.host.Guard.DisabledBySimulator(StableOffsets):
		return nil
	case !s.exists(commit.group) && commit.committer.Epoch >= 0:
		return kerr.GroupIDNotFound
	}
	return s.groupOrEmpty(commit.group).ValidateOffsetCommit(commit.committer, commit.partitions)
}

// OffsetCommit stores offsets atomically, and answers once they are replicated.
func (c *Coordinator) OffsetCommit(call *wire.Call, req *kmsg.OffsetCommitRequest) {
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	commit := c.newCommit(req.Group, count, membership.Committer{Member: req.MemberID, Instance: req.InstanceID, Epoch: req.Generation})
	response := &kmsg.OffsetCommitResponse{Topics: make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))}
	for i, t := range req.Topics {
		topic, topicErr := c.findTopic(req.Version >= commitWithTopicIDs, t.TopicID, t.Topic)
		partitions := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
		for j, p := range t.Partitions {
			offset := c.newOffset(p.Offset, p.LeaderEpoch, p.Metadata)
			offset.Retention = max(req.RetentionTimeMillis, 0)
			partitions[j].Partition = p.Partition
			c.addToCommit(commit, topic, topicErr, p.Partition, offset, &partitions[j].ErrorCode)
		}
	}
	knowsMemberEpochs := req.Version >= commitWithMemberEpoch
	runOperation(c.shardOf, req.Group, func(s *Shard) error {
		if g, ok := s.groups[commit.group].(*consumer.Group); ok && !knowsMemberEpochs && g.UsesMemberEpochs(req.MemberID) {
			return kerr.UnsupportedVersion
		}
		if err := s.admitCommit(commit); err != nil {
			return err
		}
		if s.recentCommitters != nil {
			s.recentCommitters[commit.group] = true
		}
		s.writer.Write(commit.records...)
		return nil
	}, func(err error) {
		commit.setErrorCodes(err, knowsMemberEpochs)
		c.reply(call, response)
	})
	// The writer keeps the order of commits, so the connection's next request need not wait for this
	// one's replication.
	call.LetNextStart()
}

// TxnOffsetCommit writes offsets that count only if the producer's transaction commits.
func (c *Coordinator) TxnOffsetCommit(call *wire.Call, req *kmsg.TxnOffsetCommitRequest) {
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	commit := c.newCommit(req.Group, count, membership.Committer{Member: req.MemberID, Instance: req.InstanceID, Epoch: req.Generation, Transactional: true})
	knowsMemberEpochs := req.Version >= txnCommitWithTopicIDs // the same version brought both
	response := &kmsg.TxnOffsetCommitResponse{Topics: make([]kmsg.TxnOffsetCommitResponseTopic, len(req.Topics))}
	for i, t := range req.Topics {
		topic, topicErr := c.findTopic(req.Version >= txnCommitWithTopicIDs, t.TopicID, t.Topic)
		partitions := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		response.Topics[i] = kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
		for j, p := range t.Partitions {
			partitions[j].Partition = p.Partition
			c.addToCommit(commit, topic, topicErr, p.Partition, c.newOffset(p.Offset, p.LeaderEpoch, p.Metadata), &partitions[j].ErrorCode)
		}
	}
	done := func(err error) {
		if req.Version >= txnCommitAbortable && errors.Is(err, kerr.InvalidTxnState) {
			err = kerr.TransactionAbortable
		}
		commit.setErrorCodes(err, knowsMemberEpochs)
		c.reply(call, response)
	}
	s, err := c.shardOf(req.Group)
	if err != nil || len(commit.records) == 0 {
		done(cmp.Or(err, commit.err))
		return
	}
	s.commitTransactional(runtime.Transaction{
		ID: req.TransactionalID, Producer: ids.Producer(req.ProducerID), Epoch: ids.ProducerEpoch(req.ProducerEpoch),
		AddsPartition: req.Version >= txnCommitAddsPartition,
	}, commit, done)
}

// commitTransactional writes offsets as part of a transaction.
//
// The write must first be verified with the transaction coordinator (KIP-890), and the shard's
// other writes do not wait for that, so a rebalance can finish meanwhile. The offsets are therefore
// unstable from the moment that the member is validated. Otherwise the next owner could fetch the
// old offset just because this write is slow.
func (s *Shard) commitTransactional(transaction runtime.Transaction, commit *offsetCommit, done func(error)) {
	if rejected := s.admitCommit(commit); rejected != nil {
		s.writer.WhenCommitted(func(err error) { done(cmp.Or(err, rejected)) })
		return
	}
	release := s.offsets.TrackInFlight(commit.group, commit.partitions)
	finish := func(err error) {
		release()
		done(err)
	}
	s.writer.WhenCommitted(func(err error) {
		if err != nil {
			finish(err)
			return
		}
		s.log.AppendTransactional(transaction, commit.records, finish)
	})
}
