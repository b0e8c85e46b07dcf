package workload

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/sim/client"
)

const (
	pipelineGroup = "pipeline"
	// knobNewIDs gives each incarnation a transactional id of its own, as Kafka Streams
	// does. Then only the group can fence a zombie (KIP-447).
	knobNewIDs = "new_ids"
)

func generatePipeline(r *rand.Rand, plan *Plan) {
	count := oneOf(r, 0, 0, 0, 0, 2, 3)
	if count == 0 {
		return
	}
	topics := []string{"input", "output-1", "output-2"}[:oneOf(r, 2, 3)]
	for _, name := range topics {
		plan.Topics = append(plan.Topics, Topic{Name: name, Partitions: oneOf(r, 1, 2), Replicas: plan.Topics[0].Replicas})
	}
	plan.addClient(r, Client{Kind: kindProducer, Topics: topics[:1], PaceMs: 500, Knobs: map[string]int{knobIdempotent: 1, knobInFlight: 5, knobDeliveryMs: 30000}})
	protocol := oneOf(r, client.Eager, client.Cooperative, client.ConsumerProtocol)
	for range count {
		knobs := generateTransactionKnobs(r)
		knobs[knobProtocol], knobs[knobNewIDs] = int(protocol), oneOf(r, 0, 1, 1)
		plan.addClient(r, Client{Kind: kindProcessor, Topics: topics, PaceMs: oneOf(r, 20, 100), Knobs: knobs})
	}
}

// pipelineProgress is how far a group has got through its input topic. Its members share it.
type pipelineProgress struct {
	group, input string
	fanout       int
	drained      bool
	// lag says why the input is not yet drained.
	lag     error
	offsets []client.CommittedOffset
	// furthest is the highest offset that any transaction has committed in each input.
	furthest map[client.Partition]int64
}

// recordCommit notes a committed transaction's offsets. Only new input extends the drain deadline.
func (pp *pipelineProgress) recordCommit(proc *process, offsets []client.CommittedOffset) {
	for _, o := range offsets {
		if o.Offset > pp.furthest[o.Partition] {
			pp.furthest[o.Partition], proc.run.lastProgressAt = o.Offset, proc.Now()
		}
	}
}

func (pp *pipelineProgress) inputs(r *Run) []client.Partition {
	return slices.DeleteFunc(r.history.sortedPartitions(), func(p client.Partition) bool { return p.Topic != pp.input })
}

func (pp *pipelineProgress) fetchOffsets(proc *process) (err error) {
	if inputs := pp.inputs(proc.run); len(inputs) > 0 {
		pp.offsets, err = proc.Offsets.Fetch(pp.group, inputs, true)
	}
	return err
}

// checkDrained returns nil if the producers have stopped and the group has committed all input, and otherwise the reason.
func (pp *pipelineProgress) checkDrained(proc *process) error {
	if proc.run.isRunning(kindProducer) {
		return errProducing
	}
	if err := pp.fetchOffsets(proc); err != nil {
		return err
	}
	for _, o := range pp.offsets {
		end, err := proc.Offsets.List(o.Partition, client.Latest)
		if err != nil {
			return err
		}
		if max(o.Offset, 0) < end {
			return fmt.Errorf("the pipeline has processed %v up to offset %d of %d", o.Partition, o.Offset, end)
		}
	}
	return nil
}

func (pp *pipelineProgress) toPipeline(r *Run) *transactions.Pipeline {
	p := &transactions.Pipeline{CommittedOffsets: map[string]int64{}, Fanout: pp.fanout}
	for _, o := range pp.offsets {
		p.CommittedOffsets[o.Partition.String()] = o.Offset
		if final := r.logHistory(o.Partition, client.TopicID{}).final; final != nil {
			for _, e := range final.Entries {
				p.Inputs = append(p.Inputs, history.Position{Partition: o.Partition.String(), Offset: e.Offset})
			}
		}
	}
	return p
}

// processor is one incarnation of a client in the pipeline.
type processor struct {
	*incarnation
	member   *client.Member
	consumer *client.Consumer
	// next is where the following transaction must begin in each partition.
	next map[client.Partition]int64
}

// runProcessor is a consume-transform-produce loop. It reads its first topic in a group, and writes
// to each of the others, until all input has been processed.
func runProcessor(proc *process) {
	txnChecker := proc.transactionChecker()
	if txnChecker.pipeline == nil {
		txnChecker.pipeline = &pipelineProgress{
			group: pipelineGroup, input: proc.plan.Topics[0], fanout: len(proc.plan.Topics) - 1, furthest: map[client.Partition]int64{},
		}
	}
	pipeline := txnChecker.pipeline
	idOf := func(number int) string { return fmt.Sprint(proc.Name(), "-", number*proc.plan.Knobs[knobNewIDs]) }
	// Under transaction version 1, exactly-once holds only if the producer bumps its epoch after an unanswered request.
	proc.runIncarnations(true, idOf, func(inc *incarnation) {
		p := &processor{incarnation: inc, consumer: client.NewConsumer(inc.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1000, ReadCommitted: true})}
		p.next = map[client.Partition]int64{}
		p.member = client.NewMember(inc.Client, client.MemberOptions{
			Group: pipelineGroup, Topics: proc.plan.Topics[:1], Protocol: client.GroupProtocol(proc.plan.Knobs[knobProtocol]),
			SessionTimeout: 2 * time.Second, RebalanceTimeout: 1500 * time.Millisecond,
			OnRevoked: func(partitions []client.Partition, _ bool) { p.unassign(partitions) },
		})
		for !pipeline.drained && inc.resetTransaction() {
			if p.pollOnce(); !inc.working() && chance(inc.Rand(), 3) {
				pipeline.lag = pipeline.checkDrained(inc.process)
				pipeline.drained = pipeline.drained || pipeline.lag == nil
			}
		}
		inc.ended = inc.ended && !pipeline.drained
	})
	if !pipeline.drained {
		txnChecker.recordViolation(transactions.PromiseExactlyOnce, "%v after healing and the last advance, not all input is processed: %v", drainTime, pipeline.lag)
	}
}

// unassign stops reading the partitions. Any that the member still owns start again from their committed offsets.
func (p *processor) unassign(partitions []client.Partition) {
	for _, partition := range partitions {
		p.consumer.Unassign(partition)
	}
}

// pollOnce keeps up the group membership, and runs a transaction if there is input.
func (p *processor) pollOnce() {
	p.partitions()
	p.member.Poll()
	p.startNewPartitions()
	fetched := p.consumer.Poll(200 * time.Millisecond)
	for _, f := range fetched {
		p.recordRead(f, true)
	}
	if len(fetched) == 0 {
		return
	}
	if err := p.processInTransaction(fetched); err != nil {
		p.count("transactions_failed")
		p.unassign(p.consumer.Assigned())
	}
}

// startNewPartitions starts each newly assigned partition at its committed offset, once no open transaction can change that.
func (p *processor) startNewPartitions() {
	fresh := slices.DeleteFunc(slices.Clone(p.member.Owned()), func(partition client.Partition) bool {
		_, assigned := p.consumer.Position(partition)
		return assigned
	})
	if len(fresh) == 0 {
		return
	}
	if offsets, err := p.Offsets.Fetch(pipelineGroup, fresh, true); err == nil {
		for _, o := range offsets {
			p.next[o.Partition] = max(o.Offset, 0)
			p.consumer.Assign(o.Partition, p.next[o.Partition])
		}
	}
}

func (p *processor) processInTransaction(fetched []client.FetchResult) error {
	p.beginTransaction()
	reached := map[client.Partition]client.CommittedOffset{}
	for _, f := range fetched {
		// A consumer without leader epochs starts over when a deposed leader calls
		// its position out of range. Exactly-once needs auto.offset.reset=none.
		if f.Diverged || f.From != p.next[f.Partition] {
			p.count("processors_lost_their_place")
			return errAborted
		}
		p.next[f.Partition] = f.Next
		reached[f.Partition] = client.CommittedOffset{Partition: f.Partition, Offset: f.Next}
		for _, output := range p.plan.Topics[1:] {
			if err := p.writeOutputs(f, output); err != nil {
				return err
			}
		}
	}
	p.txnProducer.Run(p.randomPause())
	if err := p.maybeInjectFault(kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit); err != nil {
		return err
	}
	offsets := slices.SortedFunc(maps.Values(reached), func(x, y client.CommittedOffset) int { return x.Partition.Compare(y.Partition) })
	if err := p.txnProducer.SendOffsets(pipelineGroup, p.member.Membership(), offsets); err != nil {
		if client.FencesMember(err) {
			p.member.HandleError(err)
		}
		return err
	}
	err := p.commitTransaction()
	if err == nil {
		p.transactionChecker().pipeline.recordCommit(p.process, offsets)
	}
	return err
}

func (p *processor) writeOutputs(f client.FetchResult, topic string) error {
	targets := p.Metadata.Partitions(topic)
	if len(targets) == 0 {
		return client.ErrNoLeader
	}
	var outputs []transactions.Record
	for _, r := range f.Records {
		input := history.Position{Partition: f.Partition.String(), Offset: int64(r.Offset)}
		outputs = append(outputs, transactions.Record{Input: input, Message: history.Message{Key: topic, Value: fmt.Sprint("from ", input)}})
	}
	if len(outputs) == 0 {
		return nil
	}
	return p.writeInTransaction(oneOf(p.Rand(), targets...), outputs...)
}
