package group

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/coordinator/runtime"
	"quipu/core/storage/record"
)

const none = int64(ids.NoOffset)

func TestACommitKeepsItsEpochAndMetadataThroughAFailover(t *testing.T) {
	r := newRig(t)
	req := r.outsider().commitRequest(2, 42)
	req.Topics[0].Partitions[0].LeaderEpoch, req.Topics[0].Partitions[0].Metadata = 7, new("not UTF-8: \xff")
	r.code("commit", commitCode(r.sendCommit(10, req)), nil)
	r.failOver()
	all := r.fetchOffsets(false, kmsg.OffsetFetchRequestGroup{Group: "g"})
	p := all.Topics[0].Partitions[0]
	r.equal("all offsets", []any{len(all.Topics), all.Topics[0].Topic, p.Partition, p.Offset, p.LeaderEpoch, *p.Metadata},
		[]any{1, "t", int32(2), int64(42), int32(7), "not UTF-8: \xff"})
	r.offsetIs("a partition without a commit", none)
	r.groupsAre("g classic Empty")
}

func TestACommitIsNeitherAcknowledgedNorShownBeforeItIsReplicated(t *testing.T) {
	r := newRig(t)
	r.log.held = true
	commit := r.sendCommit(9, r.outsider().commitRequest(0, 5))
	commit.mustWait("the write is not replicated")
	r.offsetIs("offset meanwhile", none)
	r.failOver()
	r.code("the lost commit", commitCode(commit), kerr.NotCoordinator)
	r.offsetIs("offset", none)
}

func TestAWriteThatOutlastsItsRequestStillCountsInOrder(t *testing.T) {
	r := newRig(t)
	r.log.held = true
	slow := r.sendCommit(9, r.outsider().commitRequest(0, 5))
	r.wait(6 * time.Second)
	r.code("the slow commit", commitCode(slow), kerr.CoordinatorNotAvailable)
	r.code("a commit behind it", r.outsider().commit(0, 6), kerr.CoordinatorNotAvailable)
	r.release()
	r.offsetIs("offset", 5)
	r.code("a later commit", r.outsider().commit(0, 7), nil)
}

func TestOffsetsAreGivenOnlyByAConfirmedLeader(t *testing.T) {
	r := newRig(t)
	r.code("commit", r.outsider().commit(0, 5), nil)
	r.log.unconfirmed = kerr.NotCoordinator
	r.offsetIs("offset", refused(kerr.NotCoordinator.Code))
	old := &kmsg.OffsetFetchRequest{Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
	r.code("at version 1", send[*kmsg.OffsetFetchResponse](r, r.OffsetFetch, 1, old).get().Topics[0].Partitions[0].ErrorCode, kerr.NotCoordinator)
}

func TestBadCommitsGetKafkasCodesAndChangeNothing(t *testing.T) {
	type request = kmsg.OffsetCommitRequest
	for name, c := range map[string]struct {
		version int16
		edit    func(*request)
		want    *kerr.Error
	}{
		"unknown topic":         {9, func(q *request) { q.Topics[0].Topic = "x" }, kerr.UnknownTopicOrPartition},
		"unknown topic id":      {10, func(q *request) { q.Topics[0].TopicID = ids.Topic{9} }, kerr.UnknownTopicID},
		"unknown partition":     {9, func(q *request) { q.Topics[0].Partitions[0].Partition = 4 }, kerr.UnknownTopicOrPartition},
		"negative partition":    {9, func(q *request) { q.Topics[0].Partitions[0].Partition = -1 }, kerr.UnknownTopicOrPartition},
		"long metadata":         {9, func(q *request) { q.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097)) }, kerr.OffsetMetadataTooLarge},
		"long group id":         {9, func(q *request) { q.Group = strings.Repeat("x", 3000) }, kerr.InvalidGroupID},
		"member of nothing":     {9, func(q *request) { q.Generation = 1 }, kerr.GroupIDNotFound},
		"old member of nothing": {8, func(q *request) { q.Generation = 1 }, kerr.IllegalGeneration},
		"too large together": {9, func(q *request) {
			q.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4096))
			q.Topics[0].Partitions = slices.Repeat(q.Topics[0].Partitions, 2100)
		}, kerr.InvalidCommitOffsetSize},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			req := r.outsider().commitRequest(0, 5)
			c.edit(req)
			r.code("commit", commitCode(r.sendCommit(c.version, req)), c.want)
			r.equal("batches written", len(r.log.batches), 0)
		})
	}
}

func TestOffsetsOfADeletedTopicGoAndNeverApplyToItsNamesake(t *testing.T) {
	r := newRig(t)
	r.code("commit", r.outsider().commit(0, 5), nil)
	r.setTopic("t", 2, 4)
	r.offsetIs("offset in the new topic", none)
	r.wait(2 * time.Second)
	r.equal("live records", len(r.live()), 0)
	r.groupsAre()
}

func TestDeletingAGroupLeavesNothingForCompactionToKeep(t *testing.T) {
	r := newRig(t)
	r.code("deleting no group", r.deleteGroup(), kerr.GroupIDNotFound)
	m := r.classicGroup(1)[0]
	r.code("commit", m.commit(0, 5), nil)
	r.code("deleting a live group", r.deleteGroup(), kerr.NonEmptyGroup)
	r.code("leave", m.leave(), nil)
	r.code("deleting", r.deleteGroup(), nil)
	r.equal("live records", len(r.live()), 0)
	r.failOver()
	r.groupsAre()
}

func TestOnlyOffsetsThatNoMemberReadsCanBeDeleted(t *testing.T) {
	r := newRig(t)
	remove := func() int16 {
		got := send[*kmsg.OffsetDeleteResponse](r, r.OffsetDelete, 0, &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
		}}).get()
		r.code("the group", got.ErrorCode, nil)
		return got.Topics[0].Partitions[0].ErrorCode
	}
	r.code("an outsider's commit", r.outsider().commit(0, 5), nil)
	r.code("in a group of offsets alone", remove(), nil)
	r.groupsAre("g classic Empty")
	m := r.classicGroup(1)[0]
	r.code("commit", m.commit(0, 5), nil)
	r.code("while subscribed", remove(), kerr.GroupSubscribedToTopic)
	m.topics = []string{"other"}
	r.rebalance(m)
	r.code("when no longer subscribed", remove(), nil)
	r.offsetIs("offset", none)
}

func TestOffsetsExpireOnlyOnceTheGroupHasBeenEmptyForLong(t *testing.T) {
	r := newRig(t, "offsets.retention.minutes", "1", "offsets.retention.check.interval.ms", "1000")
	m := r.classicGroup(1)[0]
	r.code("commit", m.commit(0, 5), nil)
	for range 20 {
		r.wait(5 * time.Second)
		r.code("heartbeat", m.heartbeat(), nil)
	}
	r.code("leave", m.leave(), nil)
	r.wait(30 * time.Second)
	r.failOver()
	r.wait(28 * time.Second)
	r.offsetIs("offset just before", 5)
	r.wait(4 * time.Second)
	r.offsetIs("offset just after", none)
	r.equal("live records", len(r.live()), 0)
}

func TestExpiryNeverErasesACommitThatIsOnItsWay(t *testing.T) {
	r := newRig(t, "offsets.retention.minutes", "1", "offsets.retention.check.interval.ms", "62000")
	r.code("commit", r.outsider().commit(0, 5), nil)
	r.wait(61 * time.Second)
	r.log.held = true
	r.sendCommit(9, r.outsider().commitRequest(1, 1))
	r.wait(2 * time.Second)
	fresh := r.sendCommit(9, r.outsider().commitRequest(0, 6))
	r.release()
	r.code("the fresh commit", commitCode(fresh), nil)
	r.offsetIs("offset", 6)
}

func (m *identity) sendTxnCommit(version int16, offset int64) *answer[*kmsg.TxnOffsetCommitResponse] {
	return send[*kmsg.TxnOffsetCommitResponse](m.rig, m.TxnOffsetCommit, version, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: "x", ProducerID: 7, Group: "g", Generation: m.epoch, MemberID: m.id, InstanceID: m.instance,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", TopicID: ids.Topic{1}, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	})
}

func (m *identity) txnCommit(version int16, offset int64) int16 {
	return m.sendTxnCommit(version, offset).get().Topics[0].Partitions[0].ErrorCode
}

func (r *rig) endTransaction(commit bool) {
	r.machine.Do(func() { r.log.write(record.BuildMarker(7, 0, record.Marker{Commit: commit}, 0), false, func(error) {}) })
	r.wait(moment)
}

var unstable = refused(kerr.UnstableOffsetCommit.Code)

func TestTransactionalOffsetsAppearOnlyWithTheCommitMarker(t *testing.T) {
	r := newRig(t)
	r.code("commit", r.outsider().commit(0, 3), nil)
	for _, step := range []struct {
		commit bool
		want   int64
	}{{false, 3}, {true, 9}} {
		r.code("transactional commit", r.outsider().txnCommit(3, 9), nil)
		r.failOver()
		r.offsetIs("stable offset", unstable)
		r.equal("any offset", r.offset(false), int64(3))
		r.endTransaction(step.commit)
		r.offsetIs("offset after the marker", step.want)
	}
}

func TestAnOffsetIsUnstableWhileItsTransactionalWriteIsStillBeingChecked(t *testing.T) {
	r := newRig(t)
	members := r.classicGroup(2)
	r.log.slowTransactions = true
	members[0].sendTxnCommit(5, 9).mustWait("the transaction's coordinator has not answered")
	r.code("leave", members[0].leave(), nil)
	r.rebalance(members[1])
	r.offsetIs("the next owner's offset", unstable)
}

func TestAFencedMemberCannotCommitInATransaction(t *testing.T) {
	for _, c := range []struct {
		without []string
		code    *kerr.Error
		offset  int64
	}{{nil, kerr.IllegalGeneration, unstable}, {[]string{"stable-offsets"}, nil, none}} {
		r := newRigWithout(t, c.without)
		m := r.classicGroup(1)[0]
		zombie := m.identity
		r.rebalance(m)
		r.code("the old generation's commit", zombie.txnCommit(3, 9), c.code)
		r.code("the commit of a client too old to name itself", zombie.txnCommit(2, 9), nil)
		r.offsetIs("stable offset", c.offset)
	}
}

func TestACommitOutsideItsTransactionIsRefusedInWordsThatTheClientKnows(t *testing.T) {
	r := newRig(t)
	r.log.appendErr = kerr.InvalidTxnState
	r.code("version 3", r.outsider().txnCommit(3, 1), kerr.InvalidTxnState)
	r.code("version 4", r.outsider().txnCommit(4, 1), kerr.TransactionAbortable)
	r.offsetIs("stable offset", none)
}

func TestOnlyNewTransactionalCommitsAddTheirPartition(t *testing.T) {
	r := newRig(t)
	for version, joins := range map[int16]bool{4: false, 5: true} {
		r.code("commit", r.outsider().txnCommit(version, 1), nil)
		r.equal("transaction", r.log.transaction, runtime.Transaction{ID: "x", Producer: 7, AddsPartition: joins})
	}
}
