package workers

import (
	"cmp"
	"slices"

	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/invariants/transactions"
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

// Mode is the delivery guarantee of a group of workers.
type Mode int

// The modes.
const (
	AtLeastOnce Mode = iota
	AtMostOnce
	ExactlyOnce
)

// History is what a group of workers did to a topic that it has processed to its end.
type History struct {
	Mode Mode
	// Attempts is how often a record must have been tried before it may become a dead letter.
	Attempts int
	Jobs     []Job
	// Outputs are the partitions that outputs and dead letters went to, each with its final read.
	Outputs []*history.Partition
	// Replays is nil if nobody replays the dead letters.
	Replays *Replays
}

// Job is what happened to one input record.
type Job struct {
	Input history.Position
	// Runs counts the calls of the handler, and Failures those that failed.
	Runs, Failures int
	// RunningCheckpoints counts the times that a worker set out to commit a checkpoint which names
	// this record as running. If the worker then died, of whatever cause, that counts as an attempt.
	RunningCheckpoints int
	// Overlapped says that the record was started while another from its partition was running.
	Overlapped bool
	// OutputKey and DeadLetterKey identify the records that the job may end in.
	OutputKey, DeadLetterKey string
}

// Replays is what was done with a group's dead letters. To replay one is to write a copy
// of it, in a transaction, to a topic that only the group reads.
type Replays struct {
	// DeadLetters is among the history's outputs too.
	DeadLetters *history.Partition
	Copies      []*history.Partition
	// ReplayedBefore is the offset below which a successful replay was told to take every dead letter.
	ReplayedBefore int64
	// Discarded reports whether the dead letter at an offset was to be dropped, and CopyKey gives the key of its copy.
	Discarded func(offset int64) bool
	CopyKey   func(offset int64) string
	// Job returns what happened to the copy at a position.
	Job func(history.Position) Job
}

// Check returns the first promise that the history breaks, or nil.
func (h *History) Check() *invariants.Violation {
	replays := cmp.Or(h.Replays, new(Replays))
	markers, v := transactions.ReadMarkers(slices.Concat(h.Outputs, replays.Copies))
	if v != nil {
		return v
	}
	replayedJobs, v := replays.checkReplayedOnce(markers)
	if v != nil {
		return v
	}
	recordsWithKey := map[string]int{}
	for _, p := range h.Outputs {
		for _, e := range markers.Visible(p) {
			recordsWithKey[e.Key]++
		}
	}
	for _, job := range slices.Concat(h.Jobs, replayedJobs) {
		if v := h.checkJob(job, recordsWithKey[job.OutputKey], recordsWithKey[job.DeadLetterKey]); v != nil {
			return v
		}
	}
	return nil
}

// checkReplayedOnce matches the copies with the dead letters, and returns the job of each copy.
func (r *Replays) checkReplayedOnce(markers transactions.Markers) (jobs []Job, _ *invariants.Violation) {
	copiesWithKey := map[string]int{}
	for _, p := range r.Copies {
		for _, e := range markers.Visible(p) {
			copiesWithKey[e.Key]++
			jobs = append(jobs, r.Job(history.Position{Partition: p.Name, Offset: e.Offset}))
		}
	}
	matched := 0
	for _, letter := range markers.Visible(r.DeadLetters) {
		got, want := copiesWithKey[r.CopyKey(letter.Offset)], 1
		if r.Discarded(letter.Offset) {
			want = 0
		}
		if got > want || got < want && letter.Offset < r.ReplayedBefore {
			return nil, invariants.Broken(PromiseReplayedOnce, "the dead letter at offset %d of %s has %d committed replays, and should have %d",
				letter.Offset, r.DeadLetters.Name, got, want)
		}
		matched += got
	}
	if matched != len(jobs) {
		return nil, invariants.Broken(PromiseReplayedOnce, "%d committed replays are of no committed dead letter", len(jobs)-matched)
	}
	return jobs, nil
}

// checkJob checks one input, which has so many visible outputs and dead letters.
func (h *History) checkJob(job Job, outputs, deadLetters int) *invariants.Violation {
	broken := func(promise string) *invariants.Violation {
		return invariants.Broken(promise, "offset %d of %s ran %d times, failed %d times and was checkpointed as running %d times, and has %d outputs and %d dead letters",
			job.Input.Offset, job.Input.Partition, job.Runs, job.Failures, job.RunningCheckpoints, outputs, deadLetters)
	}
	results := outputs + deadLetters
	switch {
	case job.Overlapped:
		return broken(PromiseOneAtATime)
	case h.Mode == AtMostOnce && (job.Runs > 1 || results > 1):
		return broken(PromiseNeverRunTwice)
	case h.Mode != AtMostOnce && results == 0:
		return broken(PromiseEveryInputEnds)
	case h.Mode == ExactlyOnce && results > 1:
		return broken(PromiseEndsOnce)
	case deadLetters > 0 && job.Failures+job.RunningCheckpoints < h.Attempts:
		return broken(PromiseAttemptsBeforeDeadLetter)
	}
	return nil
}
