package workers

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// PromiseSteps is broken by a run, a commit or a pause that a worker's mode does not call for.
const PromiseSteps = "a worker runs, retries and commits records just as its mode says"

// A worker's times and bounds, as package delivery documents them.
const (
	commitInterval, commitRetryBackoff, maxBackoff = 250 * time.Millisecond, 50 * time.Millisecond, time.Minute
	leaseTime, claimTime                           = 500 * time.Millisecond, 10 * time.Millisecond
	refreshInterval                                = 5 * time.Second
	minLease, maxLease, maxIsolated                = 16, 8192, 512
)

// Checkpoint is what a worker commits for a partition.
type Checkpoint struct {
	Offset, Lease, IsolateBelow int64
	Attempts, Deaths            int
	Running                     bool
	Owner                       uint64
}

// Output is a record that a worker writes: the result of an input, or after so many attempts its dead letter.
type Output struct {
	Input        int64
	DeadAttempts int
	Dead         bool
}

// Process follows one worker process from the inside, and checks each step that it takes. Its
// methods that return a string give the contradiction, or "".
type Process struct {
	Mode     Mode
	Attempts int
	Backoff  time.Duration
	Owner    uint64

	partitions []*Partition
	// running has the partitions with a run, also those that have been lost since.
	running                   []*Partition
	committing, halted        bool
	lastCommit, commitAllowed time.Duration
}

// Partition is one assignment of a partition to a process.
type Partition struct {
	*Process
	Name, Source string

	queue            []int64
	fetched          int64
	attempts, deaths int
	retryAt          time.Duration
	// stored is the last checkpoint known to be committed, and sent the one in flight, if any.
	stored         Checkpoint
	sent           *Checkpoint
	outputs, inUse []Output
	// inDoubt says that a commit has failed, and none has succeeded since.
	inDoubt, releasing, hasFetched, isolated bool
	// mayBeUndone says that a failed commit may yet arrive, and replace a later one. The checkpoint must then be stored again now and then, and last of all.
	mayBeUndone bool
	// Records below isolateBelow may have killed a worker. Those below deadLease were in a dead one's lease.
	isolateBelow, deadLease int64
	// window is how many offsets the next lease or claim covers.
	window   int64
	runBegan time.Duration
}

// Assign gives the process a partition, with what is committed for it.
func (w *Process) Assign(name, source string, found Checkpoint) *Partition {
	p := &Partition{Process: w, Name: name, Source: source, fetched: found.Offset, stored: found, window: 1}
	if w.partitions = append(w.partitions, p); w.Mode == AtMostOnce {
		return p
	}
	p.attempts, p.deaths, p.isolateBelow, p.window = found.Attempts, found.Deaths, found.IsolateBelow, minLease
	if found.Owner != w.Owner { // Its last owner died, unless it gave its lease back.
		p.isolateBelow, p.deadLease, p.stored.Lease = max(found.IsolateBelow, min(found.Lease, found.Offset+maxIsolated)), found.Lease, found.Offset
		if found.Running {
			p.deaths++
		}
	}
	return p
}

// Position is the offset of the first record that is not finished.
func (p *Partition) Position() int64 {
	if len(p.queue) > 0 {
		return p.queue[0]
	}
	return p.fetched
}

// FinishedBelow is the offset below which no worker needs the records again.
func (p *Partition) FinishedBelow() int64 { return min(p.Position(), p.stored.Offset) }

// Lose takes the partition from its process.
func (p *Partition) Lose() {
	p.partitions = slices.DeleteFunc(p.partitions, func(other *Partition) bool { return other == p })
}

// Release asks the process to give the partition up.
func (p *Partition) Release() {
	p.releasing, p.inDoubt, p.mayBeUndone = true, p.inDoubt || p.mayBeUndone, false
}

// Halt asks the process to give up all its partitions, and what it has claimed.
func (w *Process) Halt() {
	w.halted = true
	for _, p := range w.partitions {
		p.Release()
	}
}

func (p *Partition) finishFirst(letter bool) {
	if letter {
		p.outputs = append(p.outputs, Output{Input: p.queue[0], DeadAttempts: p.attempts, Dead: true})
	}
	p.queue, p.attempts, p.deaths, p.retryAt = p.queue[1:], 0, 0, 0
}

// Fetched adds records, in a log whose high watermark is end.
func (p *Partition) Fetched(offsets []int64, next, end int64) {
	before := p.Position()
	if p.queue, p.fetched = append(p.queue, offsets...), next; p.Position() != before {
		p.attempts, p.deaths = 0, 0
	}
	if !p.hasFetched {
		p.hasFetched, p.isolateBelow = true, min(p.isolateBelow, end)
	}
	if len(p.queue) > 0 && p.deaths >= p.Attempts {
		p.finishFirst(true)
	}
}

func (p *Partition) isRunning() bool { return slices.Contains(p.running, p) }

func (p *Partition) needsIsolation() bool { return p.Position() < p.isolateBelow }

func (p *Partition) announced() bool { return p.stored.Running && p.stored.Owner == p.Owner }

// limit is the offset below which the stored checkpoint lets records start.
func (p *Partition) limit() int64 {
	if p.Mode == AtMostOnce {
		return p.stored.Offset
	}
	return p.stored.Lease
}

// whyNotNow says what keeps the first record from starting, the lease and isolation apart.
func (p *Partition) whyNotNow(now time.Duration) string {
	switch {
	case len(p.queue) == 0:
		return "there is no record"
	case now < p.retryAt:
		return fmt.Sprintf("its retry is due at %v", p.retryAt)
	case p.releasing && (p.Mode != AtMostOnce || p.halted):
		return "the partition is being given up"
	case len(p.inUse) > 0 && len(p.outputs) > 0:
		return "a run's outputs are waiting behind a commit"
	case slices.ContainsFunc(p.running, func(other *Partition) bool { return other.Source == p.Source }):
		return "another record of its source is running"
	}
	return ""
}

// Started checks a run as it begins.
func (p *Partition) Started(offsets []int64, attempt int, isolated bool, now time.Duration) string {
	blocked := p.whyNotNow(now)
	switch {
	case blocked != "":
	case len(offsets) == 0 || !slices.Equal(offsets, p.queue[:min(len(offsets), len(p.queue))]) || attempt != p.attempts+1:
		blocked = fmt.Sprintf("attempt %d at offset %d is next", p.attempts+1, p.Position())
	case isolated != p.needsIsolation():
		blocked = fmt.Sprintf("the records below %d, and no others, run in isolation", p.isolateBelow)
	case isolated && (len(offsets) > 1 || len(p.running) > 0 || p.inDoubt || !p.announced() || p.stored.Offset != offsets[0] || p.stored.Attempts != attempt):
		blocked = fmt.Sprintf("it is not alone, or not announced: %+v is stored", p.stored)
	case !isolated && offsets[len(offsets)-1] >= p.limit():
		blocked = fmt.Sprintf("%+v is stored", p.stored)
	case slices.ContainsFunc(p.partitions, func(other *Partition) bool { return other != p && other.announced() }), !isolated && p.announced():
		blocked = "a death would be counted against another record"
	}
	if blocked != "" {
		return fmt.Sprintf("%s begins attempt %d at %d records from offset %d, isolated %t, although %s", p.Name, attempt, len(offsets), p.Position(), isolated, blocked)
	}
	p.running, p.runBegan, p.isolated = append(p.running, p), now, isolated
	return ""
}

// Finished records the end of a run: so many records succeeded, and the next may have failed.
func (p *Partition) Finished(done int, failed, permanently bool, now time.Duration) {
	p.running, p.isolated = slices.DeleteFunc(p.running, func(other *Partition) bool { return other == p }), false
	covers, least := leaseTime, int64(minLease)
	if p.Mode == AtMostOnce {
		covers, least = claimTime, 1
	}
	if done > 0 {
		p.window = max(least, min(2*p.window, maxLease, int64(time.Duration(done)*covers/max(now-p.runBegan, 1))))
	}
	if p.Position() < p.deadLease {
		p.window = min(p.window, maxIsolated)
	}
	for range done {
		p.outputs = append(p.outputs, Output{Input: p.queue[0]})
		p.finishFirst(false)
	}
	if !failed {
		return
	}
	if p.attempts, p.deaths = p.attempts+1, 0; permanently || p.attempts >= p.Attempts || p.Mode == AtMostOnce {
		p.finishFirst(true)
	} else if p.retryAt = now + p.Backoff; p.attempts > 1 {
		p.retryAt = now + min(p.Backoff<<(p.attempts-1), max(maxBackoff, p.Backoff))
	}
}

// due is the checkpoint that the partition's state calls for, with no attempt announced.
func (p *Partition) due() Checkpoint {
	at := p.Position()
	if p.Mode == AtMostOnce {
		if !p.releasing {
			at = min(at+p.window, p.fetched)
		}
		if !p.halted || p.isRunning() {
			at = max(at, p.stored.Offset)
		}
		return Checkpoint{Offset: at, Lease: at}
	}
	c := Checkpoint{Offset: at, Lease: at, Attempts: p.attempts, Deaths: p.deaths, Owner: p.Owner}
	switch {
	case p.needsIsolation():
		c.IsolateBelow = p.isolateBelow
	case !p.releasing:
		c.Lease = max(p.stored.Lease, at+p.window)
	case p.isRunning():
		c.Lease = p.stored.Lease
	}
	return c
}

// CommitBegun checks the start of a commit. Each of its partitions is then given to [Partition.Sent].
func (w *Process) CommitBegun(now time.Duration) string {
	if w.committing || now < w.commitAllowed {
		return fmt.Sprintf("a commit begins while another is in flight, or before %v after one that failed", commitRetryBackoff)
	}
	w.committing, w.lastCommit = true, now
	return ""
}

// Sent checks a partition's part of a commit.
func (p *Partition) Sent(c Checkpoint, outputs []Output) string {
	due := p.due()
	if c.Running && p.needsIsolation() && len(p.queue) > 0 || p.isolated {
		due.Running, due.Attempts = true, due.Attempts+1
	}
	if c != due || !slices.Equal(outputs, p.outputs) {
		return fmt.Sprintf("%s commits %+v with the outputs %v, where %+v with %v is due", p.Name, c, outputs, due, p.outputs)
	}
	p.sent, p.inUse, p.outputs = &c, p.outputs, nil
	return ""
}

// Committed records the end of the commit in flight.
func (w *Process) Committed(written, stored bool, now time.Duration) {
	if w.committing = false; !stored {
		w.commitAllowed = now + commitRetryBackoff
	}
	for _, p := range w.partitions {
		if p.sent == nil {
			continue
		}
		p.mayBeUndone = p.mayBeUndone || !stored && w.Mode == AtLeastOnce
		if p.inDoubt = !stored; stored {
			p.stored = *p.sent
		} else if !written {
			p.outputs = slices.Concat(p.inUse, p.outputs)
		}
		p.sent, p.inUse = nil, nil
	}
}

func (p *Partition) isSaved() bool {
	due := p.due()
	return len(p.outputs) == 0 && !p.inDoubt && p.sent == nil && !p.announced() &&
		(!p.hasFetched || due.Offset == p.stored.Offset && due.Lease == p.stored.Lease && due.Attempts == p.stored.Attempts)
}

// Released checks that the process has nothing left to run or to commit in a partition that it has given up.
func (p *Partition) Released() string {
	defer p.Lose()
	if claimed := p.Mode == AtMostOnce && !p.halted && len(p.queue) > 0 && p.queue[0] < p.limit(); !p.releasing || p.isRunning() || claimed || !p.isSaved() {
		return fmt.Sprintf("%s is given up at offset %d with %d outputs unwritten, and %+v is stored", p.Name, p.Position(), len(p.outputs), p.stored)
	}
	return ""
}

// Waits checks that, after a step, the process has started all that it could, and will wake in time for the rest. With wake 0 it does not wake.
func (w *Process) Waits(interrupts bool, wake, now time.Duration) (contradiction string) {
	isolating := slices.ContainsFunc(w.partitions, func(p *Partition) bool { return p.needsIsolation() || p.announced() || p.inDoubt })
	for _, p := range w.partitions {
		free, by, what := p.whyNotNow(now) == "", time.Duration(0), ""
		switch {
		case p.releasing && p.isRunning() && (w.Mode != AtMostOnce || w.halted) && !interrupts:
			return fmt.Sprintf("%s is being given up, and its run is not interrupted", p.Name)
		case free && !isolating && p.queue[0] < p.limit():
			return fmt.Sprintf("%s could start offset %d, and does not", p.Name, p.queue[0])
		case p.retryAt > now && (wake == 0 || wake > p.retryAt):
			by, what = p.retryAt, "a retry"
		case w.committing:
		case len(p.outputs) > 0, p.inDoubt, p.releasing && !p.isRunning() && !p.isSaved(), free && len(w.running) == 0 && !p.releasing:
			by, what = w.commitAllowed, "a commit that cannot wait"
		case p.releasing && !p.isRunning() && p.isSaved() && w.Mode != AtMostOnce && len(w.running) == 0 && wake == 0:
			return fmt.Sprintf("%s has nothing left to do, and is not given up", p.Name)
		case !p.isSaved() && !p.isolated && (w.Mode != AtMostOnce || len(p.queue) == 0):
			by, what = max(w.commitAllowed, w.lastCommit+commitInterval), "a commit of its progress"
		case p.mayBeUndone:
			by, what = max(w.commitAllowed, w.lastCommit+refreshInterval), "a commit that repeats the last"
		}
		if what != "" && (wake <= now || wake > by) {
			contradiction = cmp.Or(contradiction, fmt.Sprintf("%s is due %s at %v, and the worker is to wake at %v", p.Name, what, by, wake))
		}
	}
	return contradiction
}
