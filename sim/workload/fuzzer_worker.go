package workload

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"quipu/core/delivery"
	"quipu/invariants"
	"quipu/invariants/workers"
)

// workerFuzzerSteps is how many events a worker fuzzer draws.
const workerFuzzerSteps = 1500

// AddWorkerFuzzer adds a client that drives a worker's state machine alone, with logs and offsets in memory. The workers
// of worker.go meet real brokers, and so are too slow to reach long leases, repeated deaths or the longest backoff.
func (p *Plan) AddWorkerFuzzer(r *rand.Rand) {
	p.addClient(r, Client{Kind: kindWorkerFuzzer, Topics: []string{p.Topics[0].Name}, PaceMs: 1})
}

// firstViolation is a checker that only keeps what its client has found.
type firstViolation struct{ violation *invariants.Violation }

func (*firstViolation) finalRequests(*process) {}

func (c *firstViolation) check(*Run, *Result, bool) *invariants.Violation { return c.violation }

// workerFuzzer is a driver of [delivery.Machine], on a clock of its own.
type workerFuzzer struct {
	r       *rand.Rand
	policy  delivery.Policy
	now     time.Duration
	logs    []*fuzzedLog
	machine *delivery.Machine[int64, workers.Output]
	process *workers.Process
	runs    []fuzzedRun
	commit  *delivery.Commit[workers.Output]
	wake    time.Duration
	halted  bool
	// fast has the handler take no time and seldom fail, so that leases grow.
	fast          bool
	contradiction string
}

// fuzzedLog is a partition, with its group's committed offset. One offset in seven is no record.
type fuzzedLog struct {
	partition, source delivery.Partition
	committed, next   int64
	metadata          string
	// assigned is nil while the process does not have the partition.
	assigned *workers.Partition
}

type fuzzedRun struct {
	*delivery.Run[int64]
	in *workers.Partition
}

func (*workerFuzzer) Offset(record int64) int64 { return record }

func (*workerFuzzer) DeadLetter(record int64, attempts int, _ string) workers.Output {
	return workers.Output{Input: record, DeadAttempts: attempts, Dead: true}
}

func runWorkerFuzzer(proc *process) {
	proc.count("worker_machines_fuzzed")
	if found := fuzzWorker(proc.Rand()); found != nil {
		sharedChecker(proc.run, proc.Name(), func() *firstViolation { return &firstViolation{found.About(proc.Name())} })
	}
}

func fuzzWorker(r *rand.Rand) *invariants.Violation {
	jobs := delivery.Partition{Topic: "jobs"}
	f := &workerFuzzer{r: r, now: time.Second, fast: chance(r, 6), process: &workers.Process{}, policy: delivery.Policy{
		Mode: oneOf(r, delivery.AtLeastOnce, delivery.AtMostOnce, delivery.ExactlyOnce), Attempts: oneOf(r, 1, 2, 3, 5), Backoff: oneOf(r, 0, 30*time.Millisecond, 20*time.Second),
	}}
	f.logs = []*fuzzedLog{{partition: jobs, source: jobs, committed: -1}, {partition: delivery.Partition{Topic: "replays"}, source: jobs, committed: -1}}
	other := delivery.Partition{Topic: "jobs", Index: 1}
	f.logs = append(f.logs, &fuzzedLog{partition: other, source: other, committed: -1})[:1+r.IntN(3)]
	f.restart()
	for step := 0; step < workerFuzzerSteps && f.contradiction == "" && (!f.fast || step < workerFuzzerSteps/5); step++ {
		f.drawEvent()
		f.takeStep()
	}
	if contradiction := cmp.Or(f.contradiction, fuzzReplayProgress(r)); contradiction != "" {
		return invariants.Broken(workers.PromiseSteps, "with %+v, at %v of its own time: %s", f.policy, f.now, contradiction)
	}
	return nil
}

func (f *workerFuzzer) expect(contradiction string) {
	f.contradiction = cmp.Or(f.contradiction, contradiction)
}

// restart ends the process, with whatever it had under way, and starts another.
func (f *workerFuzzer) restart() {
	owner := f.process.Owner + 1
	f.machine, f.runs, f.commit, f.halted = delivery.New[int64, workers.Output](f.policy, owner, f), nil, nil, false
	f.process = &workers.Process{Mode: checkedModes[f.policy.Mode], Attempts: f.policy.Attempts, Backoff: f.policy.Backoff, Owner: owner}
	for _, log := range f.logs {
		log.assigned = nil
	}
}

func (f *workerFuzzer) drawEvent() {
	log, rarity := oneOf(f.r, f.logs...), 1
	if f.fast {
		rarity = 3
	}
	isolated := len(f.runs) > 0 && f.runs[0].Isolated
	switch n := f.r.IntN(100); {
	case n < 8 && chance(f.r, 6*rarity), isolated && n < 20, f.halted && len(f.machine.Partitions()) == 0:
		f.restart()
	case log.assigned == nil && !f.halted:
		f.assign(log)
	case n < 8 && log.assigned != nil && chance(f.r, 3*rarity):
		f.giveUp(log)
	case n < 25 && log.assigned != nil:
		f.fetch(log)
	case n < 60 && len(f.runs) > 0:
		f.finishRun()
	case n < 90 && f.commit != nil:
		f.finishCommit()
	case f.wake > f.now && chance(f.r, 2):
		f.now = f.wake - time.Duration(f.r.IntN(2))
	case !f.fast:
		f.now += randomDuration(f.r, oneOf(f.r, time.Millisecond, 50*time.Millisecond))
	}
}

func (f *workerFuzzer) assign(log *fuzzedLog) {
	if log.committed >= 0 && chance(f.r, 30) { // An operator moves the offset, and leaves the metadata.
		log.committed++
		f.expect(unless(delivery.Restore(log.committed, log.metadata) == delivery.Checkpoint{Offset: log.committed, Lease: log.committed}, "metadata about another offset is believed"))
		log.metadata = ""
	}
	found := delivery.Restore(log.committed, log.metadata)
	log.next, log.assigned = max(log.committed, 0), f.process.Assign(fmt.Sprint(log.partition), fmt.Sprint(log.source), workers.Checkpoint(found))
	if log.partition == log.source {
		f.machine.Assign(log.partition, found)
	} else {
		f.machine.AssignReplays(log.partition, log.source, found)
	}
}

func unless(holds bool, contradiction string) string {
	if holds {
		return ""
	}
	return contradiction
}

func (f *workerFuzzer) giveUp(log *fuzzedLog) {
	switch f.r.IntN(5) {
	case 0:
		f.halted = true
		f.machine.Halt()
		f.process.Halt()
	case 1:
		f.machine.Lose(log.partition)
		log.assigned.Lose()
		log.assigned = nil
	default:
		f.machine.Release(log.partition)
		log.assigned.Release()
	}
}

func (f *workerFuzzer) fetch(log *fuzzedLog) {
	count := f.r.Int64N(12)
	if f.fast {
		count = f.r.Int64N(3000)
	}
	if log.next-log.assigned.Position() > 5*max(count, 10) {
		return
	}
	var records []int64
	for end := log.next + count; log.next < end; log.next++ {
		if log.next%7 != 3 {
			records = append(records, log.next)
		}
	}
	end := log.next + oneOf[int64](f.r, 0, 5, 100_000)
	f.machine.Fetched(log.partition, records, log.next, end)
	log.assigned.Fetched(records, log.next, end)
}

func (f *workerFuzzer) finishRun() {
	i := f.r.IntN(len(f.runs))
	run, result := f.runs[i], delivery.Result[workers.Output]{}
	f.runs = slices.Delete(f.runs, i, i+1)
	if result.Done = len(run.Records); run.Attempt > 1 && !chance(f.r, 4) {
		result.Done = 0
	} else if chance(f.r, 3) {
		result.Done = f.r.IntN(len(run.Records))
	}
	for _, record := range run.Records[:result.Done] {
		result.Outputs = append(result.Outputs, workers.Output{Input: record})
	}
	if result.Done == 0 || result.Done < len(run.Records) && !chance(f.r, 4) { // A driver stops only after a record.
		result.Failure = &delivery.Failure{Permanent: chance(f.r, 8)}
	}
	f.machine.Finished(run.Run, result, f.now)
	run.in.Finished(result.Done, result.Failure != nil, result.Failure != nil && result.Failure.Permanent, f.now)
}

func (f *workerFuzzer) finishCommit() {
	outcome := delivery.Outcome{Written: true, Stored: true}
	if chance(f.r, 8) {
		outcome = delivery.Outcome{Written: f.policy.Mode != delivery.ExactlyOnce && chance(f.r, 2)}
	}
	for _, e := range f.commit.Entries {
		c, log := e.Checkpoint, f.logOf(e.Partition)
		if outcome.Stored {
			log.committed, log.metadata = c.Offset, c.Metadata()
		}
		f.expect(unless(delivery.Restore(c.Offset, c.Metadata()) == c && delivery.IsClaim(c.Metadata()) == (f.policy.Mode == delivery.AtMostOnce), "a checkpoint is misread: "+c.Metadata()))
	}
	f.commit = nil
	f.machine.Committed(outcome, f.now)
	f.process.Committed(outcome.Written, outcome.Stored, f.now)
}

func (f *workerFuzzer) logOf(p delivery.Partition) *fuzzedLog {
	return f.logs[slices.IndexFunc(f.logs, func(log *fuzzedLog) bool { return log.partition == p })]
}

// takeStep asks the machine what to do, and shows each part of that to the checker.
func (f *workerFuzzer) takeStep() {
	step := f.machine.Next(f.now)
	for _, p := range step.Released {
		f.expect(f.logOf(p).assigned.Released())
		f.logOf(p).assigned = nil
	}
	for _, run := range step.Runs {
		in := f.logOf(run.Partition).assigned
		f.expect(in.Started(run.Records, run.Attempt, run.Isolated, f.now))
		f.runs = append(f.runs, fuzzedRun{run, in})
	}
	if step.Commit != nil {
		f.commit = step.Commit
		f.expect(f.process.CommitBegun(f.now))
		for _, e := range step.Commit.Entries {
			f.expect(f.logOf(e.Partition).assigned.Sent(workers.Checkpoint(e.Checkpoint), e.Outputs))
		}
	}
	f.wake = step.Wake
	f.expect(f.process.Waits(step.Interrupt, step.Wake, f.now))
	for _, p := range f.machine.Partitions() {
		in := f.logOf(p).assigned
		f.expect(unless(in != nil && f.machine.Position(p) == in.Position() && f.machine.FinishedBelow(p) == in.FinishedBelow(), "it reports a position that is not that of its records and commits"))
	}
}

// fuzzReplayProgress settles dead letters in any order, and compares what is stored with what was done.
func fuzzReplayProgress(r *rand.Rand) string {
	const count = 24
	var progress delivery.Progress
	var letters []workers.Letter
	inOrderBelow := oneOf[int64](r, 0, 0, 6) // as a version that could only replay in order has left it
	progress.Apply(delivery.ProgressRecord{Value: fmt.Sprint(inOrderBelow)}, delivery.ProgressRecord{Key: "unknown", Value: "replayed"})
	for offset := r.Int64N(2); len(letters) < count; offset += 1 + r.Int64N(2) {
		letters = append(letters, workers.Letter{Offset: offset, State: unless(offset >= inOrderBelow, string(delivery.Replayed))})
	}
	for range count {
		from := progress.SettledBelow + oneOf(r, 0, 0, r.Int64N(count))
		next, passed := from+r.Int64N(count/2), int64(0)
		var decisions []delivery.Decision
		for i := range letters {
			if l := &letters[i]; from <= l.Offset && l.Offset < next {
				l.State = cmp.Or(l.State, string(oneOf(r, delivery.Waiting, delivery.Replayed, delivery.Replayed, delivery.Discarded)))
				decisions = append(decisions, delivery.Decision{Offset: l.Offset, State: delivery.LetterState(l.State)})
			}
		}
		if from == progress.SettledBelow {
			passed = next
		}
		progress.Apply(progress.Settle(from, next, decisions)...)
		if l := &letters[r.IntN(count)]; l.State == string(delivery.Replayed) {
			l.State = string(delivery.Discarded)
			progress.Apply(progress.DiscardReplayed(l.Offset)...)
		}
		shown := workers.Progress{
			SettledBelow: progress.SettledBelow, Replayed: progress.Replayed, OutOfOrder: progress.OutOfOrder(),
			StateOf: func(offset int64) string { return string(progress.StateOf(offset)) },
		}
		if contradiction := shown.Check(letters, passed); contradiction != "" {
			return contradiction
		}
	}
	return ""
}
