package delivery

import (
	"slices"
	"time"

	"quipu/core/base/assert"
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
	// Isolated says that the run is one record, and that nothing else is running.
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

// Commit is checkpoints to store, with output records. Those must be acknowledged before the
// checkpoints are committed or, in ExactlyOnce, be in the same transaction.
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
	// Written says that the outputs are acknowledged, and Stored that the checkpoints are committed
	// too.
	Written, Stored bool
}

// Step is what the driver is to do now.
type Step[R, O any] struct {
	Runs []*Run[R]
	// Commit, unless nil, is to be carried out and reported with Committed. Only one is in flight at a
	// time.
	Commit *Commit[O]
	// Interrupt asks for the runs in progress to stop after their current record.
	Interrupt bool
	// Released are partitions whose Release is complete. They are forgotten.
	Released []Partition
	// Wake, unless zero, is when to ask again if nothing has happened.
	Wake time.Duration
}

// Machine is the state machine for all the partitions of one process.
//
// Invariant: a partition has at most one run, and an isolated run starts only when there is no
// other.
type Machine[R, O any] struct {
	policy  Policy
	owner   uint64
	records Records[R, O]

	partitions  []*partitionState[R, O]
	byPartition map[Partition]*partitionState[R, O]
	// runs holds every run in progress, even if its partition has been lost.
	runs map[*Run[R]]*partitionState[R, O]
	// commit is the one in flight, and committing has the partition of each of its entries.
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

// Fetched queues records that follow those before. Next is the offset after all that was fetched
// with them, such as transaction markers, and end is the partition's high watermark.
func (m *Machine[R, O]) Fetched(p Partition, records []R, next, end int64) {
	if ps := m.byPartition[p]; ps != nil {
		ps.enqueue(records, next, end)
	}
}

// Release starts to give a partition up cleanly, as when it is revoked: see [Step.Released].
func (m *Machine[R, O]) Release(p Partition) {
	if ps := m.byPartition[p]; ps != nil {
		ps.releasing = true
		ps.commitUnconfirmed, ps.lateCommitPossible = ps.commitUnconfirmed || ps.lateCommitPossible, false
		if ps.attemptAnnounced && ps.run == nil {
			ps.attemptAnnounced, ps.attempts = false, ps.attempts-1
		}
	}
}

// Halt releases every partition, and starts nothing more. What is claimed is given back.
func (m *Machine[R, O]) Halt() {
	m.halted = true
	for _, ps := range m.partitions {
		m.Release(ps.partition)
	}
}

// Lose forgets a partition at once, and with it all that is not committed, as when the member has
// been fenced.
func (m *Machine[R, O]) Lose(p Partition) {
	if ps := m.byPartition[p]; ps != nil {
		delete(m.byPartition, p)
		m.partitions = slices.DeleteFunc(m.partitions, func(other *partitionState[R, O]) bool { return other == ps })
	}
}

// Partitions lists the machine's partitions, in the order in which they get their turns.
func (m *Machine[R, O]) Partitions() []Partition {
	partitions := make([]Partition, len(m.partitions))
	for i, ps := range m.partitions {
		partitions[i] = ps.partition
	}
	return partitions
}

// Position is the offset of the first unfinished record of a partition that the machine has.
func (m *Machine[R, O]) Position(p Partition) int64 { return m.byPartition[p].position() }

// FinishedBelow is the offset below which no worker will need a partition's records again. The
// committed offset alone may be a claim, which Halt gives back.
func (m *Machine[R, O]) FinishedBelow(p Partition) int64 {
	return min(m.byPartition[p].stored.Offset, m.Position(p))
}

// Finished reports the end of a run. It must be called even if the partition was lost.
func (m *Machine[R, O]) Finished(run *Run[R], result Result[O], now time.Duration) {
	m.runs[run].finishRun(result, now)
	delete(m.runs, run)
}

// Committed reports the end of a commit. What was not saved goes in the next.
func (m *Machine[R, O]) Committed(outcome Outcome, now time.Duration) {
	for i, ps := range m.committing {
		entry := m.commit.Entries[i]
		ps.writing = false
		ps.lateCommitPossible = ps.lateCommitPossible || !outcome.Stored && m.policy.Mode == AtLeastOnce
		if outcome.Stored {
			ps.stored, ps.commitUnconfirmed = entry.Checkpoint, false
		} else if !outcome.Written {
			ps.outputs = append(entry.Outputs, ps.outputs...)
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
	for _, ps := range m.partitions {
		if ps.retryAt > now {
			step.wakeBy(ps.retryAt)
		}
	}
	return step
}

func (s *Step[R, O]) wakeBy(at time.Duration) {
	if s.Wake == 0 || at < s.Wake {
		s.Wake = at
	}
}

// completeReleases reports and forgets the partitions whose release has nothing left to run or
// commit.
func (m *Machine[R, O]) completeReleases(step *Step[R, O]) {
	for _, ps := range m.partitions {
		claimed := m.policy.Mode == AtMostOnce && !m.halted && len(ps.startableRecords()) > 0
		switch {
		case !ps.releasing:
		case ps.run != nil:
			step.Interrupt = step.Interrupt || !claimed
		case !claimed && ps.commitUrgency() == commitNever:
			step.Released = append(step.Released, ps.partition)
		}
	}
	for _, p := range step.Released {
		m.Lose(p)
	}
}

// stepIsolated takes the next step with a record that may have killed a worker: stop all other
// runs, announce the attempt in a commit, and run it alone. It reports whether other records must
// wait.
func (m *Machine[R, O]) stepIsolated(step *Step[R, O], now time.Duration) bool {
	if i := slices.IndexFunc(m.partitions, func(ps *partitionState[R, O]) bool { return ps.attemptAnnounced }); i >= 0 {
		// The commit that announces this attempt also clears every earlier announcement.
		// A partition that has been assigned again since may have brought one of its own, and needs another commit.
		ps := m.partitions[i]
		alone := !slices.ContainsFunc(m.partitions, func(other *partitionState[R, O]) bool { return other != ps && other.storedAsRunning() })
		if alone && ps.run == nil && !ps.commitUnconfirmed && ps.stored == ps.checkpoint() {
			m.startRun(step, ps, &Run[R]{Records: ps.queue[:1:1], Attempt: ps.attempts, Isolated: true}, now)
		}
		return true
	}
	i := slices.IndexFunc(m.partitions, func(ps *partitionState[R, O]) bool { return ps.needsIsolation() && ps.isReady(now) })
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

// announcementUnconfirmed reports whether a commit with an unknown outcome may have stored an
// announcement.
func (m *Machine[R, O]) announcementUnconfirmed() bool {
	return slices.ContainsFunc(m.partitions, func(ps *partitionState[R, O]) bool { return ps.commitUnconfirmed && ps.needsIsolation() })
}

func (m *Machine[R, O]) startRuns(step *Step[R, O], now time.Duration) {
	for _, ps := range m.partitions {
		if !ps.isReady(now) || ps.needsIsolation() {
			continue
		}
		// A partition that comes back must wait for what was running when it was lost.
		if records := ps.startableRecords(); len(records) > 0 && !m.hasRunFrom(ps.source) {
			m.startRun(step, ps, &Run[R]{Records: records, Attempt: ps.attempts + 1}, now)
		}
	}
}

// hasRunFrom reports whether records of the source partition, or replays of them, are running.
func (m *Machine[R, O]) hasRunFrom(source Partition) bool {
	for _, ps := range m.runs {
		if ps.source == source {
			return true
		}
	}
	return false
}

func (m *Machine[R, O]) startRun(step *Step[R, O], ps *partitionState[R, O], run *Run[R], now time.Duration) {
	if ps.run != nil || run.Isolated && len(m.runs) > 0 {
		assert.Failf("a run starts in partition %v beside one that it must not overlap", ps.partition)
	}
	run.Partition, run.started = ps.partition, now
	ps.run, m.runs[run] = run, ps
	step.Runs = append(step.Runs, run)
}

// planCommit starts one commit for all the partitions that have something to save, as soon as any
// of them cannot wait.
func (m *Machine[R, O]) planCommit(step *Step[R, O], now time.Duration) {
	if m.commit != nil {
		return
	}
	var included []*partitionState[R, O]
	pause := refreshInterval
	for _, ps := range m.partitions {
		wanted := ps.commitUrgency()
		if wanted != commitNever || ps.lateCommitPossible {
			included = append(included, ps)
		}
		switch wanted {
		case commitNever:
		case commitEventually:
			pause = min(pause, CommitInterval)
		case commitNow:
			pause = 0
		}
	}
	if len(included) == 0 {
		return
	}
	if due := max(m.nextCommit, m.lastCommit+pause); now < due {
		step.wakeBy(due)
		return
	}
	m.commit, m.committing, m.lastCommit = &Commit[O]{}, included, now
	for _, ps := range included {
		m.commit.Entries = append(m.commit.Entries, Entry[O]{Partition: ps.partition, Checkpoint: ps.checkpoint(), Outputs: ps.outputs})
		ps.commitUnconfirmed, ps.writing, ps.outputs = true, len(ps.outputs) > 0, nil
	}
	step.Commit = m.commit
}
