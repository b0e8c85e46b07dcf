package workload

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/sim/client"
)

const (
	pipelineGroup = "pipeline"
	// knobNewIDs gives each life a transactional id of its own, as Kafka Streams
	// does. Then only the group can fence a zombie.
	knobNewIDs = "new_ids"
)

func init() { register(kind{name: "processor", draw: drawPipeline, work: process}) }

func drawPipeline(r *rand.Rand, plan *Plan) {
	count := oneOf(r, 0, 0, 0, 0, 2, 3)
	if count == 0 {
		return
	}
	topics := []string{"input", "output-1", "output-2"}[:oneOf(r, 2, 3)]
	for _, name := range topics {
		plan.Topics = append(plan.Topics, Topic{Name: name, Partitions: oneOf(r, 1, 2), Replicas: plan.Topics[0].Replicas})
	}
	plan.add(r, Client{Kind: "producer", Topics: topics[:1], PaceMs: 500, Knobs: map[string]int{knobIdempotent: 1, knobInFlight: 5, knobDeliveryMs: 30000}})
	protocol := oneOf(r, client.Eager, client.Cooperative, client.ServerSide)
	for range count {
		knobs := drawTransactionKnobs(r)
		knobs[knobProtocol], knobs[knobNewIDs] = int(protocol), oneOf(r, 0, 1, 1)
		plan.add(r, Client{Kind: "processor", Topics: topics, PaceMs: oneOf(r, 20, 100), Knobs: knobs})
	}
}

// pipelineBook is what the processors keep together.
type pipelineBook struct {
	group, input string
	fanout       int
	drained      bool
	// lag says why it is not.
	lag     error
	offsets []client.Committed
	// furthest is the highest offset that any transaction has committed in each input.
	furthest map[client.Partition]int64
}

// committed notes a transaction's offsets. Only new input counts as an advance.
func (b *pipelineBook) committed(a *actor, offsets []client.Committed) {
	for _, o := range offsets {
		if o.Offset > b.furthest[o.Partition] {
			b.furthest[o.Partition], a.run.advancedAt = o.Offset, a.Now()
		}
	}
}

func (b *pipelineBook) inputs(r *Run) []client.Partition {
	return slices.DeleteFunc(r.books.sorted(), func(p client.Partition) bool { return p.Topic != b.input })
}

func (b *pipelineBook) fetchOffsets(a *actor) (err error) {
	if inputs := b.inputs(a.run); len(inputs) > 0 {
		b.offsets, err = a.Offsets.Fetch(b.group, inputs, true)
	}
	return err
}

// measure finds out whether all input has been processed.
func (b *pipelineBook) measure(a *actor) error {
	if slices.ContainsFunc(a.run.working, func(other *actor) bool { return other.plan.Kind == "producer" }) {
		return errors.New("producers are at work")
	}
	if err := b.fetchOffsets(a); err != nil {
		return err
	}
	for _, o := range b.offsets {
		end, err := a.Offsets.List(o.Partition, client.Latest)
		if err != nil {
			return err
		}
		if max(o.Offset, 0) < end {
			return fmt.Errorf("the pipeline has processed %v up to offset %d of %d", o.Partition, o.Offset, end)
		}
	}
	return nil
}

func (b *pipelineBook) outcome(r *Run) *invariants.Pipeline {
	p := &invariants.Pipeline{Reached: map[string]int64{}, Fanout: b.fanout}
	for _, o := range b.offsets {
		p.Reached[o.Partition.String()] = o.Offset
		if final := r.logBook(o.Partition, client.TopicID{}).final; final != nil {
			for _, e := range final.Entries {
				p.Inputs = append(p.Inputs, invariants.Place{Partition: o.Partition.String(), Offset: e.Offset})
			}
		}
	}
	return p
}

// processor is one life of a worker in the pipeline.
type processor struct {
	*life
	member   *client.Member
	consumer *client.Consumer
	// next is where the following transaction must begin in each partition.
	next map[client.Partition]int64
}

// process reads its first topic in a group, and writes to each of the others,
// until all input has been processed.
func process(a *actor) {
	book := a.transactionBook()
	if book.pipeline == nil {
		book.pipeline = &pipelineBook{
			group: pipelineGroup, input: a.plan.Topics[0], fanout: len(a.plan.Topics) - 1, furthest: map[client.Partition]int64{},
		}
	}
	pipeline := book.pipeline
	idOf := func(life int) string { return fmt.Sprint(a.Name(), "-", life*a.plan.Knobs[knobNewIDs]) }
	// Under the older protocol only a wary producer is promised exactly once.
	a.live(true, idOf, func(l *life) {
		p := &processor{life: l, consumer: client.NewConsumer(l.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1000, ReadCommitted: true})}
		p.next = map[client.Partition]int64{}
		p.member = client.NewMember(l.Client, client.MemberOptions{
			Group: pipelineGroup, Topics: a.plan.Topics[:1], Protocol: client.GroupProtocol(a.plan.Knobs[knobProtocol]),
			SessionTimeout: 2 * time.Second, RebalanceTimeout: 1500 * time.Millisecond,
			Dropping: func(partitions []client.Partition, _ bool) { p.forget(partitions) },
		})
		for !pipeline.drained && l.ready() {
			if p.turn(); !l.working() && chance(l.Rand(), 3) {
				pipeline.lag = pipeline.measure(l.actor)
				pipeline.drained = pipeline.drained || pipeline.lag == nil
			}
		}
		l.ended = l.ended && !pipeline.drained
	})
	if !pipeline.drained {
		book.note(invariants.ProcessedExactly, "%v after healing and the last advance, not all input is processed: %v", settlingTime, pipeline.lag)
	}
}

// forget has the place in these partitions looked up again before they are read.
func (p *processor) forget(partitions []client.Partition) {
	for _, partition := range partitions {
		p.consumer.Unassign(partition)
	}
}

// turn keeps up the membership, and runs a transaction if there is input.
func (p *processor) turn() {
	p.partitions()
	p.member.Poll()
	p.resume()
	fetched := p.consumer.Poll(200 * time.Millisecond)
	for _, f := range fetched {
		p.noteRead(f, true)
	}
	if len(fetched) == 0 {
		return
	}
	if err := p.transact(fetched); err != nil {
		p.count("transactions_failed")
		p.forget(p.consumer.Assigned())
	}
}

// resume starts each new partition from its offset, once no transaction can change that.
func (p *processor) resume() {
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

func (p *processor) transact(fetched []client.Fetched) error {
	p.begin()
	reached := map[client.Partition]client.Committed{}
	for _, f := range fetched {
		// A consumer without leader epochs starts over when a deposed leader calls
		// its place out of range. Exactly once needs auto.offset.reset=none.
		if f.Denied || f.From != p.next[f.Partition] {
			p.count("processors_lost_their_place")
			return errAborted
		}
		p.next[f.Partition] = f.Next
		reached[f.Partition] = client.Committed{Partition: f.Partition, Offset: f.Next}
		for _, output := range p.plan.Topics[1:] {
			if err := p.emit(f, output); err != nil {
				return err
			}
		}
	}
	p.transactor.Run(p.pace())
	if err := p.mishap(kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit); err != nil {
		return err
	}
	offsets := slices.SortedFunc(maps.Values(reached), func(a, b client.Committed) int { return a.Partition.Compare(b.Partition) })
	if err := p.transactor.SendOffsets(pipelineGroup, p.member.Membership(), offsets); err != nil {
		if client.FencesMember(err) {
			p.member.Refused(err)
		}
		return err
	}
	err := p.commit()
	if err == nil {
		p.transactionBook().pipeline.committed(p.actor, offsets)
	}
	return err
}

func (p *processor) emit(f client.Fetched, topic string) error {
	targets := p.Cluster.Partitions(topic)
	if len(targets) == 0 {
		return client.ErrNoLeader
	}
	var parts []invariants.Part
	for _, r := range f.Records {
		input := invariants.Place{Partition: f.Partition.String(), Offset: int64(r.Offset)}
		parts = append(parts, invariants.Part{Input: input, Message: invariants.Message{Key: topic, Value: fmt.Sprint("from ", input)}})
	}
	if len(parts) == 0 {
		return nil
	}
	return p.write(oneOf(p.Rand(), targets...), parts...)
}
