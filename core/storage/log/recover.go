package log

import (
	"fmt"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/logstate"
	"quipu/core/storage/record"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// setAsideRule: a node destroys records only on a recorded decision, and sets aside
// what it merely cannot account for. Otherwise one wrong election, or one folder put
// back in the wrong place, has every good copy deleted to match.
var setAsideRule = guard.NewRule(35, "set-aside", "KAFKA-15605")

var (
	markTruncated   = guard.NewMark("log: the log was truncated")
	markStartedOver = guard.NewMark("log: the log started over")
	markSetAside    = guard.NewMark("log: records were set aside")
)

// Disposal says what becomes of the batches that a log gives up.
type Disposal bool

// The disposals. What is set aside goes to logs/set-aside, for an operator to read or delete.
const (
	Delete   Disposal = false
	SetAside Disposal = true
)

// TruncateTo removes every batch that holds an offset at or past the given one.
// The log is not ready until the cut is synced and its state rebuilt. The watcher
// is then told, even if there was nothing to remove.
func (l *Log) TruncateTo(offset ids.Offset, disposal Disposal) {
	// The frames are released first, so that the checkpoint which lowers the recovery point voids them too.
	l.syncer.flushExclusively(func() bool {
		return l.lifecycle.failure == nil && !l.lifecycle.closed && offset < l.NextOffset() && len(l.frames.live()) > 0
	}, func() { l.syncer.startSync(true) })
	l.lifecycle.runExclusive(func() {
		switch {
		case l.lifecycle.failure != nil || l.lifecycle.closed || offset >= l.NextOffset():
		case offset < l.OldestBaseOffset():
			l.loader.startOver(logstate.EmptySnapshot(max(offset, 0)), disposal)
		default:
			l.loader.truncate(offset, disposal)
		}
	})
}

// TruncateFullyAndStartAt gives up all that the log holds, and starts it over at base,
// with the state in another log's OldestSnapshot, or with none if that is nil. It
// works on a log that has failed too. The watcher is told when the log is ready.
func (l *Log) TruncateFullyAndStartAt(base ids.Offset, snapshot []byte, disposal Disposal) error {
	state := logstate.EmptySnapshot(base)
	if snapshot != nil {
		if err := codec.DecodeWithCRC(snapshot, state); err != nil {
			return fmt.Errorf("reading the snapshot for %s: %w", l.path, err)
		}
	}
	if base < 0 || state.Offset != base {
		return fmt.Errorf("%s cannot start at offset %d with the snapshot of offset %d", l.path, base, state.Offset)
	}
	l.lifecycle.runExclusive(func() {
		if !l.lifecycle.closed {
			l.lifecycle.failure = nil
			l.loader.startOver(state, disposal)
		}
	})
	return nil
}

// OldestSnapshot reads the state at OldestBaseOffset, for another replica's TruncateFullyAndStartAt.
func (l *Log) OldestSnapshot(done func(base ids.Offset, snapshot []byte, err error)) {
	if !l.Ready() {
		done(0, nil, ErrChanged)
		return
	}
	base, generation := l.OldestBaseOffset(), l.lifecycle.generation
	var encoded []byte
	l.lifecycle.runJob(func(d segment.Dir) error {
		state, err := d.ReadSnapshot(base)
		encoded = codec.EncodeWithCRC(state)
		return err
	}, func(err error) {
		if generation != l.lifecycle.generation || base != l.OldestBaseOffset() {
			err = ErrChanged
		}
		if l.lifecycle.failIfDamaged(err); err != nil {
			encoded = nil
		}
		done(base, encoded, err)
	})
}

// Reopen recovers a log that has failed. It may come back shorter than it was.
func (l *Log) Reopen() {
	l.lifecycle.runExclusive(func() {
		if !l.lifecycle.closed {
			l.lifecycle.failure = nil
			l.loader.open()
		}
	})
}

// loader replaces what a log has in memory, as Kafka's LogLoader does at startup: it recovers,
// truncates or discards the log. All of that is exclusive work, which has the folder to itself.
type loader struct {
	log *Log
	// checkpointAhead says that the checkpoint on disk may claim more than the log holds.
	checkpointAhead bool
}

// open recovers the log, unless the checkpoint says that it is discarded or damaged.
func (o *loader) open() {
	l := o.log
	switch damage := l.entry.Damage; {
	case l.entry.Discarded:
		o.discard(Delete, o.open)
	case l.entry.Damaged() && !l.entry.Recheck:
		l.lifecycle.fail(&damage)
	default:
		// The last fsync before a power cut may have left no recovery point, so what looks
		// torn at startup may have been acknowledged. What this run's own failed write left never was.
		tornTail := Delete
		if atStartup := l.segments == nil; atStartup {
			tornTail = SetAside
		}
		in := o.recoveryInput(MaxOffset, tornTail)
		l.entry.Damage, l.entry.Recheck = Damage{}, false
		o.runRecovery(in)
	}
}

func (o *loader) recoveryInput(truncateTo ids.Offset, disposal Disposal) recovery.Input {
	l := o.log
	wasOpen := l.segments != nil
	return recovery.Input{
		Checkpoint: *l.entry, TruncateTo: truncateTo, SetAsideTail: o.setsAside(disposal),
		SyncAll: !l.usesWriteCaching(), WasOpen: wasOpen,
		SyncMayHaveFailed: !wasOpen || len(l.syncer.unconfirmed) > 0, SyncFailed: l.syncer.failed,
		IndexInterval: l.config.IndexIntervalBytes, Now: l.now(),
	}
}

// truncate lowers the recovery point on disk, and then has recovery make the cut. In the
// other order, a crash between the two would leave a log that looks damaged.
func (o *loader) truncate(offset ids.Offset, disposal Disposal) {
	l := o.log
	l.manager.guard.Cover(markTruncated)
	in := o.recoveryInput(offset, disposal)
	in.MidSnapshots = l.writer.midSnapshots
	s := l.segmentFor(offset)
	if l.RecoveryPoint() <= s.Base() {
		o.runRecovery(in)
		return
	}
	// Find exactly where the cut will be. With the recovery point any lower, damage to
	// the batches that stay would pass for a torn tail after a crash.
	cut, base, size, gapsBelow := s.Floor(offset), s.Base(), s.Written().End.Position, l.GapsBelow()
	l.lifecycle.runJob(func(d segment.Dir) error {
		return d.WithSegment(base, func(file env.File) error {
			scanner := d.NewScanner(file, base, cut, size, gapsBelow)
			defer func() { cut = scanner.At }()
			return scanner.SkipWhile(func(h record.Header) bool { return h.NextOffset() <= offset })
		})
	}, func(error) { // recovery meets any error again
		if l.RecoveryPoint() <= cut.Offset {
			o.runRecovery(in)
			return
		}
		l.entry.ResetRecoveryPoint(cut.Offset)
		o.saveLoweredOffsets(func() { o.runRecovery(in) })
	})
}

func (o *loader) runRecovery(in recovery.Input) {
	l := o.log
	l.closeFiles()
	l.retention.failWaiters(ErrChanged)
	in.Point = l.manager.points.newWriter(l)
	result, file, refs := new(recovery.Result), l.manager.writeAhead.File, l.frames.live()
	// The log may come back shorter than its frames: after a failure, or if they follow a large append that was never
	// synced. Those frames would be replayed over the next batches, and only an fsync lets them be released.
	in.MustSync = len(refs) > 0 && (in.WasOpen || refs[len(refs)-1].Next > l.entry.RecoveryPoint)
	l.lifecycle.runLimitedJob(&l.manager.recovering, func(d segment.Dir) (err error) {
		if in.ReplayedFrom, err = file.Replay(d, refs); err == nil {
			result, err = recovery.Run(d, in)
		}
		return err
	}, func(err error) {
		o.reportSetAside(result.SetAsideIn)
		if err != nil {
			l.syncer.noteFailure(err)
			l.entry.Recheck = segment.IsDamage(err) && !in.WasOpen
			l.lifecycle.fail(err)
			return
		}
		if torn := result.BadBatch; torn != nil {
			l.manager.env.Log.Warn("cut the unsynced end of a log, which a crash or a failed write had torn",
				"file", torn.File, "offset", result.State.NextOffset(), "cause", torn.Cause)
		}
		if n := len(refs); n > 0 && refs[n-1].Next > result.State.NextOffset() {
			o.checkpointAhead = true // or the frames of what was cut would be replayed over the next batches
		}
		if result.Synced || l.manager.guard.DisabledBySimulator(wal.SyncWhatWasReplayed) {
			l.frames.release(MaxOffset)
			in.ReplayedFrom = MaxOffset
		}
		o.installRecovered(result)
		l.syncer.flushed = min(l.syncer.flushed, in.ReplayedFrom)
	})
}

// installRecovered replaces all that is in memory with what recovery found.
func (o *loader) installRecovered(r *recovery.Result) {
	l := o.log
	e, before := l.entry, *l.entry
	l.state, l.segments, e.AwaitsFrames = r.State, r.Segments, false
	mid := r.StartedFrom
	if mid != nil && mid.Base() != l.activeSegment().Base() {
		mid = nil
	}
	l.writer.resetAfterRecovery(mid)
	l.syncer = syncer{log: l, unsealed: r.Unsealed, unconfirmed: r.Unconfirmed, savedSnapshot: mid, hasNewFiles: true, dirIsDurable: l.syncer.dirIsDurable}
	l.syncer.flushed, l.syncer.unframed, l.frames.pending = r.RecoveryPoint, r.State.NextOffset(), nil
	if e.RecoveryPoint != r.RecoveryPoint {
		e.RecoveryPoint, e.HeaderHash, e.SyncedEpochPlusOne = r.RecoveryPoint, 0, r.SyncedEpochPlusOne
		l.manager.points.syncLater()
	}
	l.resetOffsets(r.RecoveryPoint)
	l.ProducerState().OnHighWatermarkAdvanced(e.HighWatermark)
	l.ProducerState().RemoveAbortedTxnsBelow(max(l.OldestBaseOffset(), e.FirstDirtyOffset))
	l.cleaner.firstDirtyOffset, l.retention.savedLogStart = e.FirstDirtyOffset, 0
	if *e != before {
		l.manager.checkpointer.saveLater()
	}
	// Lowered offsets are about to be used again for other records, so they are saved before
	// the log serves. So is the higher log start offset of a log that has started over: with
	// the old one, the next recovery would report the segments before it as missing.
	// So is that it awaits no frames any more, since they may not fit what it does next.
	lowered := e.RecoveryPoint < before.RecoveryPoint || e.HighWatermark < before.HighWatermark || e.FirstDirtyOffset < before.FirstDirtyOffset
	if lowered || e.LogStartOffset != before.LogStartOffset || before.AwaitsFrames || o.checkpointAhead {
		o.saveLoweredOffsets(func() {})
	}
}

// saveLoweredOffsets saves the checkpoint after a truncation, and then goes on. That
// voids the recovery points written until now, which may be about batches that are gone.
func (o *loader) saveLoweredOffsets(next func()) {
	l := o.log
	o.checkpointAhead = true
	l.entry.PointsFrom = l.manager.checkpointer.sequence + 1
	l.lifecycle.awaitCheckpoint(l.lifecycle.failOr(func() {
		o.checkpointAhead = false
		next()
	}))
}

func (o *loader) startOver(state *logstate.Snapshot, disposal Disposal) {
	l := o.log
	l.manager.guard.Cover(markStartedOver)
	o.discard(disposal, func() {
		if state.Offset == 0 {
			o.installRecovered(recovery.Empty())
			return
		}
		l.manager.dirs[l.partition] = l.path
		l.lifecycle.runJob(func(d segment.Dir) error { return d.MakeWithSnapshot(state) }, l.lifecycle.failOr(o.open))
	})
}

// discard deletes the log's folder, or moves it aside. Saving Discarded in the checkpoint
// first makes deletion atomic: whatever a crash leaves of the folder is deleted at the next startup.
func (o *loader) discard(disposal Disposal, next func()) {
	l := o.log
	m := l.manager
	l.closeFiles()
	l.retention.failWaiters(ErrChanged)
	if o.setsAside(disposal) {
		target, now, file, refs := "", l.now(), m.writeAhead.File, l.frames.live()
		l.lifecycle.runJob(func(d segment.Dir) (err error) {
			if err = file.ReplayAndSync(d, refs); err == nil {
				target, err = d.MoveAside(now)
			}
			return err
		}, func(err error) {
			o.reportSetAside(target)
			l.lifecycle.failOr(func() { o.discard(Delete, next) })(err)
		})
		return
	}
	*l.entry = checkpoint.Entry{Partition: l.partition, Discarded: true}
	l.offsets.logStart, l.writer.hasDir, l.syncer, l.frames.pending = 0, false, syncer{log: l}, nil
	l.frames.release(MaxOffset)
	deleted := func() {
		delete(m.dirs, l.partition)
		*l.entry = m.checkpointer.newEntry(l.partition, l.topic)
		m.space.measure()
		o.saveLoweredOffsets(next)
	}
	l.lifecycle.awaitCheckpoint(func(err error) {
		if err != nil && l.lifecycle.closed {
			// Perhaps the disk is too full for the checkpoint. Only deleting can mend that,
			// and no one will ask for this topic's records again.
			err = nil
		}
		l.lifecycle.failOr(func() { l.lifecycle.runJob(segment.Dir.Destroy, l.lifecycle.failOr(deleted)) })(err)
	})
}

func (o *loader) setsAside(disposal Disposal) bool {
	return disposal == SetAside && o.log.manager.guard.Enabled(setAsideRule)
}

// reportSetAside names the folder of what was set aside, if anything was.
func (o *loader) reportSetAside(folder string) {
	l := o.log
	if folder != "" {
		l.manager.guard.Cover(markSetAside)
		l.manager.env.Log.Warn("set records aside: read them with quipu log dump, and delete the folder when they are not needed", "folder", folder)
	}
}
