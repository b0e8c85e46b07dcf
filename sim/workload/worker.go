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
	// A worker's knobs. All of a plan's workers have the same.
	knobMode     = "mode"
	knobAttempts = "attempts"
	// knobCrashOffset is the offset, in the first partition, of a record that crashes any
	// worker which runs it. With 0 there is none.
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

func generateWorkers(r *rand.Rand, plan *Plan) {
	if !chance(r, 3) {
		return
	}
	topics := []string{"jobs", "results", "dead-letters", "replays", "replay-progress"}
	partitions := oneOf(r, 1, 2, 3)
	for i, name := range topics {
		plan.Topics = append(plan.Topics, Topic{Name: name, Partitions: []int{partitions, 1, 1, partitions, 1}[i], Replicas: plan.Topics[0].Replicas})
	}
	plan.addClient(r, Client{Kind: kindProducer, Topics: topics[:1], PaceMs: 1000, Knobs: map[string]int{knobIdempotent: 1, knobInFlight: 5, knobDeliveryMs: 30000}})
	mode, attempts, crashOffset := oneOf(r, delivery.AtLeastOnce, delivery.AtMostOnce, delivery.ExactlyOnce), oneOf(r, 1, 2, 3), oneOf(r, 0, 2, 9)
	protocol, poison := oneOf(r, client.Eager, client.Cooperative), oneOf(r, 0, 3, 3, 5)
	for range oneOf(r, 1, 2) {
		knobs := generateTransactionKnobs(r)
		knobs[knobMode], knobs[knobAttempts], knobs[knobCrashOffset], knobs[knobProtocol] = int(mode), attempts, crashOffset, int(protocol)
		knobs[knobPoisonEvery] = poison
		plan.addClient(r, Client{Kind: kindWorker, Topics: topics, PaceMs: oneOf(r, 1, 20), Knobs: knobs})
	}
	// There is one replayer, since two would fence each other for ever. Its zombies stand for concurrent replays.
	knobs := generateTransactionKnobs(r)
	knobs[knobFaultEvery] = oneOf(r, 0, 3, 8, 20) // It takes few steps, so it needs more faults for each.
	plan.addClient(r, Client{Kind: kindReplayer, Topics: topics, PaceMs: oneOf(r, 100, 500), Knobs: knobs})
}

// workerChecker holds the history of the workers, and of the client that replays their dead letters.
type workerChecker struct {
	pipelineProgress
	policy          delivery.Policy
	topics, outputs []string
	jobs            map[history.Position]*workers.Job
	incarnations    uint64

	// sources has the partition that each dead letter came from, by its key.
	sources map[string]int32
	// replayedBefore is the offset below which every dead letter has been replayed or discarded.
	replayedBefore int64
	// deleted has the log start offsets that DeleteRecords would give the dead letters and the replays. The
	// checker needs those logs whole, so nothing is really deleted: instead nobody reads below these offsets.
	deleted map[client.Partition]int64
}

// workerChecker returns nil if the plan has no worker.
func (proc *process) workerChecker() *workerChecker {
	i := slices.IndexFunc(proc.run.plan.Clients, func(c Client) bool { return c.Kind == kindWorker })
	if i < 0 {
		return nil
	}
	topics, knobs := proc.run.plan.Clients[i].Topics, proc.run.plan.Clients[i].Knobs
	return sharedChecker(proc.run, workersGroup, func() *workerChecker {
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

func (c *workerChecker) hasReplays() bool { return len(c.topics) > progressTopic }

func (c *workerChecker) isReplays(p client.Partition) bool {
	return c.hasReplays() && p.Topic == c.topics[replaysTopic]
}

// withReplays adds, to partitions of the input topic, the partitions that hold their replays.
func (c *workerChecker) withReplays(sources []client.Partition) []client.Partition {
	all := slices.Clone(sources)
	for _, p := range sources {
		if c.hasReplays() {
			all = append(all, client.Partition{Topic: c.topics[replaysTopic], Index: p.Index})
		}
	}
	return all
}

func (c *workerChecker) job(p delivery.Partition, offset int64) *workers.Job {
	job := c.jobAt(history.Position{Partition: client.Partition(p).String(), Offset: offset})
	c.sources[job.DeadLetterKey] = p.Index
	return job
}

func (c *workerChecker) jobAt(place history.Position) *workers.Job {
	if c.jobs[place] == nil {
		c.jobs[place] = &workers.Job{Input: place, OutputKey: fmt.Sprint("done ", place), DeadLetterKey: fmt.Sprint("dead ", place)}
	}
	return c.jobs[place]
}

// checkAllDrained is checkDrained for the input and for the replays, once the replayer has stopped.
func (c *workerChecker) checkAllDrained(proc *process) error {
	if proc.run.isRunning(kindReplayer) {
		return errors.New("dead letters are being replayed")
	}
	if err := c.checkDrained(proc); err != nil || !c.hasReplays() {
		return err
	}
	return (&pipelineProgress{group: c.group, input: c.topics[replaysTopic]}).checkDrained(proc)
}

func (c *workerChecker) finalRequests(*process) {}

func (c *workerChecker) check(r *Run, _ *Result, lossAllowed bool) *invariants.Violation {
	if lossAllowed || !r.done {
		return nil
	}
	if !c.drained {
		return invariants.Broken(workers.PromiseEveryInputEnds, "%v after healing, the workers have not finished: %v", drainTime, c.lag)
	}
	d := &workers.History{Mode: checkedModes[c.policy.Mode], Attempts: c.policy.Attempts}
	for _, o := range c.offsets {
		for _, e := range r.logHistory(o.Partition, client.TopicID{}).final.Entries {
			if e.Offset < o.Offset { // An abandoned write may have been appended after the workers stopped.
				d.Jobs = append(d.Jobs, *c.job(delivery.Partition(o.Partition), e.Offset))
			}
		}
	}
	for _, p := range r.history.sortedPartitions() {
		if slices.Contains(c.outputs, p.Topic) {
			d.Outputs = append(d.Outputs, &history.Partition{Name: p.String(), Final: r.logHistory(p, client.TopicID{}).final})
		}
	}
	if c.hasReplays() {
		d.Replays = c.replays(r)
	}
	return d.Check()
}

// output is a record to write: a result, or a dead letter.
type output struct{ topic, key string }

// worker is one incarnation of a consumer with retries and dead letters. It drives the same
// [delivery.Machine] as node/worker does.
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

func (w *worker) Offset(job *workers.Job) int64 { return job.Input.Offset }

func (w *worker) DeadLetter(job *workers.Job, _ int, _ string) output {
	w.count("dead_letters")
	return output{w.plan.Topics[deadLettersTopic], job.DeadLetterKey}
}

// runWorker processes the client's first topic in a group, until that is drained.
func runWorker(proc *process) {
	checker := proc.workerChecker()
	proc.runIncarnations(true, func(number int) string { return fmt.Sprint(proc.Name(), "-", number) }, func(inc *incarnation) {
		w := newWorker(inc, checker)
		for !checker.drained && !inc.ended && !inc.replaced && !inc.pastDrainDeadline() {
			if w.pollOnce(); !inc.working() && chance(inc.Rand(), 3) {
				checker.lag = checker.checkAllDrained(inc.process)
				checker.drained = checker.drained || checker.lag == nil
			}
		}
		inc.ended = inc.ended && !checker.drained
	})
}

func newWorker(inc *incarnation, checker *workerChecker) *worker {
	checker.incarnations++
	w := &worker{incarnation: inc, checker: checker, next: map[client.Partition]int64{}}
	w.machine = delivery.New[*workers.Job, output](checker.policy, checker.incarnations, w)
	w.consumer = client.NewConsumer(inc.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1000, ReadCommitted: true})
	w.producer = client.NewProducer(inc.Client, client.ProducerOptions{Acks: -1, Idempotent: true, InFlight: 5, DeliveryTimeout: transactionRetryTimeout})
	w.member = client.NewMember(inc.Client, client.MemberOptions{
		Group: workersGroup, Topics: inc.plan.Topics[:1], Protocol: client.GroupProtocol(inc.plan.Knobs[knobProtocol]),
		SessionTimeout: 2 * time.Second, RebalanceTimeout: 1500 * time.Millisecond, OnRevoked: w.onRevoked,
	})
	return w
}

// pollOnce keeps up the group membership, hands fetched records to the machine, and carries out its steps.
func (w *worker) pollOnce() {
	w.partitions()
	w.member.Poll()
	w.startNewPartitions()
	for _, f := range w.consumer.Poll(100 * time.Millisecond) {
		w.recordRead(f, true)
		var jobs []*workers.Job
		for _, r := range f.Records {
			if r.Visible() {
				jobs = append(jobs, w.checker.job(delivery.Partition(f.Partition), int64(r.Offset)))
			}
		}
		// Only a loss of data or a deposed leader sends a consumer back, and a real process would start anew.
		w.ended = w.ended || f.Diverged || f.From != w.next[f.Partition]
		if w.next[f.Partition] = f.Next; !w.ended && len(f.Records) > 0 {
			w.machine.Fetched(delivery.Partition(f.Partition), jobs, f.Next, f.Next+1000)
		}
	}
	w.workFor(delivery.CommitInterval)
}

// workFor carries out the machine's steps for so long, or until there are none.
func (w *worker) workFor(d time.Duration) {
	for until := w.Now() + d; w.Now() < until; {
		if !w.stepMachine() {
			return
		}
	}
}

func (w *worker) startNewPartitions() {
	held := w.machine.Partitions()
	fresh := slices.DeleteFunc(w.checker.withReplays(w.member.Owned()), func(p client.Partition) bool { return slices.Contains(held, delivery.Partition(p)) })
	if len(fresh) == 0 || w.ended {
		return
	}
	offsets, err := w.Offsets.Fetch(workersGroup, fresh, true)
	for _, o := range offsets {
		if err != nil {
			return
		}
		p, found, start := delivery.Partition(o.Partition), delivery.Restore(o.Offset, o.Metadata), max(o.Offset, w.checker.deleted[o.Partition])
		w.next[o.Partition] = start
		w.consumer.Assign(o.Partition, start)
		if !w.checker.isReplays(o.Partition) {
			w.machine.Assign(p, found)
			continue
		}
		if w.machine.AssignReplays(p, delivery.Partition{Topic: w.checker.input, Index: p.Index}, found); start > max(o.Offset, 0) {
			w.machine.Fetched(p, nil, start, start+1000)
		}
	}
}

func (w *worker) onRevoked(partitions []client.Partition, orderly bool) {
	partitions = w.checker.withReplays(partitions)
	for _, p := range partitions {
		w.consumer.Unassign(p)
		w.machine.Release(delivery.Partition(p))
	}
	if orderly {
		w.workFor(time.Second)
	}
	for _, p := range partitions {
		w.machine.Lose(delivery.Partition(p))
	}
}

// stepMachine does one thing that the machine has asked for, and reports whether there was any.
func (w *worker) stepMachine() bool {
	if w.ended {
		return false
	}
	for _, p := range w.machine.Partitions() {
		if replays := client.Partition(p); w.checker.isReplays(replays) {
			w.checker.deleted[replays] = max(w.checker.deleted[replays], w.machine.FinishedBelow(p))
		}
	}
	step := w.machine.Next(w.Now())
	for _, run := range step.Runs {
		if slices.ContainsFunc(w.runs, func(other *delivery.Run[*workers.Job]) bool { return other.Partition.Index == run.Partition.Index }) {
			run.Records[0].Overlapped = true
		}
		w.runs = append(w.runs, run)
	}
	switch {
	case step.Commit != nil:
		w.executeCommit(step.Commit)
	case len(w.runs) > 0:
		i := w.Rand().IntN(len(w.runs))
		run := w.runs[i]
		w.runs = slices.Delete(w.runs, i, i+1)
		w.runHandler(run)
	default:
		return false
	}
	return true
}
