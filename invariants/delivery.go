package invariants

import (
	"cmp"
	"slices"
)

// The promises that a worker with retries and dead letters is held to.
const (
	PromiseNeverRunTwice            = "at-most-once never runs a record twice"
	PromiseEveryInputEnds           = "each input ends processed or dead-lettered"
	PromiseEndsOnce                 = "exactly-once ends each input once"
	PromiseAttemptsBeforeDeadLetter = "a record is dead-lettered only after its due attempts"
	PromiseOneAtATime               = "a worker runs one record of a partition at a time, replays included"
	PromiseReplayedOnce             = "a dead letter is handed to its group once, unless it is discarded"
)

// DeliveryMode is what a group of workers promises.
type DeliveryMode int

// The modes.
const (
	AtLeastOnce DeliveryMode = iota
	AtMostOnce
	ExactlyOnce
)

// Job is what happened to one input.
type Job struct {
	Input Position
	// Runs counts the calls of the handler, and Failures those that failed.
	Runs, Failures int
	// RunningCheckpoints counts the times that a worker set out to note that it was running
	// this record. If it then died, of whatever cause, the record may be blamed.
	RunningCheckpoints int
	// Overlapped says that it was started while another record from its partition was running.
	Overlapped bool
	// OutputKey and Dead are the keys of its output and of its dead letter.
	OutputKey, DeadLetterKey string
}

// Deliveries is what a group of workers did to a topic that it has drained.
type Deliveries struct {
	Mode DeliveryMode
	// Attempts is how many a record is due.
	Attempts int
	Jobs     []Job
	// Outputs are the histories that outputs and dead letters went to, each with its final read.
	Outputs []*History
	// Replays is nil if nobody replays the dead letters.
	Replays *Replays
}

// Replays is what was done with a group's dead letters. A copy that is committed is an input like any other.
type Replays struct {
	// DeadLetters is among the outputs too. Copies are the histories from which only the group reads.
	DeadLetters *History
	Copies      []*History
	// ReplayedBefore is the offset below which a replay has been told to take every letter, and has succeeded.
	ReplayedBefore int64
	// Discarded says whether the letter at an offset was to be dropped, and Key is that of its copy.
	Discarded func(letter int64) bool
	CopyKey   func(letter int64) string
	// Job is what happened to the copy at a place.
	Job func(Position) Job
}

// counted gives the records of a history's final read that a reader of committed records gets.
func (f fates) counted(h *History) (entries []Entry) {
	if h == nil || h.Final == nil {
		return nil
	}
	for _, e := range h.Final.Entries {
		if e.Kind == RecordEntry && (!e.Transactional || f[e.Message] == committed) {
			entries = append(entries, e)
		}
	}
	return entries
}

// check also gives the jobs that the replays are.
func (r *Replays) check(f fates) (jobs []Job, _ *Violation) {
	copies, explained := map[string]int{}, 0
	for _, h := range r.Copies {
		for _, e := range f.counted(h) {
			copies[e.Key]++
			jobs = append(jobs, r.Job(Position{Partition: h.Name, Offset: e.Offset}))
		}
	}
	for _, letter := range f.counted(r.DeadLetters) {
		got, due := copies[r.CopyKey(letter.Offset)], 1
		if explained += got; r.Discarded(letter.Offset) {
			due = 0
		}
		if got > due || got < due && letter.Offset < r.ReplayedBefore {
			return nil, Broken(PromiseReplayedOnce, "the letter at offset %d of %s has %d committed replays, and is due %d", letter.Offset, r.DeadLetters.Name, got, due)
		}
	}
	if explained != len(jobs) {
		return nil, Broken(PromiseReplayedOnce, "%d committed replays are of no committed letter", len(jobs)-explained)
	}
	return jobs, nil
}

// Check holds the workers to their mode.
func (d *Deliveries) Check() *Violation {
	replays := cmp.Or(d.Replays, new(Replays))
	f, v := (&Transactions{Partitions: slices.Concat(d.Outputs, replays.Copies)}).fates()
	if v != nil {
		return v
	}
	replayed, v := replays.check(f)
	if v != nil {
		return v
	}
	visible := map[string]int{}
	for _, h := range d.Outputs {
		for _, e := range f.counted(h) {
			visible[e.Key]++
		}
	}
	for _, job := range slices.Concat(d.Jobs, replayed) {
		if v := d.checkJob(job, visible[job.OutputKey], visible[job.DeadLetterKey]); v != nil {
			return v
		}
	}
	return nil
}

func (d *Deliveries) checkJob(job Job, done, dead int) *Violation {
	broken := func(promise string) *Violation {
		return Broken(promise, "offset %d of %s ran %d times, failed %d times and was announced %d times, and has %d outputs and %d dead letters",
			job.Input.Offset, job.Input.Partition, job.Runs, job.Failures, job.RunningCheckpoints, done, dead)
	}
	switch {
	case job.Overlapped:
		return broken(PromiseOneAtATime)
	case d.Mode == AtMostOnce && (job.Runs > 1 || done+dead > 1):
		return broken(PromiseNeverRunTwice)
	case d.Mode != AtMostOnce && done+dead == 0:
		return broken(PromiseEveryInputEnds)
	case d.Mode == ExactlyOnce && done+dead > 1:
		return broken(PromiseEndsOnce)
	case dead > 0 && job.RunningCheckpoints < d.Attempts && (job.Failures == 0 || job.Failures+job.RunningCheckpoints < d.Attempts):
		return broken(PromiseAttemptsBeforeDeadLetter)
	}
	return nil
}
