package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"quipu/core/delivery"
	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/invariants/workers"
	"quipu/sim/client"
)

const (
	// A handler's knobs. All of a plan's handlers have the same.
	knobMode     = "mode"
	knobAttempts = "attempts"
	// knobCrashOffset is the offset, in the first partition, of a record that ends any
	// process which runs it. With 0 there is none.
	knobCrashOffset = "killer"
	// knobPoisonEvery, unless 0, takes the place of poisonEvery.
	knobPoisonEvery = "poison_every"

	workersGroup = "handlers"
	// Of the other records, one in poisonEvery always fails, and one in flakyEvery fails at first.
	poisonEvery, flakyEvery = 23, 7
)

var checkedModes = map[delivery.Mode]workers.Mode{
	delivery.AtLeastOnce: workers.AtLeastOnce, delivery.AtMostOnce: workers.AtMostOnce, delivery.ExactlyOnce: workers.ExactlyOnce,
}

func init() { register(kind{name: "handler", generate: generateWorkers, run: runWorker}) }

func generateWorkers(r *rand.Rand, plan *Plan) {
	if !chance(r, 3) {
		return
	}
	topics := []string{"jobs", "results", "dead-letters", "replays", "replay-progress"}
	partitions := oneOf(r, 1, 2, 3)
	for i, name := range topics {
		plan.Topics = append(plan.Topics, Topic{Name: name, Partitions: []int{partitions, 1, 1, partitions, 1}[i], Replicas: plan.Topics[0].Replicas})
	}
	plan.addClient(r, Client{Kind: "producer", Topics: topics[:1], PaceMs: 1000, Knobs: map[string]int{knobIdempotent: 1, knobInFlight: 5, knobDeliveryMs: 30000}})
	mode, attempts, killer := oneOf(r, delivery.AtLeastOnce, delivery.AtMostOnce, delivery.ExactlyOnce), oneOf(r, 1, 2, 3), oneOf(r, 0, 2, 9)
	protocol, poison := oneOf(r, client.Eager, client.Cooperative), oneOf(r, 0, 3, 3, 5)
	for range oneOf(r, 1, 2) {
		knobs := generateTransactionKnobs(r)
		knobs[knobMode], knobs[knobAttempts], knobs[knobCrashOffset], knobs[knobProtocol] = int(mode), attempts, killer, int(protocol)
		knobs[knobPoisonEvery] = poison
		plan.addClient(r, Client{Kind: "handler", Topics: topics, PaceMs: oneOf(r, 1, 20), Knobs: knobs})
	}
	// Its zombies are the replays that run at the same time. Two that never gave up would fence each other for ever.
	knobs := generateTransactionKnobs(r)
	knobs[knobFaultEvery] = oneOf(r, 0, 3, 8, 20) // it takes few steps
	plan.addClient(r, Client{Kind: "replayer", Topics: topics, PaceMs: oneOf(r, 100, 500), Knobs: knobs})
}

// workerChecker is what the handlers, and those who replay their letters, keep together.
type workerChecker struct {
	pipelineProgress
	policy          delivery.Policy
	topics, outputs []string
	jobs            map[history.Position]*workers.Job
	incarnations    uint64

	// sources has the partition that each dead letter came from, by its key.
	sources map[string]int32
	// replayedBefore is the offset below which every letter has been replayed or discarded.
	replayedBefore int64
	// deleted is where the logs of letters and replays would start. The checkers need them
	// whole, so nothing is really deleted: instead nobody reads below there.
	deleted map[client.Partition]int64
}

// workerChecker gives nil if the plan has no handler.
func (a *process) workerChecker() *workerChecker {
	i := slices.IndexFunc(a.run.plan.Clients, func(c Client) bool { return c.Kind == "handler" })
	if i < 0 {
		return nil
	}
	topics, knobs := a.run.plan.Clients[i].Topics, a.run.plan.Clients[i].Knobs
	return sharedChecker(a.run, workersGroup, func() *workerChecker {
		policy := delivery.Policy{Mode: delivery.Mode(knobs[knobMode]), Attempts: max(knobs[knobAttempts], 1), Backoff: 50 * time.Millisecond}
		if policy.Mode == delivery.AtMostOnce {
			policy.Attempts = 1
		}
		return &workerChecker{
			pipelineProgress: pipelineProgress{group: workersGroup, input: topics[jobsTopic]},
			policy:           policy, topics: topics, outputs: topics[resultsTopic:min(len(topics), replaysTopic)],
			jobs: map[history.Position]*workers.Job{}, sources: map[string]int32{}, deleted: map[client.Partition]int64{},
		}
	})
}

func (b *workerChecker) hasReplays() bool { return len(b.topics) > progressTopic }

func (b *workerChecker) isReplays(p client.Partition) bool {
	return b.hasReplays() && p.Topic == b.topics[replaysTopic]
}

// withReplays adds to partitions of the input those that hold their replays.
func (b *workerChecker) withReplays(sources []client.Partition) []client.Partition {
	all := slices.Clone(sources)
	for _, p := range sources {
		if b.hasReplays() {
			all = append(all, client.Partition{Topic: b.topics[replaysTopic], Index: p.Index})
		}
	}
	return all
}

func (b *workerChecker) job(p delivery.Partition, offset int64) *workers.Job {
	job := b.jobAt(history.Position{Partition: client.Partition(p).String(), Offset: offset})
	b.sources[job.DeadLetterKey] = p.Index
	return job
}

func (b *workerChecker) jobAt(place history.Position) *workers.Job {
	if b.jobs[place] == nil {
		b.jobs[place] = &workers.Job{Input: place, OutputKey: fmt.Sprint("done ", place), DeadLetterKey: fmt.Sprint("dead ", place)}
	}
	return b.jobs[place]
}

// checkAllDrained finds out whether all input has been processed, and all replays that there will be.
func (b *workerChecker) checkAllDrained(a *process) error {
	if slices.ContainsFunc(a.run.running, func(other *process) bool { return other.plan.Kind == "replayer" }) {
		return errors.New("letters are being replayed")
	}
	if err := b.checkDrained(a); err != nil || !b.hasReplays() {
		return err
	}
	return (&pipelineProgress{group: b.group, input: b.topics[replaysTopic]}).checkDrained(a)
}

func (b *workerChecker) finalRequests(*process) {}

func (b *workerChecker) check(r *Run, _ *Result, lossAllowed bool) *invariants.Violation {
	if lossAllowed || !r.done {
		return nil
	}
	if !b.drained {
		return invariants.Broken(workers.PromiseEveryInputEnds, "%v after healing, the handlers have not finished: %v", drainTime, b.lag)
	}
	d := &workers.History{Mode: checkedModes[b.policy.Mode], Attempts: b.policy.Attempts}
	for _, o := range b.offsets {
		for _, e := range r.logHistory(o.Partition, client.TopicID{}).final.Entries {
			if e.Offset < o.Offset { // a write that was given up on may have come later
				d.Jobs = append(d.Jobs, *b.job(delivery.Partition(o.Partition), e.Offset))
			}
		}
	}
	for _, p := range r.history.sortedPartitions() {
		if slices.Contains(b.outputs, p.Topic) {
			d.Outputs = append(d.Outputs, &history.Partition{Name: p.String(), Final: r.logHistory(p, client.TopicID{}).final})
		}
	}
	if b.hasReplays() {
		d.Replays = b.replays(r)
	}
	return d.Check()
}

// output is a record to write: a result, or a dead letter.
type output struct{ topic, key string }

// worker is one life of a worker. It drives the same machine as node/worker does.
type worker struct {
	*incarnation
	checker  *workerChecker
	machine  *delivery.Machine[*workers.Job, output]
	member   *client.Member
	consumer *client.Consumer
	// next is where the following fetch must begin in each partition.
	next     map[client.Partition]int64
	producer *client.Producer
	runs     []*delivery.Run[*workers.Job]
}

func (h *worker) Offset(job *workers.Job) int64 { return job.Input.Offset }

func (h *worker) DeadLetter(job *workers.Job, _ int, _ string) output {
	h.count("dead_letters")
	return output{h.plan.Topics[deadLettersTopic], job.DeadLetterKey}
}

// runWorker processes its first topic in a group, until all of it has been.
func runWorker(a *process) {
	book := a.workerChecker()
	a.runIncarnations(true, func(life int) string { return fmt.Sprint(a.Name(), "-", life) }, func(l *incarnation) {
		h := newWorker(l, book)
		for !book.drained && !l.ended && !l.replaced && !l.pastDrainDeadline() {
			if h.pollOnce(); !l.working() && chance(l.Rand(), 3) {
				book.lag = book.checkAllDrained(l.process)
				book.drained = book.drained || book.lag == nil
			}
		}
		l.ended = l.ended && !book.drained
	})
}

func newWorker(l *incarnation, book *workerChecker) *worker {
	book.incarnations++
	h := &worker{incarnation: l, checker: book, next: map[client.Partition]int64{}}
	h.machine = delivery.New[*workers.Job, output](book.policy, book.incarnations, h)
	h.consumer = client.NewConsumer(l.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1000, ReadCommitted: true})
	h.producer = client.NewProducer(l.Client, client.ProducerOptions{Acks: -1, Idempotent: true, InFlight: 5, DeliveryTimeout: transactionRetryTimeout})
	h.member = client.NewMember(l.Client, client.MemberOptions{
		Group: workersGroup, Topics: l.plan.Topics[:1], Protocol: client.GroupProtocol(l.plan.Knobs[knobProtocol]),
		SessionTimeout: 2 * time.Second, RebalanceTimeout: 1500 * time.Millisecond, OnRevoked: h.onRevoked,
	})
	return h
}

// pollOnce keeps up the membership, takes in records, and does what the machine says.
func (h *worker) pollOnce() {
	h.partitions()
	h.member.Poll()
	h.startNewPartitions()
	for _, f := range h.consumer.Poll(100 * time.Millisecond) {
		h.recordRead(f, true)
		var jobs []*workers.Job
		for _, r := range f.Records {
			if r.Visible() {
				jobs = append(jobs, h.checker.job(delivery.Partition(f.Partition), int64(r.Offset)))
			}
		}
		// Only a loss of data or a deposed leader sends a consumer back, and a real process would start anew.
		h.ended = h.ended || f.Diverged || f.From != h.next[f.Partition]
		if h.next[f.Partition] = f.Next; !h.ended && len(f.Records) > 0 {
			h.machine.Fetched(delivery.Partition(f.Partition), jobs, f.Next, f.Next+1000)
		}
	}
	h.workFor(delivery.CommitInterval)
}

// workFor takes steps for so long, or until there are none.
func (h *worker) workFor(d time.Duration) {
	for until := h.Now() + d; h.Now() < until; {
		if !h.stepMachine() {
			return
		}
	}
}

func (h *worker) startNewPartitions() {
	held := h.machine.Partitions()
	fresh := slices.DeleteFunc(h.checker.withReplays(h.member.Owned()), func(p client.Partition) bool { return slices.Contains(held, delivery.Partition(p)) })
	if len(fresh) == 0 || h.ended {
		return
	}
	offsets, err := h.Offsets.Fetch(workersGroup, fresh, true)
	for _, o := range offsets {
		if err != nil {
			return
		}
		p, found, start := delivery.Partition(o.Partition), delivery.Restore(o.Offset, o.Metadata), max(o.Offset, h.checker.deleted[o.Partition])
		h.next[o.Partition] = start
		h.consumer.Assign(o.Partition, start)
		if !h.checker.isReplays(o.Partition) {
			h.machine.Assign(p, found)
			continue
		}
		if h.machine.AssignReplays(p, delivery.Partition{Topic: h.checker.input, Index: p.Index}, found); start > max(o.Offset, 0) {
			h.machine.Fetched(p, nil, start, start+1000)
		}
	}
}

func (h *worker) onRevoked(partitions []client.Partition, orderly bool) {
	partitions = h.checker.withReplays(partitions)
	for _, p := range partitions {
		h.consumer.Unassign(p)
		h.machine.Release(delivery.Partition(p))
	}
	if orderly {
		h.workFor(time.Second)
	}
	for _, p := range partitions {
		h.machine.Lose(delivery.Partition(p))
	}
}

// stepMachine does one thing that the machine has asked for, and reports whether there was any.
func (h *worker) stepMachine() bool {
	if h.ended {
		return false
	}
	for _, p := range h.machine.Partitions() {
		if replays := client.Partition(p); h.checker.isReplays(replays) {
			h.checker.deleted[replays] = max(h.checker.deleted[replays], h.machine.FinishedBelow(p))
		}
	}
	step := h.machine.Next(h.Now())
	for _, run := range step.Runs {
		if slices.ContainsFunc(h.runs, func(other *delivery.Run[*workers.Job]) bool { return other.Partition.Index == run.Partition.Index }) {
			run.Records[0].Overlapped = true
		}
		h.runs = append(h.runs, run)
	}
	switch {
	case step.Commit != nil:
		h.executeCommit(step.Commit)
	case len(h.runs) > 0:
		i := h.Rand().IntN(len(h.runs))
		run := h.runs[i]
		h.runs = slices.Delete(h.runs, i, i+1)
		h.runHandler(run)
	default:
		return false
	}
	return true
}
