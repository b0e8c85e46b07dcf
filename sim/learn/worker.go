package learn

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"quipu/core/delivery"
	"quipu/core/record"
	"quipu/sim/client"
)

// worker is a consumer whose work has an effect outside the log, such as a charge
// to a card. Its decisions are those of core/delivery, as a real worker's are.
type worker struct {
	*actor
	topic, deadLetters string
	policy             delivery.Policy
	deduplicated       bool
	work               time.Duration
	failsOn, diesOn    string

	// These outlive a process. Effects stands for a database, which has each record's
	// partition and offset in the same row as its effect.
	effects, letters []reading
	lives            uint64
	// reached is its committed offsets, as its last outcome found them.
	reached []int64
}

func parseWorker(w *words) action {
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
		w.wrong("dead letters need a topic of their own")
	}
	return func(p *play) {
		wk := model
		wk.actor = p.newActor(name)
		p.enter(name, &wk)
	}
}

// Offset implements [delivery.Records].
func (wk *worker) Offset(r reading) int64 { return r.offset }

// DeadLetter implements [delivery.Records].
func (wk *worker) DeadLetter(r reading, attempts int, _ string) reading {
	if r.text == wk.diesOn {
		wk.establish(blamed)
		wk.tell("%s finds that %s died with a note on %s, and gives up on it.", wk.name, plural(attempts, "predecessor"), r.text)
	} else {
		wk.tell("%s gives up on %s, after %s.", wk.name, r.text, plural(attempts, "attempt"))
	}
	return r
}

// life is one process of a worker. It runs on the worker's task.
type life struct {
	*worker
	machine *delivery.Machine[reading, reading]
	sender  *client.Producer
	// clock counts only work and pauses, so that the machine's decisions do not hang
	// on how long a commit happened to take.
	clock, limit            time.Duration
	crashBefore, crashAfter string
	stored                  map[client.Partition]int64
	dead                    bool
}

func parseRun(w *words) action {
	name, limit := w.name(aWorker), w.waiting(w.time("for", time.Minute, time.Millisecond, time.Hour))
	before, after := w.option("crash-before", ""), w.option("crash-after", "")
	return func(p *play) {
		wk := p.cast[name].(*worker)
		wk.lives++
		l := &life{
			worker: wk, machine: delivery.New[reading, reading](wk.policy, wk.lives, wk), limit: limit, crashBefore: before, crashAfter: after,
			sender: client.NewProducer(wk.client, client.ProducerOptions{Acks: -1, Idempotent: true, InFlight: 1, DeliveryTimeout: patience}),
			stored: map[client.Partition]int64{},
		}
		var err error
		if wk.do(func() { err = l.live() }); err != nil {
			p.tell("%s cannot go on: %s.", name, reason(err))
		}
		if l.dead {
			p.recordFault(name, "crashes")
		}
		p.pass(rest)
	}
}

// start gives the machine what is committed, and all the records after that.
func (l *life) start() error {
	offsets, err := l.committed(l.name, l.topic, true)
	for _, o := range offsets {
		l.stored[o.Partition] = max(o.Offset, 0)
		l.tell("%s starts at %s.", l.name, l.place(o.Partition, max(o.Offset, 0)))
		records, _, next := l.fetch(o.Partition, max(o.Offset, 0), true)
		l.machine.Assign(delivery.Partition(o.Partition), delivery.Restore(o.Offset, o.Metadata))
		l.machine.Fetched(delivery.Partition(o.Partition), readings(o.Partition, records), next, next)
	}
	return err
}

func (l *life) place(p client.Partition, offset int64) string {
	if len(l.partitions(l.topic)) > 1 {
		return fmt.Sprintf("offset %d of %v", offset, p)
	}
	return fmt.Sprint("offset ", offset)
}

// live does what the machine says, until that has let go of every partition.
func (l *life) live() error {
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
			if err := l.save(step.Commit); err != nil {
				return err
			}
		}
		switch idle := len(step.Runs) == 0 && step.Commit == nil; {
		case !halted && (l.clock >= l.limit || idle && step.Wake > l.limit):
			l.establish(stuck)
			l.tell("After %s, %s is stopped.", brief(l.limit), l.name)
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

func (l *life) pause(d time.Duration) {
	l.client.Sleep(d)
	l.clock += d
}

// process handles a run's records, until it is time for a commit.
func (l *life) process(run *delivery.Run[reading]) {
	var result delivery.Result[reading]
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
			l.tell("%s fails on %s, in attempt %d.", l.name, r.text, attempt)
			result.Failure = &delivery.Failure{}
			l.machine.Finished(run, result, l.clock)
			return
		case l.deduplicated && slices.Contains(l.effects, r):
			l.establish(recognized)
			l.tell("%s gets %s again, finds %s in its database, and skips it.", l.name, r.text, l.place(r.partition, r.offset))
		default:
			l.effects = append(l.effects, r)
			l.tell("%s handles %s.", l.name, r.text)
		}
		if r.text == l.crashAfter {
			l.crash("crashes")
			return
		}
	}
	l.machine.Finished(run, result, l.clock)
}

func (l *life) crash(how string) {
	l.dead = true
	l.establish(crashed)
	l.tell("%s %s.", l.name, how)
	l.client.Close()
}

// save writes a commit's dead letters, and only then its offsets.
func (l *life) save(commit *delivery.Commit[reading]) error {
	var offsets []client.Committed
	for _, e := range commit.Entries {
		offsets = append(offsets, client.Committed{Partition: client.Partition(e.Partition), Offset: e.Checkpoint.Offset, Metadata: e.Checkpoint.Metadata()})
		for _, dead := range e.Outputs {
			if err := l.post(dead); err != nil {
				return err
			}
		}
	}
	if err := l.retry(func(c *client.Client) error { return cmp.Or(c.Offsets.Commit(l.name, client.Outsider, offsets)...) }); err != nil {
		return err
	}
	for i, o := range offsets {
		switch place := l.place(o.Partition, o.Offset); {
		case commit.Entries[i].Checkpoint.Running && l.diesOn != "":
			l.tell("%s commits %s, with a note that it is about to try it.", l.name, place)
		case o.Offset > l.stored[o.Partition]:
			l.tell("%s commits %s.", l.name, place)
		}
		l.stored[o.Partition] = o.Offset
	}
	l.machine.Committed(delivery.Outcome{Written: true, Stored: true}, l.clock)
	return nil
}

func (l *life) post(dead reading) error {
	if l.deadLetters == none { // At most once gives up even so.
		l.tell("%s drops %s.", l.name, dead.text)
		return nil
	}
	batch := l.sender.Add(client.Partition{Topic: l.deadLetters}, []record.Record{newRecord(dead.text, l.client.Wall())})
	if l.sender.Flush(); batch.Err != nil {
		return batch.Err
	}
	l.letters = append(l.letters, dead)
	l.establish(deadLettered)
	l.tell("%s writes %s to %s.", l.name, dead.text, l.deadLetters)
	return nil
}

func (wk *worker) places(topic string) map[client.Partition]row {
	if topic != wk.topic {
		return nil
	}
	return wk.committedPlaces(wk.name, wk.name, topic)
}

// outcome sorts the topic's records by what became of them. One is lost if the
// committed offset has passed it, and it has left neither an effect nor a dead letter.
func (wk *worker) outcome() string {
	var offsets []client.Committed
	var err error
	if wk.do(func() { offsets, err = wk.committed(wk.name, wk.topic, false) }); err != nil {
		wk.fail("%s's committed offsets cannot be had: %w", wk.name, err)
	}
	var missing, twice, ahead []string
	wk.reached = nil
	for _, o := range offsets {
		wk.reached = append(wk.reached, o.Offset)
		for _, e := range wk.logs[o.Partition].best().entries {
			r := reading{o.Partition, int64(e.offset), e.text}
			switch first := slices.Index(wk.effects, r); {
			case first >= 0 && slices.Contains(wk.effects[first+1:], r):
				twice = append(twice, r.text)
			case first >= 0 || e.batch.Transactional() || slices.Contains(wk.letters, r):
			case r.offset < o.Offset:
				missing = append(missing, r.text)
			default:
				ahead = append(ahead, r.text)
			}
		}
	}
	for _, role := range wk.order {
		if other, ok := role.(*worker); ok && other.topic == wk.topic && slices.Equal(other.reached, wk.reached) && !slices.Equal(other.effects, wk.effects) {
			wk.establish(alike)
		}
	}
	text := fmt.Sprintf("%s handled %s.", wk.name, spaced(texts(wk.effects))) + wk.finding(lost, "Lost", missing) + wk.finding(doubled, "Twice", twice)
	if len(wk.letters) > 0 {
		text += " " + labelled("Dead letters", texts(wk.letters))
	}
	if len(ahead) > 0 {
		text += " " + labelled("Still to do", ahead)
	}
	return text
}
