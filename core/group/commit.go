package group

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/group/budget"
	"quipu/core/group/catalog"
	"quipu/core/group/consumer"
	"quipu/core/group/ledger"
	"quipu/core/group/membership"
	"quipu/core/group/offsets"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/journal"
	"quipu/core/record"
	"quipu/core/refusal"
	"quipu/core/wire"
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

// commit is the offsets of one request, of either kind.
type commit struct {
	group     string
	committer membership.Committer
	// partitions and records hold the offsets that are fit to be written.
	partitions []ids.Partition
	records    []record.Record
	size       int
	// metadata has the length of each one's.
	metadata []int
	// refused is known before its offsets are looked at.
	refused error
	// growth is the memory that it will take once it is applied.
	growth budget.Account
	// codes are where the outcome for each of those goes in the response.
	codes []*int16
}

// newCommit begins a commit of so many offsets. Each record repeats the group's id,
// so with a long one a small request is megabytes of work.
func (c *Coordinator) newCommit(group string, count int, committer membership.Committer) *commit {
	const bytesPerItem = 256
	m := &commit{group: group, committer: committer, growth: c.memory.Open()}
	if _, m.refused = c.shardOf(group); m.refused == nil && !c.pace.Take(min(count, ledger.MaxWriteBytes/(len(group)+1))*len(group)/bytesPerItem) {
		m.refused = budget.ErrBusy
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

// add puts one offset in the commit, or else the reason why not in code.
func (c *Coordinator) add(to *commit, topic catalog.Topic, unknown error, index int32, offset offsets.Commit, code *int16) {
	switch {
	case unknown != nil:
		*code = refusal.Code(unknown)
	case !topic.Has(index):
		*code = kerr.UnknownTopicOrPartition.Code
	case len(offset.Metadata) > c.settings.OffsetMetadataMaxBytes:
		*code = kerr.OffsetMetadataTooLarge.Code
	default:
		to.codes = append(to.codes, code)
		if to.size <= ledger.MaxWriteBytes && to.refused == nil { // Do not build what will be refused.
			p := ids.Partition{Topic: topic.ID, Index: index}
			r := offsets.Key(to.group, p).Put(offset)
			to.partitions, to.records, to.size = append(to.partitions, p), append(to.records, r), to.size+len(r.Key)+len(r.Value)
			to.metadata = append(to.metadata, len(offset.Metadata))
		}
	}
}

func (c *Coordinator) offset(offset int64, epoch int32, metadata *string) offsets.Commit {
	return offsets.Commit{Offset: ids.Offset(offset), LeaderEpoch: ids.LeaderEpoch(epoch), Metadata: *cmp.Or(metadata, new("")), Time: c.env.Clock.Wall()}
}

// finish gives the commit's outcome to each of its partitions. A client that is
// too old to know the codes of the consumer protocol gets the nearest classic one.
func (m *commit) finish(err error, modern bool) {
	m.growth.Set(0)
	if !modern && (errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.StaleMemberEpoch)) {
		err = kerr.IllegalGeneration
	}
	for _, code := range m.codes {
		*code = refusal.Code(err)
	}
}

// admit says whether the commit may be written, and if so reserves its memory.
func (s *Shard) admit(m *commit) error {
	if err := cmp.Or(m.refused, s.checkCommit(m), s.ledger.CheckRoom(m.size)); err != nil {
		return err
	}
	growth := s.offsets.Growth(m.group, m.partitions, m.metadata, m.committer.Transactional)
	check := s.host.Memory.CheckNew
	if s.groups[m.group] != nil && !m.committer.Outsider() { // A member that is let in must be able to commit.
		check = func(bytes int) error { return s.host.Memory.CheckGrowth(bytes, 1) }
	}
	err := check(growth)
	if err == nil {
		m.growth.Set(growth)
	}
	return err
}

func (s *Shard) checkCommit(m *commit) error {
	switch {
	case s.ledger.Stalled() != nil:
		return s.ledger.Stalled()
	case m.size > ledger.MaxWriteBytes:
		return kerr.InvalidCommitOffsetSize
	case !s.offsets.Has(m.group) && s.offsets.Len() >= maxGroups:
		return errTooManyGroups
	case m.committer.Transactional && !s.host.Guard.Holds(StableOffsets):
		return nil
	case !s.exists(m.group) && m.committer.Epoch >= 0:
		return kerr.GroupIDNotFound
	}
	return s.view(m.group).Admit(m.committer, m.partitions)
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
			offset := c.offset(p.Offset, p.LeaderEpoch, p.Metadata)
			offset.Retention = max(req.RetentionTimeMillis, 0)
			outcomes[j].Partition = p.Partition
			c.add(m, topic, unknown, p.Partition, offset, &outcomes[j].ErrorCode)
		}
	}
	modern := req.Version >= commitWithMemberEpoch
	decide(c.shardOf, req.Group, func(s *Shard) error {
		if g, ok := s.groups[m.group].(*consumer.Group); ok && !modern && g.UsesMemberEpochs(req.MemberID) {
			return kerr.UnsupportedVersion
		}
		if err := s.admit(m); err != nil {
			return err
		}
		if s.committing != nil {
			s.committing[m.group] = true
		}
		s.ledger.Write(m.records...)
		return nil
	}, func(err error) {
		m.finish(err, modern)
		c.reply(call, response)
	})
	// The commit has its place in the ledger, so the next need not wait for its replication.
	call.Pass()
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
			c.add(m, topic, unknown, p.Partition, c.offset(p.Offset, p.LeaderEpoch, p.Metadata), &outcomes[j].ErrorCode)
		}
	}
	done := func(err error) {
		if req.Version >= txnCommitAbortable && errors.Is(err, kerr.InvalidTxnState) {
			err = kerr.TransactionAbortable
		}
		m.finish(err, modern)
		c.reply(call, response)
	}
	s, err := c.shardOf(req.Group)
	if err != nil || len(m.records) == 0 {
		done(cmp.Or(err, m.refused))
		return
	}
	s.commitIn(journal.Transaction{
		ID: req.TransactionalID, Producer: ids.Producer(req.ProducerID), Epoch: ids.ProducerEpoch(req.ProducerEpoch),
		Joins: req.Version >= txnCommitThatJoins,
	}, m, done)
}

// commitIn writes a commit as part of a transaction.
//
// The write must first be checked with the transaction's coordinator, and the
// ledger does not wait for that. A rebalance can finish meanwhile. So the
// partitions are unstable from the moment that the member is admitted: the next
// owner must not find them quiet just because the write is slow.
func (s *Shard) commitIn(transaction journal.Transaction, m *commit, done func(error)) {
	if refused := s.admit(m); refused != nil {
		s.ledger.Settled(func(err error) { done(cmp.Or(err, refused)) })
		return
	}
	release := s.offsets.Expect(m.group, m.partitions)
	finish := func(err error) {
		release()
		done(err)
	}
	s.ledger.Settled(func(err error) {
		if err != nil {
			finish(err)
			return
		}
		s.log.AppendTransactional(transaction, m.records, finish)
	})
}
