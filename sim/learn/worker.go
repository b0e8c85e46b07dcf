package learn

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"quipu/core/delivery"
	"quipu/core/storage/record"
	"quipu/sim/client"
)

// worker is a consumer whose work has an effect outside the log, such as a charge
// to a card. Its decisions are those of core/delivery, as a real worker's are.
type worker struct {
	*scriptedClient
	topic, deadLetters string
	policy             delivery.Policy
	deduplicated       bool
	work               time.Duration
	failsOn, diesOn    string

	// These outlive a process. Effects stands for a database, which has each record's
	// partition and offset in the same row as its effect.
	effects, deadLettered []readRecord
	incarnations          uint64
	// committedOffsets is its committed offsets, as its last outcome found them.
	committedOffsets []int64
}

func parseWorker(w *lineArgs) action {
	name, mode := w.declare(aWorker), w.choice("mode", "at-least-once", "at-most-once", "deduplicated")
	model := worker{
		topic: w.name(aTopic), deadLetters: w.option("dead-letters", none), deduplicated: mode == "deduplicated",
		policy: delivery.Policy{Attempts: w.number("attempts", 3, 1, 20), Backoff: w.time("backoff", time.Second, time.Millisecond, time.Minute)},
		work:   w.time("work", 150*time.Millisecond, time.Millisecond, 10*time.Second), failsOn: w.option("fails-on", ""), diesOn: w.option("dies-on", ""),
	}
	if mode == "at-most-once" {
		model.policy.Mode = delivery.AtMostOnce
	}
	if model.deadLetters == none {
		model.policy.Attempts = math.MaxInt32
	} else if w.declared(model.deadLetters, aTopic) == model.topic {
		w.failf("dead letters need a topic of their own")
	}
	return func(p *player) {
		wk := model
		wk.scriptedClient = p.newClient(name)
		p.addClient(name, &wk)
	}
}

// Offset implements [delivery.Records].
func (wk *worker) Offset(r readRecord) int64 { return r.offset }

// DeadLetter implements [delivery.Records].
func (wk *worker) DeadLetter(r readRecord, attempts int, _ string) readRecord {
	if r.text == wk.diesOn {
		wk.setFact(blamed)
		wk.narrate("%s finds that %s died with a note on %s, and gives up on it.", wk.name, plural(attempts, "predecessor"), r.text)
	} else {
		wk.narrate("%s gives up on %s, after %s.", wk.name, r.text, plural(attempts, "attempt"))
	}
	return r
}

// workerProcess is one process of a worker. It runs on the worker's task.
type workerProcess struct {
	*worker
	machine *delivery.Machine[readRecord, readRecord]
	sender  *client.Producer
	// clock counts only work and pauses, so that the state machine's decisions do not depend
	// on how long a commit happened to take.
	clock, limit            time.Duration
	crashBefore, crashAfter string
	stored                  map[client.Partition]int64
	dead                    bool
}

func parseRun(w *lineArgs) action {
	name, limit := w.name(aWorker), w.chargeWait(w.time("for", time.Minute, time.Millisecond, time.Hour))
	before, after := w.option("crash-before", ""), w.option("crash-after", "")
	return func(p *player) {
		wk := p.clientsByName[name].(*worker)
		wk.incarnations++
		l := &workerProcess{
			worker: wk, machine: delivery.New[readRecord, readRecord](wk.policy, wk.incarnations, wk), limit: limit, crashBefore: before, crashAfter: after,
			sender: client.NewProducer(wk.client, client.ProducerOptions{Acks: -1, Idempotent: true, InFlight: 1, DeliveryTimeout: actionTimeout}),
			stored: map[client.Partition]int64{},
		}
		var err error
		if wk.runOnTask(func() { err = l.runToEnd() }); err != nil {
			p.narrate("%s cannot go on: %s.", name, errorName(err))
		}
		if l.dead {
			p.recordFault(name, "crashes")
		}
		p.passTime(settleTime)
	}
}

// start gives the state machine the committed offsets, and all the records after that.
func (l *workerProcess) start() error {
	offsets, err := l.fetchCommittedOffsets(l.name, l.topic, true)
	for _, o := range offsets {
		l.stored[o.Partition] = max(o.Offset, 0)
		l.narrate("%s starts at %s.", l.name, l.formatOffset(o.Partition, max(o.Offset, 0)))
		records, _, next := l.fetchToEnd(o.Partition, max(o.Offset, 0), true)
		l.machine.Assign(delivery.Partition(o.Partition), delivery.Restore(o.Offset, o.Metadata))
		l.machine.Fetched(delivery.Partition(o.Partition), toReadRecords(o.Partition, records), next, next)
	}
	return err
}

func (l *workerProcess) formatOffset(p client.Partition, offset int64) string {
	if len(l.partitions(l.topic)) > 1 {
		return fmt.Sprintf("offset %d of %v", offset, p)
	}
	return fmt.Sprint("offset ", offset)
}

// runToEnd does what the machine says, until that has let go of every partition.
func (l *workerProcess) runToEnd() error {
	if err := l.start(); err != nil {
		return err
	}
	for halted := false; len(l.machine.Partitions()) > 0; {
		step := l.machine.Next(l.clock)
		for _, run := range step.Runs {
			if l.process(run); l.dead {
				return nil
			}
		}
		if step.Commit != nil {
			if err := l.commit(step.Commit); err != nil {
				return err
			}
		}
		switch idle := len(step.Runs) == 0 && step.Commit == nil; {
		case !halted && (l.clock >= l.limit || idle && step.Wake > l.limit):
			l.setFact(stuck)
			l.narrate("After %s, %s is stopped.", formatDuration(l.limit), l.name)
			fallthrough
		case idle && step.Wake == 0:
			halted = true
			l.machine.Halt()
		case idle:
			l.pause(step.Wake - l.clock)
		}
	}
	return nil
}

func (l *workerProcess) pause(d time.Duration) {
	l.client.Sleep(d)
	l.clock += d
}

// process handles a run's records, until it is time for a commit.
func (l *workerProcess) process(run *delivery.Run[readRecord]) {
	var result delivery.Result[readRecord]
	for until := l.clock + delivery.CommitInterval; result.Done < len(run.Records) && l.clock < until; result.Done++ {
		r := run.Records[result.Done]
		if r.text == l.crashBefore {
			l.crash("crashes, just before it would handle " + r.text)
			return
		}
		l.pause(l.work)
		switch {
		case r.text == l.diesOn:
			l.crash("dies of handling " + r.text)
			return
		case r.text == l.failsOn:
			attempt := run.Attempt
			if result.Done > 0 {
				attempt = 1
			}
			l.narrate("%s fails on %s, in attempt %d.", l.name, r.text, attempt)
			result.Failure = &delivery.Failure{}
			l.machine.Finished(run, result, l.clock)
			return
		case l.deduplicated && slices.Contains(l.effects, r):
			l.setFact(recognized)
			l.narrate("%s gets %s again, finds %s in its database, and skips it.", l.name, r.text, l.formatOffset(r.partition, r.offset))
		default:
			l.effects = append(l.effects, r)
			l.narrate("%s handles %s.", l.name, r.text)
		}
		if r.text == l.crashAfter {
			l.crash("crashes")
			return
		}
	}
	l.machine.Finished(run, result, l.clock)
}

func (l *workerProcess) crash(how string) {
	l.dead = true
	l.setFact(crashed)
	l.narrate("%s %s.", l.name, how)
	l.client.Close()
}

// commit writes a commit's dead letters, and only then its offsets.
func (l *workerProcess) commit(commit *delivery.Commit[readRecord]) error {
	var offsets []client.CommittedOffset
	for _, e := range commit.Entries {
		offsets = append(offsets, client.CommittedOffset{Partition: client.Partition(e.Partition), Offset: e.Checkpoint.Offset, Metadata: e.Checkpoint.Metadata()})
		for _, dead := range e.Outputs {
			if err := l.writeDeadLetter(dead); err != nil {
				return err
			}
		}
	}
	if err := l.retry(func(c *client.Client) error { return cmp.Or(c.Offsets.Commit(l.name, client.NoMembership, offsets)...) }); err != nil {
		return err
	}
	for i, o := range offsets {
		switch place := l.formatOffset(o.Partition, o.Offset); {
		case commit.Entries[i].Checkpoint.Running && l.diesOn != "":
			l.narrate("%s commits %s, with a note that it is about to try it.", l.name, place)
		case o.Offset > l.stored[o.Partition]:
			l.narrate("%s commits %s.", l.name, place)
		}
		l.stored[o.Partition] = o.Offset
	}
	l.machine.Committed(delivery.Outcome{Written: true, Stored: true}, l.clock)
	return nil
}

func (l *workerProcess) writeDeadLetter(dead readRecord) error {
	if l.deadLetters == none { // In at-most-once mode, a worker gives up even with no topic for dead letters.
		l.narrate("%s drops %s.", l.name, dead.text)
		return nil
	}
	batch := l.sender.Add(client.Partition{Topic: l.deadLetters}, []record.Record{newRecord(dead.text, l.client.Wall())})
	if l.sender.Flush(); batch.Err != nil {
		return batch.Err
	}
	l.deadLettered = append(l.deadLettered, dead)
	l.setFact(deadLettered)
	l.narrate("%s writes %s to %s.", l.name, dead.text, l.deadLetters)
	return nil
}

func (wk *worker) positionRows(topic string) map[client.Partition]row {
	if topic != wk.topic {
		return nil
	}
	return wk.committedOffsetRows(wk.name, wk.name, topic)
}

// outcome sorts the topic's records by what became of them. One is lost if the
// committed offset has passed it, and it has left neither an effect nor a dead letter.
func (wk *worker) outcome() string {
	var offsets []client.CommittedOffset
	var err error
	if wk.runOnTask(func() { offsets, err = wk.fetchCommittedOffsets(wk.name, wk.topic, false) }); err != nil {
		wk.fail("%s's committed offsets cannot be had: %w", wk.name, err)
	}
	var missing, twice, ahead []string
	wk.committedOffsets = nil
	for _, o := range offsets {
		wk.committedOffsets = append(wk.committedOffsets, o.Offset)
		for _, e := range wk.snapshots[o.Partition].bestLog().entries {
			r := readRecord{o.Partition, int64(e.offset), e.text}
			switch first := slices.Index(wk.effects, r); {
			case first >= 0 && slices.Contains(wk.effects[first+1:], r):
				twice = append(twice, r.text)
			case first >= 0 || e.batch.Transactional() || slices.Contains(wk.deadLettered, r):
			case r.offset < o.Offset:
				missing = append(missing, r.text)
			default:
				ahead = append(ahead, r.text)
			}
		}
	}
	for _, role := range wk.clients {
		if other, ok := role.(*worker); ok && other.topic == wk.topic && slices.Equal(other.committedOffsets, wk.committedOffsets) && !slices.Equal(other.effects, wk.effects) {
			wk.setFact(alike)
		}
	}
	text := fmt.Sprintf("%s handled %s.", wk.name, formatRecords(texts(wk.effects))) + wk.describeFinding(lost, "Lost", missing) + wk.describeFinding(doubled, "Twice", twice)
	if len(wk.deadLettered) > 0 {
		text += " " + labelled("Dead letters", texts(wk.deadLettered))
	}
	if len(ahead) > 0 {
		text += " " + labelled("Still to do", ahead)
	}
	return text
}
