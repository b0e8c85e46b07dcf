package delivery

import "time"

// Mode is what a crash may do to a record.
type Mode uint8

// The modes.
const (
	// AtLeastOnce may process a record again.
	AtLeastOnce Mode = iota
	// AtMostOnce may skip a record.
	AtMostOnce
	// ExactlyOnce may run the handler again, but only one run's outputs count.
	ExactlyOnce
)

const (
	// CommitInterval is how long progress may go uncommitted. A driver ends its
	// runs at least this often.
	CommitInterval = 250 * time.Millisecond
	// commitRetryBackoff is the pause after a commit that failed.
	commitRetryBackoff = 50 * time.Millisecond
	// refreshInterval is how often a checkpoint that may have been overwritten is stored again.
	refreshInterval = 5 * time.Second
	// maxBackoff ends the doubling of the pause between attempts.
	maxBackoff = time.Minute

	// A lease covers about leaseTime of work, within these bounds. A longer one would mean fewer
	// commits, but more records to isolate after a crash.
	leaseTime          = 2 * CommitInterval
	minLease, maxLease = 16, 8192
	// maxIsolated bounds the part of a dead worker's lease that runs in isolation. Each record costs a
	// commit, so a quick handler's whole lease could take minutes. The rest runs under leases of this
	// size: a record there kills one more process, and is then isolated.
	maxIsolated = 512
	// A claim covers about claimTime of work, and at least one record. That is
	// what a crash can lose in AtMostOnce.
	claimTime = 10 * time.Millisecond
)

// Policy is how a worker treats its records.
type Policy struct {
	Mode Mode
	// Attempts is how often a record is tried in all. AtMostOnce makes one attempt.
	Attempts int
	// Backoff is the pause after the first failure. It doubles after each.
	Backoff time.Duration
}

// GivesUp reports whether a record becomes a dead letter when that attempt at it has failed.
func (p Policy) GivesUp(attempt int, permanent bool) bool {
	return permanent || attempt >= p.Attempts || p.Mode == AtMostOnce
}

// BackoffAfter is the pause before a record's next attempt.
func (p Policy) BackoffAfter(failures int) time.Duration {
	pause := p.Backoff
	for ; failures > 1 && pause > 0 && pause < maxBackoff; failures-- {
		pause = min(2*pause, maxBackoff)
	}
	return pause
}

func (p Policy) minWindow() int64 {
	if p.Mode == AtMostOnce {
		return 1
	}
	return minLease
}

// nextWindow sizes the next lease or claim from the speed of a run. It shrinks at once but at most
// doubles, since one quick record says little of the next.
func (p Policy) nextWindow(window int64, done int, took time.Duration) int64 {
	horizon := leaseTime
	if p.Mode == AtMostOnce {
		horizon = claimTime
	}
	atThisPace := int64(done) * int64(horizon) / int64(max(took, 1))
	return max(min(atThisPace, 2*window, maxLease), p.minWindow())
}
