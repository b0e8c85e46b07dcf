package log

import (
	"fmt"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

const (
	// bookmarkBytes is how far apart a segment's bookmarks are, and so about how
	// much a truncation has to read again.
	bookmarkBytes = 32 << 20
	// bookmarkBytesPerProducer spreads them out when the state is large to copy.
	bookmarkBytesPerProducer = 4 << 10
)

var (
	markRolled    = guard.NewMark("log: a segment was closed")
	markCopiedGap = guard.NewMark("log: a follower copied a gap")
)

// AppendAsLeader gives a leader's batch its offsets, and has it written. The log keeps
// b.Bytes, but not b, until it calls written, which may be nil. It does so
// exactly once, also if the write fails. Success shows as End passing the batch.
func (l *Log) AppendAsLeader(b *record.Batch, epoch ids.LeaderEpoch, written func()) {
	if !l.serving || epoch < l.LatestEpoch() {
		panic(fmt.Sprintf("log: append to %s in epoch %d, after epoch %d, with Ready %v", l.path, epoch, l.LatestEpoch(), l.serving))
	}
	b.Assign(l.assigned, epoch)
	w := &l.writer
	w.add(b, l.now())
	if b.LogAppendTime() {
		w.queued.reseal = append(w.queued.reseal, *b)
	}
	w.submit(written)
}

// AppendAsFollower appends a leader's batches as they are. If their offsets or epochs
// go back it appends none. Either way written is called as for Append.
func (l *Log) AppendAsFollower(batches []record.Batch, written func()) error {
	w := &l.writer
	lastGap, err := l.checkOrder(batches)
	if err != nil || len(batches) == 0 {
		if written != nil {
			l.store.env.Clock.Soon(written)
		}
		return err
	}
	if lastGap > w.gapsBelow {
		// Recovery would take the gap for damage, unless it is told first.
		l.store.guard.Reach(markCopiedGap)
		w.gapsBelow, l.progress.GapsBelow = lastGap, max(lastGap, l.progress.GapsBelow)
		w.holds++
		l.await(&l.store.checkpoint.sharedJob, w.release)
	}
	now := l.now()
	for i := range batches {
		w.add(&batches[i], now)
	}
	w.submit(written)
	return nil
}

// checkOrder makes sure that batches can follow the log's last, and returns
// where the last gap among them ends.
func (l *Log) checkOrder(batches []record.Batch) (lastGap ids.Offset, err error) {
	if !l.serving {
		return 0, ErrStale
	}
	next, epoch := l.assigned, l.LatestEpoch()
	for i := range batches {
		b := &batches[i]
		if b.BaseOffset < next || b.NextOffset() <= b.BaseOffset || b.LeaderEpoch < epoch {
			return 0, fmt.Errorf("a batch at offset %d of leader epoch %d cannot follow offset %d of epoch %d", b.BaseOffset, b.LeaderEpoch, next-1, epoch)
		}
		if b.BaseOffset > next {
			lastGap = b.BaseOffset
		}
		next, epoch = b.NextOffset(), b.LeaderEpoch
	}
	return lastGap, nil
}

// writer gets a log's batches into its files, one job at a time. Appends fill
// one write while the job holds the other. The two then change places, so a
// steady stream of appends allocates nothing.
type writer struct {
	log             *Log
	queued, running write
	// active says that a write is running, or will start in this turn.
	active bool
	// holds counts the checkpoints that the queued write has to wait for.
	holds int
	// gapsBelow is what the last of those checkpoints allows.
	gapsBelow ids.Offset
	// hasFolder says that the log's folder has been made.
	hasFolder bool
	// bookmarks are the active segment's last two, so that one of them is never
	// in the part that a truncation is likely to take.
	bookmarks [2]*bookmark

	// Method values, made once.
	startFunc, doneFunc func()
	jobFunc             func(env.FS)
}

// write is the input and the result of one job.
type write struct {
	parts   []part
	buffers [][]byte
	// reseal are the batches whose checksums are still to be computed.
	reseal     []record.Batch
	written    []func()
	makeFolder bool
	err        error
}

// part is the share of a write that goes to one segment.
type part struct {
	segment  *segment // for the loop only
	base     ids.Offset
	position int64
	buffers  int
	after    summary
	create   bool
	// file is a reference of the part's own. The job opens it if it is nil.
	file env.File
}

func (w *writer) init(l *Log) {
	w.log, w.startFunc, w.doneFunc, w.jobFunc = l, w.start, w.done, w.job
}

// add gives a batch its place in a segment and in the queued write.
func (w *writer) add(b *record.Batch, now int64) {
	l := w.log
	s := l.active()
	if s.End.Position > 0 && (s.End.Position+int64(b.Size) > l.config.SegmentBytes || w.tooOld(now)) {
		s = w.roll()
	}
	q := &w.queued
	if len(q.parts) == 0 || q.parts[len(q.parts)-1].segment != s {
		q.parts = append(q.parts, part{segment: s, base: s.base, position: s.End.Position, create: !s.exists})
		s.exists = true
	}
	l.apply(b, now)
	s.append(&b.Header, l.config.IndexIntervalBytes, now)
	p := &q.parts[len(q.parts)-1]
	p.buffers, p.after = p.buffers+1, s.summary
	q.buffers = append(q.buffers, b.Bytes)
	l.store.space.spend(int64(b.Size))

	if s.End.Position-w.bookmarked() >= max(bookmarkBytes, int64(l.producers.Len())*bookmarkBytesPerProducer) {
		w.placeBookmark()
	}
}

// bookmarked is the position of the active segment's last bookmark.
func (w *writer) bookmarked() int64 {
	if w.bookmarks[1] == nil {
		return 0
	}
	return w.bookmarks[1].End.Position
}

func (w *writer) placeBookmark() {
	s := w.log.active()
	w.bookmarks = [2]*bookmark{w.bookmarks[1], {index{s.summary, slices.Clip(s.entries)}, w.log.snapshot()}}
}

// tooOld reports whether the active segment has been open long enough. The
// cleaner leaves it alone, so a limit on compaction's lag limits its age too.
func (w *writer) tooOld(now int64) bool {
	s, config := w.log.active(), w.log.config
	age := now - s.Began
	return s.End.Position > 0 && (age >= config.SegmentMs || config.Compact && age >= config.MaxCompactionLagMs)
}

// rollIfOld closes a quiet log's segment, which no append would.
func (w *writer) rollIfOld(now int64) {
	if w.tooOld(now) {
		w.roll()
		w.log.syncer.startIfDue()
	}
}

// roll closes the active segment. The next begins exactly where it ends, even if
// its first batch comes after a gap: so recovery can tell when a tail is missing.
func (w *writer) roll() *segment {
	l := w.log
	l.store.guard.Reach(markRolled)
	l.syncer.unsealed = append(l.syncer.unsealed, closed{l.active(), l.snapshot()})
	l.segments = append(l.segments, newSegment(l.assigned))
	w.bookmarks = [2]*bookmark{}
	return l.active()
}

func (w *writer) submit(written func()) {
	if written != nil {
		w.queued.written = append(w.queued.written, written)
	}
	w.schedule()
}

func (w *writer) release(err error) {
	w.holds--
	if err != nil {
		w.log.fail(err)
	}
	w.schedule()
}

func (w *writer) schedule() {
	if !w.active && len(w.queued.parts) > 0 {
		w.active = true
		w.log.busy++
		w.log.store.env.Clock.Soon(w.startFunc)
	}
}

func (w *writer) start() {
	if w.holds > 0 || len(w.queued.parts) == 0 {
		w.active = false
		w.log.finished()
		return
	}
	w.queued, w.running = w.running, w.queued
	w.running.makeFolder = !w.hasFolder
	for i := range w.running.parts {
		p := &w.running.parts[i]
		if p.file = p.segment.file; p.file != nil {
			p.file.Retain()
		}
	}
	w.log.store.env.Disk.Run(w.jobFunc, w.doneFunc)
}

func (w *writer) job(fs env.FS) { w.running.err = w.running.perform(w.log.folder(fs)) }

func (w *write) perform(f folder) error {
	for i := range w.reseal {
		w.reseal[i].UpdateCRC()
	}
	if w.makeFolder {
		if err := f.fs.MakeFolder(f.path); err != nil {
			return describe("making", f.path, err)
		}
	}
	buffers := w.buffers
	for i := range w.parts {
		p := &w.parts[i]
		if err := p.write(f, buffers[:p.buffers]); err != nil {
			return describe("writing", f.file(p.base, logSuffix), err)
		}
		buffers = buffers[p.buffers:]
		if i < len(w.parts)-1 {
			// With tiny segments a write has many parts. They must not all stay open.
			p.file.Release()
			p.file = nil
		}
	}
	return nil
}

func (p *part) write(f folder, buffers [][]byte) error {
	if p.file == nil {
		open := f.fs.Open
		if p.create {
			open = f.fs.Create
		}
		file, err := open(f.file(p.base, logSuffix))
		if err != nil {
			return err
		}
		p.file = file
	}
	return p.file.WriteAt(p.position, buffers...)
}

func (w *writer) done() {
	l, r := w.log, &w.running
	if r.makeFolder {
		l.store.folders[l.partition] = l.path
	}
	for i := range r.parts {
		p := &r.parts[i]
		l.store.cache.use(p.segment, p.file)
		if r.err == nil {
			p.segment.written, l.written, w.hasFolder = p.after, p.after.End.Offset, true
			l.syncer.newNames = l.syncer.newNames || p.create
		}
	}
	if r.err != nil {
		l.store.space.measure()
		l.fail(r.err)
	}
	r.finish()
	l.syncer.armTimer()
	l.moveEnd()
	w.active = false
	w.schedule()
	l.finished()
}

// abandon gives back the buffers that will now never be written.
func (w *writer) abandon() { w.queued.finish() }

// finish tells the owners of the buffers, and empties the write for its next use.
func (w *write) finish() {
	for _, written := range w.written {
		written()
	}
	*w = write{parts: emptied(w.parts), buffers: emptied(w.buffers), reseal: emptied(w.reseal), written: emptied(w.written)}
}

func emptied[T any](items []T) []T {
	clear(items)
	return items[:0]
}
