package raftlog

import (
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/datadir"
)

const (
	// maxGrowth is how far the file may grow, beyond twice its first frame,
	// before it is written anew however few its entries are.
	maxGrowth = 16 << 20
	// maxReplayCost keeps a start short where small entries do much: each
	// registration of a node changes every one of its partitions.
	maxReplayCost = 100_000
	// fullDiskPause is the wait before another try on a full disk.
	fullDiskPause = time.Second
)

// Owner is whoever applies the log.
type Owner interface {
	// Applied is the index of the last entry applied.
	Applied() uint64
	// Snapshot is the state at that index.
	Snapshot() *pb.Snapshot
	// Failed says that a write has failed. The log does nothing more.
	Failed(error)
}

// Log is Raft's storage. What it shows through its MemoryStorage is on disk,
// except that the commit index there may trail.
type Log struct {
	*raft.MemoryStorage
	name          string
	file          *logFile
	recoveryPoint *recoveryPointFile
	// Writes that are synced are numbered, in their messages' Index. These are the
	// numbers of the last one asked for and of the last one on disk.
	lastSequence, syncedSequence uint64

	env   env.Env
	owner Owner
	// snapshotEntries is how many entries are applied between two snapshots.
	snapshotEntries uint64
	// snapshotIndex and snapshotSize tell where the file was last begun anew.
	snapshotIndex uint64
	snapshotSize  int64
	// replayCost is what has been charged since.
	replayCost int

	// hardState is the latest state that Raft has asked for.
	hardState  *pb.HardState
	queue      []pendingWrite
	jobRunning bool // a job is running
	// diskFull holds from a write that found no room until one succeeds, and paused between the tries.
	diskFull, retryPending bool
	// jobTicks counts the ticks since the running job began, and lastJobTicks those that the one before took.
	jobTicks, lastJobTicks int
	stopped                bool
	onClosed               func()
}

type pendingWrite struct {
	message *pb.Message
	// mustSync is false for a write that only waits for those before it.
	mustSync bool
	done     func()
}

// Files names a log's files.
type Files struct {
	Log string
	// RecoveryPoint holds the number of the last synced write. It belongs in another folder than the log.
	RecoveryPoint string
}

// New makes an empty log, in place of any files of those names. It belongs in a job.
func New(fs env.FS, files Files) (*Log, error) {
	// The point goes first, or after a crash it would call the new log short.
	p, err := openRecoveryPoint(fs, files.RecoveryPoint, 0)
	if err != nil {
		return nil, fmt.Errorf("writing %s: %w", files.RecoveryPoint, err)
	}
	p.Release()
	return replay(fs, files, nil)
}

// Open reads a log. Its error may be env.ErrNotExist or ErrDamaged. It belongs in a job.
func Open(fs env.FS, g *guard.Guard, files Files) (*Log, error) {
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
	// The first release numbers no write.
	if last < synced && (last > 0 || !datadir.FirstReleaseOpens(fs, ".")) && g.Holds(RecordEachSync) {
		return nil, fmt.Errorf("%s is %w: it was cut short, or replaced by an older copy", files.Log, ErrDamaged)
	}
	return replay(fs, files, writes)
}

// replay always writes the file anew. What was read may have come from the
// page cache alone, after a crash or a failed sync, and is about to be relied on.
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

// applyToMemory does to the memory what a write has done to the file.
func (l *Log) applyToMemory(write *pb.Message) {
	l.syncedSequence = max(l.syncedSequence, write.GetIndex())
	if !raft.IsEmptySnap(write.GetSnapshot()) {
		must(l.ApplySnapshot(write.GetSnapshot()))
	}
	must(l.Append(write.GetEntries()))
	if write.GetTerm() != 0 {
		// A write that waited while the file was begun anew may know less than the snapshot.
		first, _ := l.FirstIndex()
		must(l.SetHardState(&pb.HardState{Term: write.Term, Vote: write.Vote, Commit: new(max(write.GetCommit(), first-1))}))
	}
}

// contentsFrom gives one write that holds the snapshot and all that follows it.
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
		panic(fmt.Sprintf("raftlog: the entries in memory do not line up: %v", err))
	}
}

// LastStoredIndex is the index of the last entry on disk, or 0 in an empty log.
func (l *Log) LastStoredIndex() uint64 {
	last, _ := l.LastIndex() // memory cannot fail
	return last
}

// Tick counts time against a write that is under way.
func (l *Log) Tick() {
	if l.jobRunning {
		l.jobTicks++
	}
}

// WriteTicks is how many ticks a write takes at present.
func (l *Log) WriteTicks() int { return max(l.jobTicks, l.lastJobTicks) }

// Stuck reports that the disk is full, or that a write has taken more ticks than the limit.
func (l *Log) Stuck(limit int) bool { return l.diskFull || l.jobTicks > limit }

// Start hands the log to the loop.
func (l *Log) Start(e env.Env, owner Owner, snapshotEntries int) {
	l.env, l.owner, l.snapshotEntries = e, owner, uint64(snapshotEntries)
}

// Write stores what a MsgStorageAppend holds, and then calls done, perhaps
// before it returns. Writes finish in order, and those that wait share a sync.
func (l *Log) Write(request *pb.Message, done func()) {
	mustSync := len(request.GetEntries()) > 0 || request.GetSnapshot() != nil
	if request.GetTerm() != 0 {
		// A new commit index alone can be learnt again. It goes with the next frame.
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

// startNextJob starts whatever is due, unless a job is running.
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

// AddReplayCost notes that applying an entry took this many steps, which every start
// must take again until there is a snapshot.
func (l *Log) AddReplayCost(steps int) { l.replayCost += steps }

func (l *Log) idle() bool { return !l.jobRunning && !l.retryPending && !l.stopped }

func (l *Log) completeWrites(count int) {
	finished := l.queue[:count]
	l.queue = l.queue[count:]
	for _, write := range finished {
		if !l.stopped {
			l.applyToMemory(write.message)
			write.done()
		}
	}
}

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

// rewriteFromSnapshot begins the file anew from a snapshot.
func (l *Log) rewriteFromSnapshot() {
	snapshot := l.owner.Snapshot()
	whole, name, index := l.contentsFrom(snapshot), l.name, snapshot.GetMetadata().GetIndex()
	file := l.file
	l.runJob(func(fs env.FS) error { return file.replace(fs, name, whole) }, func(bool) {
		// On a full disk the old file serves on, until a snapshot is next due.
		l.snapshotIndex, l.snapshotSize, l.replayCost = index, l.file.end, 0
		// Some entries stay in memory, so that a follower which is a little behind needs no snapshot.
		if err := l.Compact(index - min(index, l.snapshotEntries/10)); !errors.Is(err, raft.ErrCompacted) {
			must(err)
		}
	})
}

// runJob runs a job, and then done unless the job failed for good.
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
