package log

import (
	"fmt"
	"math"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

// MaxOffset is an offset past the end of any log.
const MaxOffset ids.Offset = math.MaxInt64

var (
	markTruncated   = guard.NewMark("log: the log was truncated")
	markStartedOver = guard.NewMark("log: the log started over")
)

// TruncateTo removes every batch that holds an offset at or past the given one.
// The log is not ready until the cut is synced and its state rebuilt. Changed
// follows, even if there was nothing to cut.
func (l *Log) TruncateTo(offset ids.Offset, disposal Disposal) {
	l.plan(func() {
		switch r := (rebuilder{l}); {
		case l.failure != nil || l.closed || offset >= l.assigned:
		case offset < l.OldestBaseOffset():
			r.startOver(emptySnapshot(max(offset, 0)), disposal)
		default:
			r.truncate(offset, disposal)
		}
	})
}

// Reopen recovers a log that has failed. It may come back shorter than it was.
func (l *Log) Reopen() {
	l.plan(func() {
		if !l.closed {
			l.failure = nil
			rebuilder{l}.open()
		}
	})
}

// OldestSnapshot reads the state at Oldest, for another replica's TruncateFullyAndStartAt.
func (l *Log) OldestSnapshot(done func(base ids.Offset, snapshot []byte, err error)) {
	if !l.serving {
		done(0, nil, ErrStale)
		return
	}
	base, generation := l.OldestBaseOffset(), l.generation
	var sealed []byte
	l.run(func(f folder) error {
		s, err := f.readSnapshot(base)
		sealed = codec.Seal(s)
		return err
	}, func(err error) {
		if generation != l.generation || base != l.OldestBaseOffset() {
			err = ErrStale
		}
		if l.noticed(err); err != nil {
			sealed = nil
		}
		done(base, sealed, err)
	})
}

// TruncateFullyAndStartAt gives up all that the log holds, and begins it again at base, with
// the state in another log's OldestSnapshot, or with none if that is nil. It
// works on a log that has failed too. Changed follows when the log is ready.
func (l *Log) TruncateFullyAndStartAt(base ids.Offset, sealed []byte, disposal Disposal) error {
	state := emptySnapshot(base)
	if sealed != nil {
		if err := codec.Unseal(sealed, state); err != nil {
			return fmt.Errorf("reading the snapshot for %s: %w", l.path, err)
		}
	}
	if base < 0 || state.Offset != base {
		return fmt.Errorf("%s cannot start at offset %d with the snapshot of offset %d", l.path, base, state.Offset)
	}
	l.plan(func() {
		if !l.closed {
			l.failure = nil
			rebuilder{l}.startOver(state, disposal)
		}
	})
	return nil
}

// rebuilder holds the plans: the work that has a log's folder to itself.
type rebuilder struct{ log *Log }

func (r rebuilder) open() {
	l := r.log
	switch damage := l.progress.Damage; {
	case l.progress.Discarded:
		r.discard(Delete, r.open)
	case damage != Damage{} && !l.progress.Recheck:
		l.fail(&damage)
	default:
		job := r.newRecovery(MaxOffset)
		// The last sync before a power cut has no recovery point, so what looks torn may have
		// been acknowledged. What this run's own failed write has left never was.
		job.disposal = Disposal(!job.reopened)
		l.progress.Damage, l.progress.Recheck = Damage{}, false
		r.recover(job)
	}
}

func (r rebuilder) newRecovery(limit ids.Offset) *recovery {
	l := r.log
	return &recovery{
		progress: *l.progress, limit: limit, interval: l.config.IndexIntervalBytes, now: l.now(),
		durable: !l.caches(), reopened: l.segments != nil,
		doubted: l.segments == nil || len(l.syncer.doubts) > 0, syncFailed: l.syncer.failed,
	}
}

func (r rebuilder) truncate(offset ids.Offset, disposal Disposal) {
	l := r.log
	l.store.guard.Reach(markTruncated)
	job := r.newRecovery(offset)
	job.bookmarks, job.disposal = l.writer.bookmarks, disposal
	p, s := l.progress, l.segments[l.find(offset)]
	if p.RecoveryPoint <= s.base {
		r.recover(job)
		return
	}
	// The checkpoint must stop vouching for batches before they go, but for no others:
	// after a crash, damage to those would pass for a torn tail.
	kept := firstBoundary(s.base)
	if s.entries != nil {
		kept = s.floor(offset)
	}
	base, size, gapsBelow := s.base, s.written.End.Position, p.GapsBelow
	l.run(func(f folder) error {
		return f.with(base, func(file env.File) error {
			scan := f.scan(file, base, kept, size, gapsBelow)
			defer func() { kept = scan.at }()
			return scan.passWhile(func(h record.Header) bool { return h.NextOffset() <= offset })
		})
	}, func(error) { // recovery meets any error again
		if p.RecoveryPoint <= kept.Offset {
			r.recover(job)
			return
		}
		p.forgetSynced(kept.Offset)
		l.save(func() { r.recover(job) })
	})
}

func (r rebuilder) recover(job *recovery) {
	l := r.log
	r.release()
	l.retention.abandon(ErrStale)
	job.point = l.store.points.prepare(l)
	l.run(job.perform, func(err error) {
		l.reportAside(job.aside)
		if err != nil {
			l.syncer.noteFailure(err)
			l.progress.Recheck = isDamage(err) && !job.reopened
			l.fail(err)
			return
		}
		if job.torn != nil {
			l.store.env.Log.Warn("cut the unsynced end of a log, which a crash or a failed write had torn",
				"file", job.torn.File, "offset", job.state.assigned, "cause", job.torn.Cause)
		}
		r.install(job)
	})
}

// install takes over what recovery found.
func (r rebuilder) install(job *recovery) {
	l, p := r.log, r.log.progress
	l.state, l.segments = job.state, job.segments
	l.written, l.end, l.durableEnd = l.assigned, l.assigned, job.synced
	l.syncer = syncer{log: l, unsealed: job.unsealed, doubts: job.doubts, newNames: true, rooted: l.syncer.rooted}
	l.writer.bookmarks, l.writer.gapsBelow = [2]*bookmark{}, 0
	if b := job.resumed; b != nil && b.base() == l.active().base {
		l.writer.bookmarks[1], l.syncer.saved = b, b
	}

	before := *p
	if p.RecoveryPoint != job.synced {
		p.RecoveryPoint, p.Chain, p.NextEpoch = job.synced, 0, job.point.NextEpoch
		l.store.points.written()
	}
	l.start = min(max(l.start, p.LogStartOffset, l.OldestBaseOffset()), l.end)
	p.LogStartOffset = min(max(p.LogStartOffset, l.OldestBaseOffset()), l.end)
	p.HighWatermark = min(max(p.HighWatermark, l.start), l.end)
	p.FirstDirtyOffset = min(p.FirstDirtyOffset, l.active().base)
	l.producers.OnHighWatermarkAdvanced(p.HighWatermark)
	l.producers.RemoveAbortedTxnsBelow(max(l.OldestBaseOffset(), p.FirstDirtyOffset))
	l.cleaner.cleaned, l.retention.durable = p.FirstDirtyOffset, 0
	if *p != before {
		l.store.checkpoint.touch()
	}
	// Lower offsets are about to be used again, for other records. A higher start is that of a log
	// which has started over: with only a recovery point, the segments before it would be missed.
	if p.RecoveryPoint < before.RecoveryPoint || p.LogStartOffset != before.LogStartOffset || p.HighWatermark < before.HighWatermark || p.FirstDirtyOffset < before.FirstDirtyOffset || l.unsaved {
		l.save(func() {})
	}
}

func (r rebuilder) startOver(state *snapshot, disposal Disposal) {
	l := r.log
	l.store.guard.Reach(markStartedOver)
	r.discard(disposal, func() {
		if state.Offset == 0 {
			r.install(emptyRecovery())
			return
		}
		l.store.folders[l.partition] = l.path
		l.run(func(f folder) error { return f.begin(state) }, l.orFail(r.open))
	})
}

// begin makes the folder of a log that has a state, but no batches yet.
func (f folder) begin(state *snapshot) error {
	if err := f.fs.MakeFolder(f.path); err != nil {
		return describe("making", f.path, err)
	}
	if err := f.writeSnapshot(state); err != nil {
		return err
	}
	return f.parent().sync()
}

// emptyRecovery is what recovery would find where there is no folder.
func emptyRecovery() *recovery {
	return &recovery{state: emptySnapshot(0).restore(), segments: []*segment{newSegment(0)}}
}

// discard deletes the log's folder, or moves it aside. A note in the checkpoint makes
// deleting one step: whatever a crash leaves of the folder is deleted at the next start.
func (r rebuilder) discard(disposal Disposal, next func()) {
	l := r.log
	r.release()
	l.retention.abandon(ErrStale)
	if disposal == SetAside && l.store.guard.Holds(setAsideRule) {
		place, now := "", l.now()
		l.run(func(f folder) (err error) {
			place, err = f.moveAside(now)
			return err
		}, func(err error) {
			l.reportAside(place)
			l.orFail(func() { r.discard(Delete, next) })(err)
		})
		return
	}
	*l.progress = progress{Partition: l.partition, Discarded: true}
	l.start, l.writer.hasFolder, l.syncer = 0, false, syncer{log: l}
	deleted := func() {
		delete(l.store.folders, l.partition)
		*l.progress = l.store.checkpoint.newProgress(l.partition, l.topic)
		l.store.space.measure()
		l.save(next)
	}
	l.await(&l.store.checkpoint.sharedJob, func(err error) {
		if err != nil && l.closed {
			// Perhaps the disk is too full for the note. Only deleting can mend that,
			// and no one will ask for this topic's records again.
			err = nil
		}
		l.orFail(func() { l.run(folder.destroy, l.orFail(deleted)) })(err)
	})
}

// release closes the log's files.
func (r rebuilder) release() {
	for _, s := range r.log.segments {
		r.log.store.cache.drop(s)
	}
}
