package log

import (
	"errors"
	"fmt"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

// fsyncErrorIsFinal: a sync that has failed is not tried again. The kernel has
// by then given up on the pages and marked them clean, so a second try succeeds
// with nothing written, and the log believes in data that the disk never got.
var fsyncErrorIsFinal = guard.NewRule(24, "fsync-error-is-final", `PostgreSQL's "fsyncgate"`)

var markSyncFailed = guard.NewMark("log: a sync failed")

// errSyncFailed is in the error of a segment's failed sync.
var errSyncFailed = errors.New("the disk may have lost recent writes")

// replayBytes is how much of a segment is quicker to read at the next start
// than to write a bookmark for.
const replayBytes = 64 << 10

// A running log gets a bookmark on disk once this many bytes have followed the
// last for this long. Without one, a start after a crash would read every log's
// last segment: for many logs, all that they hold. Linux writes pages out after
// the same time, so the sync adds little.
const (
	unmarkedBytes = 1 << 20
	unmarkedTime  = 30 * time.Second
)

// closed is a segment that takes no more batches, with the state at its end.
type closed struct {
	segment *segment
	state   *snapshot
}

// syncer makes a log's written batches durable, one job at a time, beside the
// writer. A job takes all that is written when it starts: that is group commit.
type syncer struct {
	log     *Log
	running bool
	// wanted is an offset below which all is to be synced.
	wanted ids.Offset
	// timer is for the background sync under write.caching. It runs only while something is unsynced.
	timer env.Timer
	// unsealed are the closed segments that still need their sync, their index
	// and the snapshot after them.
	unsealed []closed
	// newNames says that a segment's name may not be durable, and rooted that
	// the folder's own name is.
	newNames, rooted bool
	// saved is the last bookmark that was written to disk.
	saved *bookmark
	// markTimer runs while much follows that one. markDue says that it has run out.
	markTimer env.Timer
	markDue   bool
	// stalled says that there was no room for a seal. The next check tries again.
	stalled bool
	// doubts are what recovery has left to be written again.
	doubts []doubt
	// failed says that a sync has failed since the last recovery.
	failed bool
	// job is the running one. It is used again, so that a steady stream of syncs allocates nothing.
	job *flush
}

// flush is the input and the result of one job.
type flush struct {
	segments []unsynced
	names    bool
	// seals are closed segments' indexes, each with the snapshot that follows.
	seals    []bookmark
	bookmark *bookmark
	// point is where the log is synced afterwards, if there are any segments.
	point pointWrite
	// sealed is the result: how many of the seals there was room for.
	sealed int
	err    error

	// Method values, made once.
	jobFunc  func(env.FS)
	doneFunc func()
}

type unsynced struct {
	base ids.Offset
	file env.File // nil if it is not open
}

func (y *syncer) armTimer() {
	l := y.log
	if y.timer == nil && l.serving && l.caches() && l.written > max(l.progress.RecoveryPoint, y.wanted) {
		y.timer = l.store.env.Clock.After(time.Duration(min(l.config.FlushMs, cachingTime.Milliseconds()))*time.Millisecond, func() {
			y.timer = nil
			y.want(l.written)
		})
	}
	if y.markTimer == nil && l.serving && y.worthMarking() {
		y.markTimer = l.store.env.Clock.After(unmarkedTime, y.mark)
	}
}

// worthMarking reports that a start would read much of the active segment.
func (y *syncer) worthMarking() bool {
	s := y.log.active()
	unmarked := s.End.Position
	if y.saved != nil && y.saved.base() == s.base {
		unmarked -= y.saved.End.Position
	}
	return unmarked >= max(unmarkedBytes, int64(y.log.producers.Len())*bookmarkBytesPerProducer)
}

func (y *syncer) mark() {
	if y.markTimer = nil; y.worthMarking() {
		y.log.writer.placeBookmark()
		y.markDue = true
		y.startIfDue()
	}
}

// savable is the latest bookmark, if all before it is written and it is not on disk.
func (y *syncer) savable() *bookmark {
	if b := y.log.writer.bookmarks[1]; b != nil && b != y.saved && !y.stalled && b.End.Offset <= y.log.written {
		return b
	}
	return nil
}

// want has all below an offset synced.
func (y *syncer) want(offset ids.Offset) {
	y.wanted = max(y.wanted, offset)
	y.startIfDue()
}

func (y *syncer) startIfDue() {
	l := y.log
	if y.running {
		return
	}
	if len(y.doubts) > 0 {
		y.dispelDoubts()
		return
	}
	behind := int64(l.written - l.progress.RecoveryPoint)
	all := behind >= l.config.FlushMessages || behind > 0 && (!l.caches() || y.wanted > l.progress.RecoveryPoint) || y.markDue && y.savable() != nil
	if all || y.sealable() > 0 {
		y.start(all)
	}
}

// sealable counts the closed segments that are written to their end.
func (y *syncer) sealable() (n int) {
	for !y.stalled && n < len(y.unsealed) && y.unsealed[n].segment.End.Offset <= y.log.written {
		n++
	}
	return n
}

// finish syncs everything, and leaves a bookmark for the next start.
func (y *syncer) finish() {
	l := y.log
	if l.active().End.Position-l.writer.bookmarked() > replayBytes {
		l.writer.placeBookmark()
	}
	if l.written > l.progress.RecoveryPoint || len(y.unsealed) > 0 || l.writer.bookmarks[1] != y.saved && l.writer.bookmarks[1] != nil {
		y.start(true)
	}
}

// start syncs the closed segments, or all.
func (y *syncer) start(all bool) {
	l := y.log
	y.running = true
	if !y.rooted {
		l.await(&l.store.rootSync, func(err error) {
			if y.rooted = err == nil; y.rooted && l.failure == nil {
				y.start(all)
			} else {
				y.done(nil, err)
			}
		})
		return
	}
	y.prepare(all)
	l.busy++
	l.store.env.Disk.Run(y.job.jobFunc, y.job.doneFunc)
}

// freshJob empties the log's job for its next use.
func (y *syncer) freshJob() *flush {
	if l := y.log; y.job == nil {
		job := new(flush)
		job.jobFunc = func(fs env.FS) { job.err = job.perform(l.folder(fs)) }
		job.doneFunc = func() {
			l.syncer.done(job, job.err)
			l.finished()
		}
		y.job = job
	}
	*y.job = flush{segments: emptied(y.job.segments), jobFunc: y.job.jobFunc, doneFunc: y.job.doneFunc}
	return y.job
}

func (y *syncer) prepare(all bool) {
	l, job := y.log, y.freshJob()
	job.names, y.newNames = y.newNames, false
	var upTo ids.Offset
	for _, c := range y.unsealed[:y.sealable()] {
		job.seals = append(job.seals, bookmark{c.segment.index, c.state})
		upTo = c.state.Offset
	}
	if all {
		upTo = l.written
		if b := y.savable(); b != nil {
			job.bookmark, y.saved, y.markDue = b, b, false
		}
	}
	var last summary
	for _, s := range l.segments[l.find(l.progress.RecoveryPoint):] {
		if s.base >= upTo || l.progress.RecoveryPoint >= upTo {
			break
		}
		if s.file != nil {
			s.file.Retain()
		}
		job.segments, last = append(job.segments, unsynced{s.base, s.file}), s.written
	}
	if len(job.segments) > 0 {
		job.point = l.store.points.prepare(l)
		job.point.Synced, job.point.Chain, job.point.NextEpoch = last.End.Offset, last.Chain, l.EpochForOffset(last.End.Offset-1)+1
	}
}

func (job *flush) perform(f folder) (err error) {
	for _, s := range job.segments {
		if err == nil {
			err = f.syncSegment(s.base, s.file)
		}
		if s.file != nil {
			s.file.Release()
		}
	}
	if err == nil && job.names {
		err = f.sync()
	}
	if err != nil {
		return err
	}
	// The batches are safe now. The rest can wait if the disk is full.
	if err := job.seal(f); err != nil && !errors.Is(err, env.ErrNoSpace) {
		return err
	}
	// This comes last. After an error the loop does not raise its own recovery point,
	// and so would not know to void this one before a truncation.
	job.point.perform()
	return nil
}

func (job *flush) seal(f folder) error {
	for _, seal := range job.seals {
		if err := f.writeIndex(bookmark{index: seal.index}); err != nil {
			return err
		}
		if err := f.writeSnapshot(seal.state); err != nil {
			return err
		}
		job.sealed++
	}
	if job.bookmark == nil {
		return nil
	}
	return f.writeIndex(*job.bookmark)
}

// syncSegment syncs a segment, which it opens if file is nil.
func (f folder) syncSegment(base ids.Offset, file env.File) error {
	if file == nil {
		return f.with(base, func(file env.File) error { return f.syncSegment(base, file) })
	}
	err := file.Sync()
	if err != nil && !f.guard.Holds(fsyncErrorIsFinal) {
		err = file.Sync()
	}
	if err == nil {
		return nil
	}
	f.guard.Reach(markSyncFailed)
	// The mark has the next process mend this before it serves. This one remembers without it.
	_ = f.markUnsettled()
	return fmt.Errorf("syncing %s: %w: %w", f.file(base, logSuffix), err, errSyncFailed)
}

func (y *syncer) done(job *flush, err error) {
	l := y.log
	y.running = false
	if err != nil {
		y.noteFailure(err)
		l.fail(err)
	}
	if err != nil || job == nil {
		return
	}
	for _, c := range y.unsealed[:job.sealed] {
		c.segment.sealed = true
		l.store.cache.use(c.segment, nil)
	}
	clear(y.unsealed[:job.sealed])
	y.unsealed = y.unsealed[job.sealed:]
	y.stalled = y.stalled || job.sealed < len(job.seals)
	job.seals, job.bookmark = nil, nil // they hold indexes and producers
	if len(job.segments) > 0 {
		l.progress.RecoveryPoint, l.progress.Chain, l.progress.NextEpoch = job.point.Synced, job.point.Chain, job.point.NextEpoch
		l.store.points.written()
		l.store.checkpoint.touch()
	}
	l.retention.advance()
	l.moveEnd()
}

// noteFailure remembers a failed sync: for this log's next recovery, and so that
// the node's stop does not count as clean.
func (y *syncer) noteFailure(err error) {
	if errors.Is(err, errSyncFailed) {
		y.failed, y.log.store.unclean = true, err
	}
}
