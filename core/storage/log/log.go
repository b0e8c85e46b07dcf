package log

import (
	"errors"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/logstate"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/segment"
)

// These types appear in the log's own API, so that its callers need no other package.
type (
	// Damage is the error of a log whose files no longer hold what was stored in them.
	Damage = segment.Damage
	// EpochEntry says where a leader epoch's first batch begins.
	EpochEntry = logstate.EpochEntry
	// TimestampAndOffset is the record that a look-up by time arrived at.
	TimestampAndOffset = segment.TimestampAndOffset
	// Evidence is what a node tells the controller of its data folder.
	Evidence = checkpoint.Evidence
)

// MaxOffset is past the end of any log.
const MaxOffset = segment.MaxOffset

// ErrChanged says that the log changed under a reader, who should look again.
var ErrChanged = errors.New("the log changed during the read")

// Watcher hears what happens to a log. It is never called from inside one of
// the log's methods.
type Watcher interface {
	// Changed says that Ready, LogStartOffset, LogEndOffset, DurableEndOffset or
	// FirstDirtyOffset may have changed.
	Changed()
	// Failed says that a write, an fsync or recovery went wrong, or that [Damage] was
	// found. The log is then out of service until Reopen or TruncateFullyAndStartAt.
	Failed(err error)
}

// Log is one partition's records, like Kafka's UnifiedLog. All its methods belong on the loop,
// and all but Ready, Configure, Reopen and TruncateFullyAndStartAt need it to be ready.
// The invariant on its offsets is at [offsets].
type Log struct {
	manager   *Manager
	partition ids.Partition
	topic     string
	path      string
	config    *settings.Topic
	watcher   Watcher

	// segments is in order, and each begins where the one before ends. The last
	// is the active one. It may be empty, and then has no file.
	segments []*segment.Segment
	// state covers every batch that was appended, written or not.
	state   logstate.State
	offsets offsets
	// entry is the log's part of the next checkpoint.
	entry *checkpoint.Entry
	// pointSlot is the first of its two slots in the recovery-points file, or 0 until it has them.
	// pointDue says that its recovery point is waiting to be written to the second.
	pointSlot int
	pointDue  bool
	// caching is its topic's place in the manager's list, while write.caching is set.
	caching *cachingTopic
	// changingSealed says that retention, the cleaner or an index's rewrite is changing
	// sealed segments' files. Only one of them may at a time.
	changingSealed bool
	// scrubRequested says that a scrub begun by ScrubSegmentAt is running.
	scrubRequested bool

	// Each of these owns one part of the log's work, and the state for it.
	lifecycle lifecycle
	loader    loader
	reader    reader
	writer    writer
	syncer    syncer
	frames    frames
	retention retention
	cleaner   cleaner
}

// Configure changes the topic's settings.
func (l *Log) Configure(config *settings.Topic) {
	l.config = config
	l.manager.caching.register(l)
	if l.Ready() {
		l.syncer.restartFlushTimer()
		l.lifecycle.runSoon(l.maybeAdvanceLogEndOffset)
	}
}

// Path is the log's folder within the data folder.
func (l *Log) Path() string { return l.path }

// Size is the number of bytes in all the segments' files.
func (l *Log) Size() int64 { return segment.TotalSize(l.segments) }

// ProducerState is the state of producers and transactions, up to NextOffset.
func (l *Log) ProducerState() *producerstate.State { return l.state.Producers() }

// LatestEpoch is the leader epoch of the last batch, or NoEpoch.
func (l *Log) LatestEpoch() ids.LeaderEpoch { return l.state.LatestEpoch() }

// EndOffsetForEpoch returns the largest epoch at or below the given one that has a batch
// here, or NoEpoch, and the offset at which the next epoch begins or the log ends (KIP-101).
func (l *Log) EndOffsetForEpoch(epoch ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	return l.state.EndOffsetForEpoch(epoch)
}

// EpochForOffset is the epoch of the last batch that begins at or before the offset, or NoEpoch.
func (l *Log) EpochForOffset(offset ids.Offset) ids.LeaderEpoch {
	return l.state.EpochForOffset(offset)
}

// Contents is how much a log holds, or held before it was damaged. Elections compare replicas by it.
type Contents struct {
	LogStartOffset, HighWatermark, LogEndOffset ids.Offset
	// Epochs are the leader epochs from that of the last batch below the high watermark on.
	Epochs []EpochEntry
}

// Contents describes the log. Of one that is out of service it gives what it was known to hold.
func (l *Log) Contents() Contents {
	e := l.entry
	if !l.Ready() {
		return Contents{e.LogStartOffset, e.HighWatermark, e.RecoveryPoint, []EpochEntry{{Epoch: e.SyncedEpochPlusOne - 1, StartOffset: e.RecoveryPoint - 1}}}
	}
	return Contents{l.offsets.logStart, e.HighWatermark, l.offsets.logEnd, l.state.EpochsFrom(e.HighWatermark)}
}

// Repaired reports that quipu log repair has given up some of the log's records. That
// holds until the log starts over, or AcceptRepair is called.
func (l *Log) Repaired() bool { return l.entry.Repaired }

// AcceptRepair says that no replica has a better log than this repaired one.
func (l *Log) AcceptRepair() {
	l.entry.Repaired = false
	l.manager.checkpointer.saveLater()
}

func (l *Log) activeSegment() *segment.Segment { return l.segments[len(l.segments)-1] }

func (l *Log) segmentFor(offset ids.Offset) *segment.Segment {
	return l.segments[segment.Find(l.segments, offset)]
}

func (l *Log) dir(fs env.FS) segment.Dir {
	return segment.Dir{FS: fs, Guard: l.manager.guard, Path: l.path}
}

func (l *Log) now() int64 { return l.manager.env.Clock.Wall() }

// updateSealedSize notes the size of the sealed segments for the checkpoint.
func (l *Log) updateSealedSize() {
	n := 0
	for l.segments[n].Sealed() {
		n++
	}
	l.entry.SealedEnd, l.entry.SealedBytes = l.segments[n].Base(), segment.TotalSize(l.segments[:n])
}

// closeFiles closes the segments' files.
func (l *Log) closeFiles() {
	for _, s := range l.segments {
		l.manager.cache.Evict(s)
	}
}

// stopTimer stops a timer that may not be running.
func stopTimer(timer *env.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}
