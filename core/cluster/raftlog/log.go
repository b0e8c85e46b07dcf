package raftlog

import (
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/base/assert"
	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/datadir"
)

const (
	// maxGrowth is how far the file may grow, beyond twice its snapshot, before it is rewritten however few
	// entries it has.
	maxGrowth = 16 << 20
	// maxReplayCost bounds the partition changes that a start must replay. Entries alone are no measure: one
	// registration changes every partition of its node.
	maxReplayCost = 100_000
	// fullDiskPause is the wait before another try on a full disk.
	fullDiskPause = time.Second
)

// Owner is the state machine that applies the log.
type Owner interface {
	// Applied is the index of the last entry applied.
	Applied() uint64
	// Snapshot is the state at that index.
	Snapshot() *pb.Snapshot
	// Failed says that a write has failed for good. The log does nothing more.
	Failed(error)
}

// Log is Raft's storage. Everything in its MemoryStorage is on disk, except that the commit index there may
// trail.
//
// Invariants, checked on each write:
//   - The term never falls, and a vote is never changed within its term.
//   - The commit index is at most LastStoredIndex.
//
// What is read from the disk is input, and is checked by its checksums and the recovery point instead.
type Log struct {
	*raft.MemoryStorage
	name          string
	file          *logFile
	recoveryPoint *recoveryPointFile
	// Each write that needs an fsync gets a sequence number, which is stored in its message's Index. These are
	// the numbers of the last write queued and of the last one synced.
	lastSequence, syncedSequence uint64

	env   env.Env
	owner Owner
	// snapshotEntries is how many entries are applied between two snapshots.
	snapshotEntries uint64
	// snapshotIndex and snapshotSize are the Raft index and the file's size when it was last rewritten.
	snapshotIndex uint64
	snapshotSize  int64
	// replayCost is the sum of AddReplayCost since then.
	replayCost int

	// hardState is the latest that Raft has asked to store, which may still be queued.
	hardState  *pb.HardState
	queue      []pendingWrite
	jobRunning bool
	// diskFull is set from a write that found no room until one succeeds, and retryPending between the tries.
	diskFull, retryPending bool
	// jobTicks counts the ticks since the running job began, and lastJobTicks those that the previous job took.
	jobTicks, lastJobTicks int
	stopped                bool
	onClosed               func()
}

type pendingWrite struct {
	message *pb.Message
	// mustSync is false for a write with nothing to store, which only waits for those before it.
	mustSync bool
	done     func()
}

// Files names a log's files.
type Files struct {
	Log string
	// RecoveryPoint holds the sequence number of the last synced write. It must be in another folder than the
	// log, so that restoring an older copy of that folder is noticed.
	RecoveryPoint string
}

// New makes an empty log, in place of any files of those names. It blocks, so call it in a job.
func New(fs env.FS, files Files) (*Log, error) {
	// Reset the recovery point first. Otherwise, after a crash, the new log would seem to have been cut short.
	p, err := openRecoveryPoint(fs, files.RecoveryPoint, 0)
	if err != nil {
		return nil, fmt.Errorf("writing %s: %w", files.RecoveryPoint, err)
	}
	p.Release()
	return replay(fs, files, nil)
}

// Open reads a log. Its error may be env.ErrNotExist or ErrDamaged. It blocks, so call it in a job.
func Open(fs env.FS, g *guard.Guard, files Files) (*Log, error) {
	writes, err := readWrites(fs, g, files)
	if err != nil {
		return nil, err
	}
	return replay(fs, files, writes)
}

// Read is Open for a tool: it gives what the log holds, and changes no file.
func Read(fs env.FS, files Files) (*raft.MemoryStorage, error) {
	writes, err := readWrites(fs, nil, files)
	l := &Log{MemoryStorage: raft.NewMemoryStorage()}
	for _, write := range writes {
		l.applyToMemory(write)
	}
	return l.MemoryStorage, err
}

func readWrites(fs env.FS, g *guard.Guard, files Files) ([]*pb.Message, error) {
	content, err := codec.ReadAll(fs, files.Log)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", files.Log, err)
	}
	writes, err := parseFrames(content)
	if err != nil {
		return nil, fmt.Errorf("%s is %w", files.Log, err)
	}
	synced, err := readRecoveryPoint(fs, files.RecoveryPoint)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", files.RecoveryPoint, err)
	}
	var last uint64
	for _, write := range writes {
		last = max(last, write.GetIndex())
	}
	// The first release wrote no sequence numbers, so a log that it has rewritten is not short.
	if last < synced && (last > 0 || !datadir.FirstReleaseOpens(fs, ".")) && g.Enabled(RecordEachSync) {
		return nil, fmt.Errorf("%s is %w: it was cut short, or replaced by an older copy", files.Log, ErrDamaged)
	}
	return writes, nil
}

// replay rebuilds the log in memory from its writes, and always rewrites the file. After a crash or a failed
// fsync, what was read may be in the page cache alone, and Raft is about to rely on it.
func replay(fs env.FS, files Files, writes []*pb.Message) (*Log, error) {
	l := &Log{MemoryStorage: raft.NewMemoryStorage(), name: files.Log}
	for _, write := range writes {
		l.applyToMemory(write)
	}
	l.hardState, _, _ = l.InitialState()
	snapshot, _ := l.Snapshot()
	var err error
	if l.file, err = createLogFile(fs, l.name, l.contentsFrom(snapshot)); err != nil {
		return nil, fmt.Errorf("writing %s: %w", l.name, err)
	}
	if l.recoveryPoint, err = openRecoveryPoint(fs, files.RecoveryPoint, l.syncedSequence); err != nil {
		l.file.Release()
		return nil, fmt.Errorf("writing %s: %w", files.RecoveryPoint, err)
	}
	l.lastSequence, l.snapshotIndex, l.snapshotSize = l.syncedSequence, snapshot.GetMetadata().GetIndex(), l.file.end
	return l, nil
}

// applyToMemory makes a write that is on disk visible to Raft.
func (l *Log) applyToMemory(write *pb.Message) {
	l.syncedSequence = max(l.syncedSequence, write.GetIndex())
	if !raft.IsEmptySnap(write.GetSnapshot()) {
		must(l.ApplySnapshot(write.GetSnapshot()))
	}
	must(l.Append(write.GetEntries()))
	if write.GetTerm() != 0 {
		// A write that was queued while the file was rewritten may have a commit index below the snapshot's,
		// with which Raft would refuse to start.
		first, _ := l.FirstIndex()
		must(l.SetHardState(&pb.HardState{Term: write.Term, Vote: write.Vote, Commit: new(max(write.GetCommit(), first-1))}))
	}
}

// contentsFrom gives one write that holds the snapshot, the hard state and all later entries.
func (l *Log) contentsFrom(snapshot *pb.Snapshot) *pb.Message {
	hard, _, _ := l.InitialState()
	index := snapshot.GetMetadata().GetIndex()
	write := &pb.Message{Snapshot: snapshot, Term: new(hard.GetTerm()), Vote: new(hard.GetVote()), Commit: new(hard.GetCommit())}
	write.Index = new(l.syncedSequence)
	if last := l.LastStoredIndex(); last > index {
		var err error
		write.Entries, err = l.Entries(index+1, last+1, math.MaxUint64)
		must(err)
	}
	return write
}

func must(err error) {
	if err != nil {
		assert.Failf("the Raft entries in memory are not contiguous: %v", err)
	}
}

// LastStoredIndex is the index of the last entry on disk, or 0 in an empty log.
func (l *Log) LastStoredIndex() uint64 {
	last, _ := l.LastIndex() // memory cannot fail
	return last
}

// Tick times the write in progress, for WriteTicks and Stuck.
func (l *Log) Tick() {
	if l.jobRunning {
		l.jobTicks++
	}
}

// WriteTicks is how many ticks a write takes at present.
func (l *Log) WriteTicks() int { return max(l.jobTicks, l.lastJobTicks) }

// Writing reports that some write has yet to reach the MemoryStorage.
func (l *Log) Writing() bool { return len(l.queue) > 0 }

// Stuck reports that the disk is full, or that a write has taken more ticks than the limit.
func (l *Log) Stuck(limit int) bool { return l.diskFull || l.jobTicks > limit }

// Start hands the log over from the job that opened it to the event loop.
func (l *Log) Start(e env.Env, owner Owner, snapshotEntries int) {
	l.env, l.owner, l.snapshotEntries = e, owner, uint64(snapshotEntries)
}

// Write stores what a MsgStorageAppend holds, and then calls done, perhaps before it returns. Writes complete
// in order, and those that queue up share one fsync.
func (l *Log) Write(request *pb.Message, done func()) {
	mustSync := len(request.GetEntries()) > 0 || request.GetSnapshot() != nil
	if request.GetTerm() != 0 {
		assertHardStateFollows(l.hardState, request)
		// A new commit index alone needs no fsync, since it can be learnt again. It goes with the next frame.
		mustSync = mustSync || request.GetTerm() != l.hardState.GetTerm() || request.GetVote() != l.hardState.GetVote()
		l.hardState = &pb.HardState{Term: request.Term, Vote: request.Vote, Commit: request.Commit}
	}
	message := &pb.Message{
		Snapshot: request.GetSnapshot(), Entries: request.GetEntries(),
		Term: new(l.hardState.GetTerm()), Vote: new(l.hardState.GetVote()), Commit: new(l.hardState.GetCommit()),
	}
	if mustSync {
		l.lastSequence++
		message.Index = new(l.lastSequence)
	}
	l.queue = append(l.queue, pendingWrite{message, mustSync, done})
	l.startNextJob()
}

// assertHardStateFollows checks a new term and vote before they are stored. A node that went back on
// either could help elect two leaders in one term.
func assertHardStateFollows(old *pb.HardState, next *pb.Message) {
	if next.GetTerm() < old.GetTerm() {
		assert.Failf("the Raft term falls from %d to %d", old.GetTerm(), next.GetTerm())
	}
	if next.GetTerm() == old.GetTerm() && old.GetVote() != raft.None && next.GetVote() != old.GetVote() {
		assert.Failf("the vote in Raft term %d changes from %x to %x", old.GetTerm(), old.GetVote(), next.GetVote())
	}
}

// startNextJob starts a snapshot if one is due, and otherwise an append, unless a job is running.
func (l *Log) startNextJob() {
	for l.idle() && len(l.queue) > 0 && !l.queue[0].mustSync {
		l.completeWrites(1)
	}
	switch {
	case !l.idle():
	case l.snapshotDue():
		l.rewriteFromSnapshot()
	case len(l.queue) > 0:
		l.appendQueued()
	}
}

func (l *Log) snapshotDue() bool {
	applied := l.owner.Applied()
	return applied > l.snapshotIndex &&
		(applied-l.snapshotIndex >= l.snapshotEntries || l.replayCost >= maxReplayCost || l.file.end > 2*l.snapshotSize+maxGrowth)
}

// AddReplayCost counts the partitions that an entry changed. Every start must change them again until there is
// a snapshot.
func (l *Log) AddReplayCost(steps int) { l.replayCost += steps }

func (l *Log) idle() bool { return !l.jobRunning && !l.retryPending && !l.stopped }

// completeWrites takes the first writes off the queue, once they are on disk, and tells their callers.
func (l *Log) completeWrites(count int) {
	finished := l.queue[:count]
	l.queue = l.queue[count:]
	for _, write := range finished {
		if !l.stopped {
			l.applyToMemory(write.message)
			if commit, last := write.message.GetCommit(), l.LastStoredIndex(); commit > last {
				assert.Failf("the Raft commit index %d is above the last stored index %d", commit, last)
			}
			write.done()
		}
	}
}

// appendQueued stores all queued writes with one fsync, and then the recovery point.
func (l *Log) appendQueued() {
	var messages []*pb.Message
	for _, write := range l.queue {
		if write.mustSync {
			messages = append(messages, write.message)
		}
	}
	file, point, count, last := l.file, l.recoveryPoint, len(l.queue), l.lastSequence
	l.runJob(func(env.FS) error {
		if err := file.append(messages); err != nil {
			return err
		}
		return point.store(last)
	}, func(full bool) {
		if full {
			l.retryAfterDiskFull()
		} else {
			l.diskFull = false
			l.completeWrites(count)
		}
	})
}

func (l *Log) retryAfterDiskFull() {
	if !l.diskFull {
		l.env.Log.Warn("the disk is full, so this node's metadata cannot change until there is room")
	}
	l.diskFull, l.retryPending = true, true
	l.env.Clock.After(fullDiskPause, func() {
		l.retryPending = false
		l.startNextJob()
	})
}

// rewriteFromSnapshot compacts the log: it replaces the file with one that starts at a new snapshot.
func (l *Log) rewriteFromSnapshot() {
	snapshot := l.owner.Snapshot()
	contents, name, index := l.contentsFrom(snapshot), l.name, snapshot.GetMetadata().GetIndex()
	file := l.file
	l.runJob(func(fs env.FS) error { return file.replace(fs, name, contents) }, func(bool) {
		// If the disk was full, the old file stays in use until a snapshot is next due.
		l.snapshotIndex, l.snapshotSize, l.replayCost = index, l.file.end, 0
		// Some entries stay in memory, so that a follower which is a little behind needs no snapshot.
		if err := l.Compact(index - min(index, l.snapshotEntries/10)); !errors.Is(err, raft.ErrCompacted) {
			must(err)
		}
	})
}

// runJob runs a disk job and then done. After any error but a full disk, it stops the log instead.
func (l *Log) runJob(job func(env.FS) error, done func(full bool)) {
	var err error
	l.jobRunning = true
	l.env.Disk.Run(func(fs env.FS) { err = job(fs) }, func() {
		l.jobRunning, l.jobTicks, l.lastJobTicks = false, 0, l.jobTicks
		switch {
		case l.onClosed != nil:
			l.Close(l.onClosed)
		case err != nil && !errors.Is(err, errDiskFull):
			l.stopped = true
			l.owner.Failed(fmt.Errorf("writing %s: %w", l.name, err))
		default:
			done(err != nil)
			l.startNextJob()
		}
	})
}

// Close drops the writes that have not begun, and calls done when no job is
// running, perhaps before it returns.
func (l *Log) Close(done func()) {
	l.stopped, l.onClosed = true, done
	if !l.jobRunning {
		l.file.Release()
		l.recoveryPoint.Release()
		done()
	}
}
