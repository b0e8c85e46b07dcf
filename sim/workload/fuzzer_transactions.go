package workload

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/terms"
	"quipu/sim/client"
)

// fuzzedProducer is one task of a transaction fuzzer. Its transactions write only to the
// offsets topic, so that no other client's history has records that it cannot account for.
type fuzzedProducer struct {
	fuzzer
	id string
	// now is the producer id and epoch that it was last given, and before the ones before that.
	now, before client.Identity
}

func runTransactionFuzzer(proc *process) {
	proc.runFuzzers(func(f fuzzer) {
		p := &fuzzedProducer{fuzzer: f, now: client.NoIdentity, before: client.NoIdentity}
		for p.id = p.anyID(); f.working(); f.pause() {
			if p.now == client.NoIdentity {
				p.initProducerID()
				continue
			}
			oneOf(f.r, p.initProducerID, p.addPartitions, p.addPartitions, p.addOffsets, p.addOffsets, p.commitInTransaction, p.commitInTransaction, p.commitInTransaction,
				p.endTxn, p.endTxn, p.endTxn, p.describe, p.describe, p.inspectProducers, p.useOffsets, p.useOffsets, p.disturb)()
		}
	})
}

func (p *fuzzedProducer) anyID() string { return fmt.Sprint(p.Name(), "-", p.r.IntN(3)) }

func (p *fuzzedProducer) anyGroup() string { return fmt.Sprint(p.Name(), "-", p.r.IntN(2)) }

func (p *fuzzedProducer) route() route { return route{kind: client.TransactionCoordinator, key: p.id} }

// claim is the producer id and epoch that it names: now and then stale ones, or those that it has yet to get.
func (p *fuzzedProducer) claim() client.Identity {
	return sometimes(p.fuzzer, 6, p.now, p.before, p.before, p.before, client.Identity{ID: p.now.ID, Epoch: p.now.Epoch + 1}, client.Identity{ID: 1 << 40, Epoch: p.now.Epoch})
}

func (p *fuzzedProducer) adopt(code int16, given client.Identity) {
	if code == 0 && given.ID >= 0 && given != p.now && !chance(p.r, 8) { // It may miss the answer.
		p.before, p.now = p.now, given
	}
}

func (p *fuzzedProducer) initProducerID() {
	f := p.fuzzer
	as := sometimes(f, 3, p.claim(), client.NoIdentity, client.NoIdentity, client.NoIdentity, client.Identity{ID: -1})
	request := &kmsg.InitProducerIDRequest{
		TransactionalID: sometimes(f, 10, &p.id, nil, nil, new("")), ProducerID: as.ID, ProducerEpoch: as.Epoch,
		TransactionTimeoutMillis: sometimes(f, 12, oneOf[int32](p.r, 200, 500, 1500), 0, int32(p.run.Terms.Duration("transaction.max.timeout.ms").Milliseconds())+1, math.MaxInt32),
	}
	if answer := ask(f, p.route(), request, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode }); answer != nil && request.TransactionalID != nil {
		p.adopt(answer.ErrorCode, client.Identity{ID: answer.ProducerID, Epoch: answer.ProducerEpoch})
	}
}

func (p *fuzzedProducer) offsetsPartition() client.Partition {
	if len(p.Metadata.Partitions(terms.OffsetsTopic)) == 0 || chance(p.r, 4) {
		_ = p.Metadata.Refresh(terms.OffsetsTopic) // Without it, the request names a partition that may not exist.
	}
	return client.Partition{Topic: sometimes(p.fuzzer, 20, terms.OffsetsTopic, "absent"), Index: sometimes(p.fuzzer, 10, p.r.Int32N(int32(max(len(p.Metadata.Partitions(terms.OffsetsTopic)), 1))), -1, 1, 2)}
}

func (p *fuzzedProducer) addPartitions() {
	as := p.claim()
	request := &kmsg.AddPartitionsToTxnRequest{TransactionalID: p.id, ProducerID: as.ID, ProducerEpoch: as.Epoch}
	for range 1 + p.r.IntN(2) {
		added := p.offsetsPartition()
		request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: added.Topic, Partitions: []int32{added.Index}})
	}
	ask[*kmsg.AddPartitionsToTxnResponse](p.fuzzer, p.route(), request, nil)
}

func (p *fuzzedProducer) addOffsets() {
	as := p.claim()
	request := &kmsg.AddOffsetsToTxnRequest{TransactionalID: sometimes(p.fuzzer, 20, p.id, ""), ProducerID: as.ID, ProducerEpoch: as.Epoch, Group: p.anyGroup()}
	ask(p.fuzzer, p.route(), request, func(r *kmsg.AddOffsetsToTxnResponse) int16 { return r.ErrorCode })
}

// commitInTransaction commits offsets of its own groups, or in the name of a group fuzzer's member.
func (p *fuzzedProducer) commitInTransaction() {
	producer, as := p.claim(), committer{p.anyGroup(), sometimes(p.fuzzer, 10, client.NoMembership, client.Membership{ID: "stranger", Epoch: 1})}
	if len(p.run.fuzzedMembers) > 0 && chance(p.r, 2) {
		as = oneOf(p.r, p.run.fuzzedMembers...)
	}
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.id, ProducerID: producer.ID, ProducerEpoch: producer.Epoch, Group: as.group, MemberID: as.ID, InstanceID: as.InstanceID, Generation: as.Epoch,
	}
	for range 1 + p.r.IntN(2) {
		at := sometimes(p.fuzzer, 2, client.Partition{Topic: p.plan.Topics[0]}, p.anyPartition())
		entry := kmsg.TxnOffsetCommitRequestTopicPartition{Partition: at.Index}
		entry.Offset, entry.LeaderEpoch, entry.Metadata = p.anyOffset()
		request.Topics = append(request.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: at.Topic, TopicID: p.Metadata.TopicID(at.Topic), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{entry}})
	}
	if chance(p.r, 4) { // A fetch then meets the commit while it is on its way.
		p.Fork(func(c *client.Client) {
			c.Sleep(randomDuration(p.r, 2*time.Millisecond))
			fuzzer{&process{Client: c, run: p.run, plan: p.plan}, p.r}.fetchOffsets(committer{as.group, client.NoMembership}, as.group)
		})
	}
	ask[*kmsg.TxnOffsetCommitResponse](p.fuzzer, route{key: as.group, oldest: sometimes[int16](p.fuzzer, 2, 0, 4)}, request, nil)
}

func (p *fuzzedProducer) endTxn() {
	as := p.claim()
	request := &kmsg.EndTxnRequest{TransactionalID: p.id, ProducerID: as.ID, ProducerEpoch: as.Epoch, Commit: !chance(p.r, 3)}
	if answer := ask(p.fuzzer, p.route(), request, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode }); answer != nil {
		if p.adopt(answer.ErrorCode, client.Identity{ID: answer.ProducerID, Epoch: answer.ProducerEpoch}); answer.ErrorCode != 0 && chance(p.r, 2) {
			p.initProducerID()
		}
	}
	if chance(p.r, 3) { // The next request then meets the markers on their way.
		oneOf(p.r, p.endTxn, p.addOffsets, p.initProducerID, p.describe, p.commitInTransaction)()
	}
}

func (p *fuzzedProducer) describe() {
	f := p.fuzzer
	if chance(p.r, 2) {
		ask[*kmsg.DescribeTransactionsResponse](f, p.route(), &kmsg.DescribeTransactionsRequest{TransactionalIDs: append(some(f, p.anyID(), "", "absent"), p.id)}, nil)
		return
	}
	request := &kmsg.ListTransactionsRequest{
		StateFilters:      sometimes(f, 2, nil, some(f, "Ongoing", "Empty", "CompleteAbort", "CompleteCommit", "PrepareEpochFence", "Other")),
		ProducerIDFilters: sometimes(f, 4, nil, some(f, p.now.ID, 1<<40, 0)), DurationFilterMillis: sometimes[int64](f, 3, -1, 0, 100, 1000),
		TransactionalIDPattern: sometimes(f, 2, nil, new(""), new(".*-[01]"), new("1"), new("t|t.*2"), new("(")),
	}
	ask[*kmsg.ListTransactionsResponse](f, p.route(), request, nil)
}

// inspectProducers does what the tool for hanging transactions does (KIP-664), to a transaction of its own.
func (p *fuzzedProducer) inspectProducers() {
	f, at := p.fuzzer, p.offsetsPartition()
	address := p.AnyBroker()
	if at.Index >= 0 && p.Metadata.Leader(at).Address != "" && !chance(p.r, 8) {
		address = p.Metadata.Leader(at).Address
	}
	answer, err := p.Request(address, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: at.Topic, Partitions: append(some(f, at.Index, 0), at.Index)}}})
	if err != nil || chance(p.r, 2) {
		return
	}
	marker := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: p.now.ID, ProducerEpoch: p.claim().Epoch, Committed: chance(p.r, 8), Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: at.Topic, Partitions: []int32{at.Index}}},
	}
	for _, t := range answer.(*kmsg.DescribeProducersResponse).Topics {
		for _, described := range t.Partitions {
			for _, producer := range described.ActiveProducers {
				if producer.ProducerID == p.now.ID {
					marker.CoordinatorEpoch = producer.CoordinatorEpoch + sometimes[int32](f, 3, 0, -1, 1000)
				}
			}
		}
	}
	_, _ = p.RequestAnyVersion(address, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}, 0, math.MaxInt16, 0)
}

// useOffsets fetches, replaces or deletes offsets that a transaction may have written.
func (p *fuzzedProducer) useOffsets() {
	as := committer{p.anyGroup(), client.NoMembership}
	switch p.r.IntN(8) {
	case 0:
		p.commitOffsets(as, []client.Partition{{Topic: p.plan.Topics[0]}})
	case 1:
		p.deleteOffsets(as.group)
	case 2:
		ask[*kmsg.DeleteGroupsResponse](p.fuzzer, route{key: as.group}, &kmsg.DeleteGroupsRequest{Groups: []string{as.group}}, nil)
	default:
		p.fetchOffsets(as, p.anyGroup())
	}
}

// disturb has the producer stall past its timeout, or start anew under any id.
func (p *fuzzedProducer) disturb() {
	switch p.r.IntN(4) {
	case 0:
		p.id, p.now = p.anyID(), client.NoIdentity
	case 1:
		p.findCoordinators()
	default:
		p.Wait(&p.run.finished, randomDuration(p.r, 400*time.Millisecond))
	}
}
