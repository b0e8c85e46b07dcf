package log

import (
	"fmt"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

const (
	// midSnapshotBytes is how far apart the active segment's mid-segment snapshots are
	// in memory, and so about how much a truncation has to read again.
	midSnapshotBytes = 32 << 20
	// midSnapshotBytesPerProducer spreads them out when the producer state is large to copy.
	midSnapshotBytesPerProducer = 4 << 10
)

var (
	markRolled    = guard.NewMark("log: a segment was closed")
	markCopiedGap = guard.NewMark("log: a follower copied a gap")
)

// AppendAsLeader gives a batch its offsets and leader epoch, and has it written. The log
// keeps b.Bytes, but not b, until it calls release, which may be nil. It does so exactly
// once, also if the write fails. Success shows as LogEndOffset passing the batch.
func (l *Log) AppendAsLeader(b *record.Batch, epoch ids.LeaderEpoch, release func()) {
	if !l.Ready() {
		assert.Failf("%s: a leader appends to a log that is not ready", l.path)
	}
	b.Assign(l.NextOffset(), epoch)
	w := &l.writer
	w.append(b, l.now())
	if b.LogAppendTime() {
		w.queued.needCRC = append(w.queued.needCRC, *b)
	}
	w.submit(release)
}

// AppendAsFollower appends a leader's batches as they are. If their offsets or epochs
// go back it appends none. Either way release is called as for AppendAsLeader.
func (l *Log) AppendAsFollower(batches []record.Batch, release func()) error {
	w := &l.writer
	lastGap, err := l.checkFollowerBatches(batches)
	if err != nil || len(batches) == 0 {
		if release != nil {
			l.manager.env.Clock.Soon(release)
		}
		return err
	}
	w.appendAtOffsets(batches, lastGap)
	w.queued.busyFollower = len(batches) > 1
	w.submit(release)
	return nil
}

// appendAtOffsets appends batches that have passed checkFollowerBatches.
func (w *writer) appendAtOffsets(batches []record.Batch, lastGap ids.Offset) {
	if lastGap > w.gapsBelow {
		w.allowGapsBelow(lastGap)
	}
	now := w.log.now()
	for i := range batches {
		w.append(&batches[i], now)
	}
}

// checkFollowerBatches makes sure that batches can follow the log's last, and returns
// where the last gap among them ends.
func (l *Log) checkFollowerBatches(batches []record.Batch) (lastGap ids.Offset, err error) {
	if !l.Ready() {
		return 0, ErrChanged
	}
	next, epoch := l.NextOffset(), l.LatestEpoch()
	for i := range batches {
		b := &batches[i]
		if b.BaseOffset < next || b.NextOffset() <= b.BaseOffset || b.LeaderEpoch < epoch {
			return 0, fmt.Errorf("a batch at offset %d of leader epoch %d cannot follow offset %d of epoch %d", b.BaseOffset, b.LeaderEpoch, next-1, epoch)
		}
		if b.BaseOffset > next {
			lastGap = b.BaseOffset
		}
		if _, imported := b.SourceEpoch(); imported && b.Sparse() { // no compaction will tell ReadNonEmpty of this one
			lastGap = b.NextOffset()
		}
		next, epoch = b.NextOffset(), b.LeaderEpoch
	}
	return lastGap, nil
}

// writer gets a log's batches into its files, one job at a time. Appends fill one
// writeJob while the disk has the other. The two then change places, so a steady
// stream of appends allocates nothing.
type writer struct {
	log             *Log
	queued, running writeJob
	// active says that a write is running, or will start in this turn.
	active bool
	// awaitedCheckpoints counts those that the queued write has to wait for, and
	// gapsBelow is what the last of them allows.
	awaitedCheckpoints int
	gapsBelow          ids.Offset
	hasDir             bool
	// midSnapshots are the active segment's last two, oldest first, so that one of them
	// is never in the part that a truncation is likely to take.
	midSnapshots [2]*segment.MidSnapshot

	// Method values, made once.
	startFunc, doneFunc func()
	jobFunc             func(env.FS)
}

// writeJob is the input and the result of one write.
type writeJob struct {
	parts   []segmentWrite
	buffers [][]byte
	bytes   int
	// needCRC are the batches that the leader has stamped with its time. Their CRCs
	// are computed in the job, since that reads every byte.
	needCRC  []record.Batch
	releases []func()
	makeDir  bool
	// writeBack says that the segment is about to be synced, and that an earlier fsync keeps that from beginning.
	writeBack bool
	// busyFollower is as in [wal.Frame].
	busyFollower bool
	err          error
}

// segmentWrite is the share of a writeJob that goes to one segment.
type segmentWrite struct {
	segment  *segment.Segment // for the loop only
	base     ids.Offset
	position int64
	buffers  int
	// after is what the file holds once this is written.
	after segment.Summary
	// file is a reference of its own. The job opens the file if it is nil.
	file env.File
}

// createsFile reports whether this is the segment's first write.
func (p *segmentWrite) createsFile() bool { return p.position == 0 }

func (w *writer) init(l *Log) {
	w.log, w.startFunc, w.doneFunc = l, w.startWrite, w.completeWrite
	w.jobFunc = func(fs env.FS) { w.running.err = w.running.run(l.dir(fs)) }
}

// append gives a batch its place in the log's state, in a segment and in the queued write.
func (w *writer) append(b *record.Batch, now int64) {
	l, q := w.log, &w.queued
	s := l.activeSegment()
	if size := s.End().Position; size > 0 && (size+int64(b.Size) > l.config.SegmentBytes || w.activeSegmentIsOld(now)) {
		s = w.roll()
	}
	if len(q.parts) == 0 || q.parts[len(q.parts)-1].segment != s {
		q.parts = append(q.parts, segmentWrite{segment: s, base: s.Base(), position: s.End().Position})
	}
	l.state.Append(b, now)
	s.Append(&b.Header, l.config.IndexIntervalBytes, now)
	p := &q.parts[len(q.parts)-1]
	p.buffers, p.after = p.buffers+1, s.Summary()
	q.buffers, q.bytes = append(q.buffers, b.Bytes), q.bytes+len(b.Bytes)
	l.manager.space.spend(int64(b.Size))

	if w.bytesSinceMidSnapshot() >= max(midSnapshotBytes, int64(l.ProducerState().Len())*midSnapshotBytesPerProducer) {
		w.takeMidSnapshot()
	}
}

// allowGapsBelow holds the queued write back until the checkpoint allows a gap that an import or
// the leader's compaction has left. Recovery would otherwise take the gap for damage.
func (w *writer) allowGapsBelow(offset ids.Offset) {
	l := w.log
	l.manager.guard.Cover(markCopiedGap)
	w.gapsBelow, l.entry.GapsBelow = offset, max(offset, l.entry.GapsBelow)
	w.awaitedCheckpoints++
	l.lifecycle.awaitCheckpoint(func(err error) {
		w.awaitedCheckpoints--
		if err != nil {
			l.lifecycle.fail(err)
		}
		w.scheduleWrite()
	})
}

func (w *writer) submit(release func()) {
	if release != nil {
		w.queued.releases = append(w.queued.releases, release)
	}
	w.scheduleWrite()
}

// scheduleWrite starts a write at the end of this turn, so that the turn's appends share it.
func (w *writer) scheduleWrite() {
	if !w.active && len(w.queued.parts) > 0 {
		w.active = true
		w.log.lifecycle.inFlight++
		w.log.manager.env.Clock.Soon(w.startFunc)
	}
}

func (w *writer) startWrite() {
	if w.awaitedCheckpoints > 0 || len(w.queued.parts) == 0 {
		w.active = false
		w.log.lifecycle.endWait()
		return
	}
	w.queued, w.running = w.running, w.queued
	w.running.makeDir = !w.hasDir
	w.running.writeBack = w.running.bytes > wal.MaxAppendBytes && w.log.syncer.running && !w.log.usesWriteCaching()
	for i := range w.running.parts {
		p := &w.running.parts[i]
		p.file = p.segment.RetainFile()
	}
	m := w.log.manager
	switch disk, groups := m.env.Disk.(env.ShortJobRunner); {
	case groups && w.running.isShort():
		disk.RunShort(w.jobFunc, w.doneFunc)
	case w.running.parts[0].file != nil:
		m.env.Disk.Run(w.jobFunc, w.doneFunc)
	default:
		m.opening.Acquire(1, func() {
			m.env.Disk.Run(w.jobFunc, func() {
				m.opening.Release(1)
				w.completeWrite()
			})
		})
	}
}

// isShort reports that the job is one small write to a file that is open.
func (job *writeJob) isShort() bool {
	return len(job.parts) == 1 && job.parts[0].file != nil && job.bytes <= wal.MaxAppendBytes
}

func (job *writeJob) run(d segment.Dir) error {
	for i := range job.needCRC {
		job.needCRC[i].UpdateCRC()
	}
	if job.makeDir {
		if err := d.FS.MakeFolder(d.Path); err != nil {
			return segment.WrapError("making", d.Path, err)
		}
	}
	buffers := job.buffers
	for i := range job.parts {
		p := &job.parts[i]
		if err := p.write(d, buffers[:p.buffers]); err != nil {
			return segment.WrapError("writing", d.File(p.base, segment.LogSuffix), err)
		}
		if file, can := p.file.(env.Writebacker); can && job.writeBack {
			file.StartWriteback(p.position, p.after.End.Position-p.position)
		}
		buffers = buffers[p.buffers:]
		if i < len(job.parts)-1 {
			// With tiny segments a write has many parts. They must not all stay open.
			p.file.Release()
			p.file = nil
		}
	}
	return nil
}

func (p *segmentWrite) write(d segment.Dir, buffers [][]byte) error {
	if p.file == nil {
		open := d.FS.Open
		if p.createsFile() {
			open = d.FS.Create
		}
		file, err := open(d.File(p.base, segment.LogSuffix))
		if err != nil {
			return err
		}
		p.file = file
	}
	return p.file.WriteAt(p.position, buffers...)
}

// completeWrite advances the log end offset past a write, or fails the log. A small write then
// goes to the write-ahead log. For any other, endWait starts the segment's fsync.
func (w *writer) completeWrite() {
	l, job, from := w.log, &w.running, w.log.offsets.written
	if job.makeDir {
		l.manager.dirs[l.partition] = l.path
	}
	for i := range job.parts {
		p := &job.parts[i]
		l.manager.cache.Use(p.segment, p.file)
		if job.err == nil {
			p.segment.SetWritten(p.after)
			l.offsets.written, w.hasDir = p.after.End.Offset, true
			if p.createsFile() {
				l.syncer.noteNewFile()
			}
		}
	}
	if job.err != nil {
		l.manager.space.measure()
		l.lifecycle.fail(job.err)
	} else if !l.frames.append(job, from) {
		l.syncer.noteUnframed(l.offsets.written)
	}
	job.releaseBuffers()
	l.syncer.startTimers()
	l.maybeAdvanceLogEndOffset()
	w.active = false
	w.scheduleWrite()
	l.lifecycle.endWait()
}

// dropQueued gives back the buffers that a failed log will never write.
func (w *writer) dropQueued() { w.queued.releaseBuffers() }

// releaseBuffers tells the owners of the buffers, and empties the job for its next use.
func (job *writeJob) releaseBuffers() {
	for _, release := range job.releases {
		release()
	}
	*job = writeJob{parts: emptied(job.parts), buffers: emptied(job.buffers), needCRC: emptied(job.needCRC), releases: emptied(job.releases)}
}

func emptied[T any](items []T) []T {
	clear(items)
	return items[:0]
}

// activeSegmentIsOld applies segment.ms. The cleaner leaves the active segment alone,
// so max.compaction.lag.ms limits its age too (KIP-354).
func (w *writer) activeSegmentIsOld(now int64) bool {
	s, config := w.log.activeSegment().Summary(), w.log.config
	age := now - s.FirstAppendTime
	return s.End.Position > 0 && (age >= config.SegmentMs || config.Compact && age >= config.MaxCompactionLagMs)
}

// rollIfOld closes a quiet log's active segment, which no append would.
func (w *writer) rollIfOld(now int64) {
	if w.activeSegmentIsOld(now) {
		w.roll()
		w.log.syncer.maybeSync()
	}
}

// roll closes the active segment. The next begins exactly where it ends, even if
// its first batch comes after a gap: so recovery can tell when a tail is missing.
func (w *writer) roll() *segment.Segment {
	l := w.log
	l.manager.guard.Cover(markRolled)
	l.syncer.sealLater(segment.Closed{Segment: l.activeSegment(), State: l.state.Snapshot()})
	l.segments = append(l.segments, segment.New(l.NextOffset()))
	w.midSnapshots = [2]*segment.MidSnapshot{}
	return l.activeSegment()
}

func (w *writer) latestMidSnapshot() *segment.MidSnapshot { return w.midSnapshots[1] }

func (w *writer) bytesSinceMidSnapshot() int64 {
	size := w.log.activeSegment().End().Position
	if mid := w.latestMidSnapshot(); mid != nil {
		size -= mid.End.Position
	}
	return size
}

func (w *writer) takeMidSnapshot() {
	w.midSnapshots = [2]*segment.MidSnapshot{w.midSnapshots[1], {Index: w.log.activeSegment().Index(), State: w.log.state.Snapshot()}}
}

// resetAfterRecovery starts the writer on a recovered log. mid may be nil.
func (w *writer) resetAfterRecovery(mid *segment.MidSnapshot) {
	w.midSnapshots, w.gapsBelow, w.hasDir = [2]*segment.MidSnapshot{nil, mid}, 0, w.log.Size() > 0
}
