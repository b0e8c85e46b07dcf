package delivery

import (
	"slices"
	"time"
)

// Records is what a machine needs to know of the driver's records, which are of
// type R, and of the records that it writes, of type O.
type Records[R, O any] interface {
	Offset(R) int64
	DeadLetter(record R, attempts int, reason string) O
}

// Run is records of one partition, to be processed in order. The driver may stop
// after any of them, and must after one that fails.
type Run[R any] struct {
	Partition Partition
	Records   []R
	// Attempt is the number of this attempt at the first record. For the others it is 1.
	Attempt int
	// Isolated says that this is one record, and that nothing else is running.
	Isolated bool

	started time.Duration
}

// Result is how a run ended.
type Result[O any] struct {
	// Done counts the records that succeeded, and Outputs is what they wrote.
	Done    int
	Outputs []O
	// Failure, unless nil, is that of the record after those.
	Failure *Failure
}

// Failure is a failed attempt.
type Failure struct {
	Reason string
	// Permanent says that another attempt would be of no use.
	Permanent bool
}

// Commit is checkpoints to store, and records that must be safe first or, in
// ExactlyOnce, in the same transaction.
type Commit[O any] struct {
	Entries []Entry[O]
}

// Entry is one partition's part of a commit.
type Entry[O any] struct {
	Partition  Partition
	Checkpoint Checkpoint
	Outputs    []O
}

// Outcome is how a commit ended. In ExactlyOnce, a driver that cannot tell
// whether a transaction went through has no outcome to give. It loses every
// partition, and starts again from what it then finds committed.
type Outcome struct {
	// Written says that the outputs are safe, and Stored that the checkpoints are too.
	Written, Stored bool
}

// Step is what the driver is to do now.
type Step[R, O any] struct {
	Runs []*Run[R]
	// Commit is nil, or the only one out. Committed must follow it.
	Commit *Commit[O]
	// Interrupt asks for the runs in progress to stop after their current record.
	Interrupt bool
	// Released are partitions whose Release is complete. They are forgotten.
	Released []Partition
	// Wake, unless zero, is when to ask again if nothing has happened.
	Wake time.Duration
}

// Machine decides for all the partitions of one process.
type Machine[R, O any] struct {
	policy  Policy
	owner   uint64
	records Records[R, O]

	partitions  []*partitionState[R, O]
	byPartition map[Partition]*partitionState[R, O]
	// runs holds every run that is out, even if its partition has been lost.
	runs map[*Run[R]]*partitionState[R, O]
	// commit is the one that is out, and committing has a lane for each entry.
	commit                 *Commit[O]
	committing             []*partitionState[R, O]
	lastCommit, nextCommit time.Duration
	halted                 bool
}

// New makes a machine with no partitions. The owner must differ from that of every
// other process of the group, past or present, and must not be zero.
func New[R, O any](policy Policy, owner uint64, records Records[R, O]) *Machine[R, O] {
	return &Machine[R, O]{policy: policy, owner: owner, records: records, byPartition: map[Partition]*partitionState[R, O]{}, runs: map[*Run[R]]*partitionState[R, O]{}}
}

// Assign gives the machine a partition, with what is committed for it.
func (m *Machine[R, O]) Assign(p Partition, found Checkpoint) {
	m.Lose(p)
	m.byPartition[p] = m.newPartitionState(p, p, found)
	m.partitions = append(m.partitions, m.byPartition[p])
}

// AssignReplays is Assign for a partition that holds replayed dead letters of the source. The
// two never run at the same time, and the replays, being older, go first when both are ready.
func (m *Machine[R, O]) AssignReplays(p, source Partition, found Checkpoint) {
	m.Lose(p)
	m.byPartition[p] = m.newPartitionState(p, source, found)
	m.partitions = slices.Insert(m.partitions, 0, m.byPartition[p])
}

// Fetched adds records that follow those before. Next is the offset after all
// that was fetched with them, such as transaction markers, and end is the log's.
func (m *Machine[R, O]) Fetched(p Partition, records []R, next, end int64) {
	if l := m.byPartition[p]; l != nil {
		l.enqueue(records, next, end)
	}
}

// Release starts to give a partition up in order: see [Step.Released].
func (m *Machine[R, O]) Release(p Partition) {
	if l := m.byPartition[p]; l != nil {
		l.releasing = true
		l.commitUnconfirmed, l.lateCommitPossible = l.commitUnconfirmed || l.lateCommitPossible, false
		if l.attemptAnnounced && l.run == nil {
			l.attemptAnnounced, l.attempts = false, l.attempts-1
		}
	}
}

// Halt releases every partition, and starts nothing more. What is claimed is given back.
func (m *Machine[R, O]) Halt() {
	m.halted = true
	for _, l := range m.partitions {
		m.Release(l.partition)
	}
}

// Lose forgets a partition at once, and with it all that is not committed.
func (m *Machine[R, O]) Lose(p Partition) {
	if l := m.byPartition[p]; l != nil {
		delete(m.byPartition, p)
		m.partitions = slices.DeleteFunc(m.partitions, func(other *partitionState[R, O]) bool { return other == l })
	}
}

// Partitions lists the machine's partitions, in the order in which they get their turns.
func (m *Machine[R, O]) Partitions() []Partition {
	partitions := make([]Partition, len(m.partitions))
	for i, l := range m.partitions {
		partitions[i] = l.partition
	}
	return partitions
}

// Position is the offset of the first unfinished record of a partition that the machine has.
func (m *Machine[R, O]) Position(p Partition) int64 { return m.byPartition[p].position() }

// FinishedBelow is the offset below which no worker will need a partition's records again.
// The committed offset alone may be a claim, which a halt gives back.
func (m *Machine[R, O]) FinishedBelow(p Partition) int64 {
	return min(m.byPartition[p].stored.Offset, m.Position(p))
}

// Finished reports the end of a run. It is due even if the partition was lost.
func (m *Machine[R, O]) Finished(run *Run[R], result Result[O], now time.Duration) {
	m.runs[run].finishRun(result, now)
	delete(m.runs, run)
}

// Committed reports the end of a commit. What was not saved goes in the next.
func (m *Machine[R, O]) Committed(outcome Outcome, now time.Duration) {
	for i, l := range m.committing {
		entry := m.commit.Entries[i]
		l.writing = false
		l.lateCommitPossible = l.lateCommitPossible || !outcome.Stored && m.policy.Mode == AtLeastOnce
		if outcome.Stored {
			l.stored, l.commitUnconfirmed = entry.Checkpoint, false
		} else if !outcome.Written {
			l.outputs = append(entry.Outputs, l.outputs...)
		}
	}
	if m.commit, m.committing = nil, nil; !outcome.Stored {
		m.nextCommit = now + commitRetryBackoff
	}
}

// Next says what to do, given all that has been reported.
func (m *Machine[R, O]) Next(now time.Duration) Step[R, O] {
	var step Step[R, O]
	m.completeReleases(&step)
	if !m.stepIsolated(&step, now) {
		m.startRuns(&step, now)
	}
	m.planCommit(&step, now)
	for _, l := range m.partitions {
		if l.retryAt > now {
			step.wakeBy(l.retryAt)
		}
	}
	return step
}

func (s *Step[R, O]) wakeBy(at time.Duration) {
	if s.Wake == 0 || at < s.Wake {
		s.Wake = at
	}
}

func (m *Machine[R, O]) completeReleases(step *Step[R, O]) {
	for _, l := range m.partitions {
		claimed := m.policy.Mode == AtMostOnce && !m.halted && len(l.startableRecords()) > 0
		switch {
		case !l.releasing:
		case l.run != nil:
			step.Interrupt = step.Interrupt || !claimed
		case !claimed && l.commitUrgency() == commitNever:
			step.Released = append(step.Released, l.partition)
		}
	}
	for _, p := range step.Released {
		m.Lose(p)
	}
}

// stepIsolated gives the whole process to one doubtful record, if there is one
// to try. It reports whether other records must wait.
func (m *Machine[R, O]) stepIsolated(step *Step[R, O], now time.Duration) bool {
	if i := slices.IndexFunc(m.partitions, func(l *partitionState[R, O]) bool { return l.attemptAnnounced }); i >= 0 {
		// Its commit also took back every earlier announcement.
		if l := m.partitions[i]; l.run == nil && !l.commitUnconfirmed && l.stored == l.checkpoint() {
			m.startRun(step, l, &Run[R]{Records: l.queue[:1:1], Attempt: l.attempts, Isolated: true}, now)
		}
		return true
	}
	i := slices.IndexFunc(m.partitions, func(l *partitionState[R, O]) bool { return l.needsIsolation() && l.isReady(now) })
	switch {
	case i < 0:
		// A death must not be blamed on a record that is no longer running.
		return slices.ContainsFunc(m.partitions, (*partitionState[R, O]).storedAsRunning) || m.announcementUnconfirmed()
	case len(m.runs) > 0:
		step.Interrupt = true
	case m.commit == nil:
		m.partitions[i].attemptAnnounced = true
		m.partitions[i].attempts++
	}
	return true
}

// announcementUnconfirmed reports whether an announcement may be stored without the machine knowing.
func (m *Machine[R, O]) announcementUnconfirmed() bool {
	return slices.ContainsFunc(m.partitions, func(l *partitionState[R, O]) bool { return l.commitUnconfirmed && l.needsIsolation() })
}

func (m *Machine[R, O]) startRuns(step *Step[R, O], now time.Duration) {
	for _, l := range m.partitions {
		if !l.isReady(now) || l.needsIsolation() {
			continue
		}
		// A partition that comes back must wait for what was running when it was lost.
		if records := l.startableRecords(); len(records) > 0 && !m.hasRunFrom(l.source) {
			m.startRun(step, l, &Run[R]{Records: records, Attempt: l.attempts + 1}, now)
		}
	}
}

func (m *Machine[R, O]) hasRunFrom(source Partition) bool {
	for _, l := range m.runs {
		if l.source == source {
			return true
		}
	}
	return false
}

func (m *Machine[R, O]) startRun(step *Step[R, O], l *partitionState[R, O], run *Run[R], now time.Duration) {
	run.Partition, run.started = l.partition, now
	l.run, m.runs[run] = run, l
	step.Runs = append(step.Runs, run)
}

// planCommit sends one commit for all the lanes that have something to save, as
// soon as any of them cannot wait.
func (m *Machine[R, O]) planCommit(step *Step[R, O], now time.Duration) {
	if m.commit != nil {
		return
	}
	var lanes []*partitionState[R, O]
	pause := refreshInterval
	for _, l := range m.partitions {
		need := l.commitUrgency()
		if need != commitNever || l.lateCommitPossible {
			lanes = append(lanes, l)
		}
		switch need {
		case commitNever:
		case commitEventually:
			pause = min(pause, CommitInterval)
		case commitNow:
			pause = 0
		}
	}
	if len(lanes) == 0 {
		return
	}
	if due := max(m.nextCommit, m.lastCommit+pause); now < due {
		step.wakeBy(due)
		return
	}
	m.commit, m.committing, m.lastCommit = &Commit[O]{}, lanes, now
	for _, l := range lanes {
		m.commit.Entries = append(m.commit.Entries, Entry[O]{Partition: l.partition, Checkpoint: l.checkpoint(), Outputs: l.outputs})
		l.commitUnconfirmed, l.writing, l.outputs = true, len(l.outputs) > 0, nil
	}
	step.Commit = m.commit
}
