package log

import (
	"errors"
	"sort"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
)

// Watcher hears what happens to a log. It is never called from inside one of
// the log's methods.
type Watcher interface {
	// Changed says that Ready, Start, End, DurableEndOffset or Cleaned may have changed.
	Changed()
	// Failed says that a write, a sync or recovery went wrong, or that [Damage]
	// was found. The log is then out of service until Reopen or TruncateFullyAndStartAt.
	Failed(err error)
}

// ErrStale says that the log changed under a reader, who should look again.
var ErrStale = errors.New("the log changed during the read")

// Log is one partition's records. All its methods belong on the loop, and all
// but Ready, Configure, Reopen and TruncateFullyAndStartAt need it to be ready.
type Log struct {
	store     *Manager
	partition ids.Partition
	topic     string
	path      string
	config    *settings.Topic
	watcher   Watcher

	state
	// segments is in order, and each begins where the one before ends. The last
	// is the active one. It may be empty, and then has no file.
	segments []*segment
	// start is the first offset that consumers may read. written follows the last
	// batch that has reached a file. end and durableEnd are End and DurableEndOffset.
	start, written, end, durableEnd ids.Offset
	// progress is this log's entry in the store's checkpoint.
	progress *progress
	// slot is its place among the recovery points, once it has one.
	slot *int
	// caching is its topic's entry in the store's list, while its settings ask for that.
	caching *cachingTopic
	// suspected says that a scrub begun by Suspect is running.
	suspected bool

	scheduler
	writer    writer
	syncer    syncer
	reader    reader
	retention retention
	cleaner   cleaner
}

// Ready reports whether the log is in service: not recovering, truncating,
// failed or closed.
func (l *Log) Ready() bool { return l.serving }

// Configure changes the topic's settings.
func (l *Log) Configure(config *settings.Topic) {
	l.config = config
	l.store.caching.follow(l)
	if l.serving {
		stop(&l.syncer.timer)
		l.syncer.armTimer()
		l.soon(l.moveEnd)
	}
}

// Path is the log's folder within the data folder.
func (l *Log) Path() string { return l.path }

// LogStartOffset is the first offset that consumers may read.
func (l *Log) LogStartOffset() ids.Offset { return l.start }

// OldestBaseOffset is where the oldest segment begins, at or before Start. A follower that
// starts over copies from here, because the oldest snapshot is here.
func (l *Log) OldestBaseOffset() ids.Offset { return l.segments[0].base }

// LogEndOffset follows the last batch that is written, or with flush.messages=1, synced.
// Only what lies below it may be copied by followers, or acknowledged with acks=1.
func (l *Log) LogEndOffset() ids.Offset { return l.end }

// DurableEndOffset follows the last batch that is synced, or under write.caching, written.
// Only what lies below it counts as held by this replica, and so may be committed.
func (l *Log) DurableEndOffset() ids.Offset { return l.durableEnd }

// Size is the number of bytes that all segments' files hold.
func (l *Log) Size() int64 { return sizeOf(l.segments) }

// HighWatermark is the high watermark. After a restart it may be a few seconds old.
func (l *Log) HighWatermark() ids.Offset { return l.progress.HighWatermark }

// AdvanceHighWatermark raises the high watermark, though not past End.
func (l *Log) AdvanceHighWatermark(highWatermark ids.Offset) {
	if highWatermark = min(highWatermark, l.end); highWatermark > l.progress.HighWatermark {
		l.progress.HighWatermark = highWatermark
		l.producers.OnHighWatermarkAdvanced(highWatermark)
		l.store.checkpoint.touch()
	}
}

// LastStableOffset is the offset below which all is committed, and every transaction
// is decided by a committed marker. It is never below Start.
func (l *Log) LastStableOffset() ids.Offset {
	stable := l.progress.HighWatermark
	if first, open := l.producers.FirstUnstableOffset(); open {
		stable = min(stable, first)
	}
	return max(stable, l.start)
}

// GapsBelow is the offset past which no batch follows a gap. Compaction leaves
// gaps; any other is a damaged base offset, which a follower must not copy.
func (l *Log) GapsBelow() ids.Offset { return l.progress.GapsBelow }

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

// find returns the place of the segment that covers an offset, or -1.
func (l *Log) find(offset ids.Offset) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > offset }) - 1
}

func (l *Log) folder(fs env.FS) folder { return folder{fs, l.store.guard, l.path} }

func (l *Log) now() int64 { return l.store.env.Clock.Wall() }

// moveEnd lets others see what has been written or synced.
func (l *Log) moveEnd() {
	end, durableEnd := l.written, l.progress.RecoveryPoint
	if l.caches() {
		durableEnd = l.written
	} else if l.config.FlushMessages == 1 {
		end = l.progress.RecoveryPoint
	}
	if l.serving && (end > l.end || durableEnd > l.durableEnd) {
		l.end, l.durableEnd = max(end, l.end), max(durableEnd, l.durableEnd)
		l.changed()
	}
}

// measureSealed notes the size of the sealed segments for the checkpoint.
func (l *Log) measureSealed() {
	n := 0
	for l.segments[n].sealed {
		n++
	}
	l.progress.SealedEnd, l.progress.SealedBytes = l.segments[n].base, sizeOf(l.segments[:n])
}

func sizeOf(segments []*segment) (size int64) {
	for _, s := range segments {
		size += s.written.End.Position
	}
	return size
}
