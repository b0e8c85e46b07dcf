package log

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

var (
	markTornTail    = guard.NewMark("log: recovery cut a torn tail")
	markCutAcross   = guard.NewMark("log: a cut took whole segments")
	markOlderState  = guard.NewMark("log: recovery fell back on an older snapshot")
	markSwapResumed = guard.NewMark("log: recovery finished a cleaner's swap")
)

// recovery is the input and the result of the job that rebuilds a log from its
// folder, at the start, after a failure, or to truncate it.
type recovery struct {
	// progress is what the checkpoint says.
	progress progress
	// limit is the offset at which to cut, or Everything.
	limit ids.Offset
	// bookmarks may save reading a segment from its start.
	bookmarks [2]*bookmark
	interval  int
	now       int64
	// durable asks for all that is kept to be synced.
	durable bool
	// doubted says that a sync of what follows the synced point may have failed,
	// and syncFailed that one is known to have.
	doubted, syncFailed bool
	// reopened says that this process may have sent bytes that are no longer there.
	reopened bool
	// disposal says what becomes of a tail that is cut.
	disposal Disposal
	// point is written if more is synced afterwards than progress says.
	point pointWrite

	state    state
	segments []*segment
	unsealed []closed
	// resumed is the bookmark on disk from which reading began, if any.
	resumed *bookmark
	// synced is how far the log is known to be durable, and torn why it was cut.
	synced ids.Offset
	torn   *Damage
	// aside is where a tail that was cut is kept, if it is.
	aside string
	// doubts are what must still be written again before any sync.
	doubts []doubt

	f     folder
	files []stored
	// sealed is the base of the last segment that has a snapshot.
	sealed ids.Offset
}

func (r *recovery) perform(f folder) error {
	found, err := f.resume(min(r.progress.LogStartOffset, r.limit))
	if err != nil {
		return err
	}
	r.f, r.files = f, found.segments
	r.syncFailed = r.syncFailed || found.unsettled
	if err := r.survey(); err != nil {
		return err
	}
	first, from, err := r.startingPoint()
	if err != nil {
		return err
	}
	if err := r.replay(first, from); err != nil {
		return err
	}
	last := r.segments[len(r.segments)-1]
	if f.guard.Holds(DamageIsNotATail) {
		if err := cmp.Or(r.judge(last), r.checkSealed()); err != nil {
			return err
		}
	}
	r.synced = min(r.synced, last.End.Offset)
	if r.doubted || r.syncFailed {
		r.doubts = doubtsFrom(r.synced, r.segments)
	}
	if err := r.settle(); err != nil {
		return err
	}
	return r.raisePoint()
}

// raisePoint writes the recovery point, if more has turned out to be synced than was known.
func (r *recovery) raisePoint() error {
	r.point.Synced, r.point.NextEpoch, r.point.Committed = r.synced, r.state.EpochForOffset(r.synced-1)+1, min(r.point.Committed, r.synced)
	if r.synced <= r.progress.RecoveryPoint {
		return nil
	}
	// A snapshot may be all that holds an empty log's offset, and its name may not be synced.
	err := r.f.sync()
	if err == nil && r.segments[0].base <= r.progress.LogStartOffset { // or else the checkpoint is saved first
		r.point.perform()
	}
	return err
}

// checkSealed looks for a segment that was cut short or removed, among those that
// recovery does not read. Their sizes alone usually show that there is none.
func (r *recovery) checkSealed() error {
	if r.reopened {
		return nil
	}
	known := slices.IndexFunc(r.segments, func(s *segment) bool { return !s.sealed || s.base >= r.progress.SealedEnd })
	if r.segments[known].base != r.progress.SealedEnd || sizeOf(r.segments[:known]) != r.progress.SealedBytes {
		known = 0
	}
	for _, s := range r.segments[known:] {
		if !s.sealed {
			break
		}
		job := loading{base: s.base, end: s.End, needsIndex: true, gapsBelow: r.progress.GapsBelow, interval: r.interval, now: r.now}
		err := job.perform(r.f)
		if job.file != nil {
			job.file.Release()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// judge tells damage from a torn tail. No crash comes before a truncation, so
// there nothing can be torn.
func (r *recovery) judge(last *segment) error {
	short, truncating := last.End.Offset < r.synced, r.limit != MaxOffset
	switch {
	case r.torn != nil && (short || truncating):
		return r.torn
	case short && !truncating:
		return &Damage{r.f.file(last.base, logSuffix), last.End.Offset, last.End.Position, fmt.Sprintf("the log ends here, but was synced up to offset %d", r.synced)}
	}
	// An older copy of the folder may be long enough, with a tail that has since been replaced.
	if p := &r.progress; !truncating && p.NextEpoch > 0 && p.RecoveryPoint >= r.sealed && r.state.EpochForOffset(p.RecoveryPoint-1) != p.NextEpoch-1 {
		return &Damage{File: r.f.path, Offset: p.RecoveryPoint - 1, Cause: fmt.Sprintf("a batch of leader epoch %d was synced here", p.NextEpoch-1)}
	}
	return nil
}

// survey works out from the files' names how far the log must reach.
func (r *recovery) survey() error {
	for _, s := range r.files {
		if s.hasSnapshot {
			r.sealed = s.base
		}
	}
	if r.sealed == 0 && (len(r.files) == 0 || r.files[0].base > 0) {
		// Nothing says that the log ever began anywhere but at 0.
		r.files = slices.Insert(r.files, 0, stored{})
	}
	r.synced = min(max(r.progress.RecoveryPoint, r.sealed), r.limit)
	if !r.f.guard.Holds(DamageIsNotATail) {
		return nil
	}
	if oldest := r.files[0].base; oldest > r.progress.LogStartOffset && r.progress.RecoveryPoint > 0 {
		return &Damage{File: r.f.path, Offset: r.progress.LogStartOffset, Cause: fmt.Sprintf("the segments before offset %d are missing", oldest)}
	}
	for _, s := range r.files {
		if s.base < r.sealed && s.size == 0 {
			return &Damage{File: r.f.file(s.base, logSuffix), Offset: s.base, Cause: "the file is missing or empty"}
		}
	}
	return nil
}

// startingPoint finds the last place before the limit at which the state is
// known: which segment it is in, and where.
func (r *recovery) startingPoint() (int, *bookmark, error) {
	var damage error
	for i, s := range slices.Backward(r.files) {
		if s.base > r.limit || !s.hasSnapshot && i > 0 {
			continue
		}
		if b, err := r.bookmarkIn(s); b != nil || err != nil {
			return i, b, err
		}
		state, err := r.f.readSnapshot(s.base)
		if !isDamage(err) {
			return i, &bookmark{newIndex(s.base), state}, err
		}
		r.f.guard.Reach(markOlderState)
		damage = err
	}
	if damage == nil {
		damage = &Damage{File: r.f.path, Offset: r.limit, Cause: "no segment holds this offset"}
	}
	return 0, nil, damage
}

func (r *recovery) bookmarkIn(s stored) (*bookmark, error) {
	fits := func(b *bookmark) bool {
		return b != nil && b.state != nil && b.base() == s.base && b.End.Offset <= r.limit && b.End.Position <= s.size
	}
	for _, b := range slices.Backward(r.bookmarks[:]) {
		if fits(b) {
			return b, nil
		}
	}
	if !s.hasIndex {
		return nil, nil
	}
	b, err := r.f.readIndex(s.base)
	if !fits(b) {
		return nil, err
	}
	// Like a snapshot, a bookmark is written only after what it covers is synced.
	r.resumed, r.synced = b, max(r.synced, b.End.Offset)
	return b, nil
}

// replay reads on from the starting point, up to the limit or the first fault.
func (r *recovery) replay(first int, from *bookmark) error {
	for i, s := range r.files[:first] {
		end := summary{End: boundary{Offset: r.files[i+1].base, Position: s.size}}
		r.segments = append(r.segments, &segment{base: s.base, index: index{summary: end}, written: end, exists: true, sealed: true})
	}
	r.state = from.state.restore()
	x := from.index
	for i := first; ; i++ {
		s := r.files[i]
		var err error
		if x.End.Position < s.size {
			err = r.f.with(s.base, func(file env.File) error { return r.replaySegment(file, s, &x) })
		}
		if errors.As(err, &r.torn) {
			err = nil
		}
		r.segments = append(r.segments, segmentOf(x))
		if err != nil || r.torn != nil || x.End.Position < s.size || i == len(r.files)-1 {
			return err
		}
		if next := r.files[i+1].base; next != x.End.Offset {
			r.torn = &Damage{r.f.file(s.base, logSuffix), x.End.Offset, x.End.Position, fmt.Sprintf("the next segment begins at offset %d", next)}
			return nil
		}
		r.unsealed = append(r.unsealed, closed{r.segments[i], r.state.snapshot()})
		x = newIndex(x.End.Offset)
	}
}

func (r *recovery) replaySegment(file env.File, s stored, x *index) error {
	scan := r.f.scan(file, s.base, x.End, s.size, r.progress.GapsBelow)
	scan.epoch = r.state.LatestEpoch()
	for b, err := range scan.batches() {
		if x.End.Offset >= r.limit || err == nil && b.NextOffset() > r.limit {
			return nil
		}
		if err != nil {
			return err
		}
		// The checkpoint's chain is out of date once the cleaner may have been here.
		p := &r.progress
		if b.NextOffset() == p.RecoveryPoint && p.RecoveryPoint > r.sealed && p.Chain != 0 && p.Chain != hash(x.Chain, &b.Header) {
			return &Damage{File: scan.name, Offset: s.base, Cause: chainBroken}
		}
		r.state.apply(b, r.now)
		r.state.producers.OnHighWatermarkAdvanced(p.HighWatermark)
		x.addStored(&b.Header, r.interval, r.now)
	}
	return nil
}

const chainBroken = "the base offset or the leader epoch of a batch from here on has changed"

// settle makes the folder hold just what was replayed, durably if need be.
func (r *recovery) settle() error {
	n := len(r.segments) - 1
	last, onDisk := r.segments[n], r.files[n]
	cut := last.End.Position < onDisk.size || onDisk.hasLog && last.End.Position == 0
	marked := cut || n+1 < len(r.files)
	if marked {
		if err := r.cut(last, onDisk, r.files[n+1:]); err != nil {
			return err
		}
	}
	// A socket may still hold pages of this file that were handed to it, and would
	// send whatever is written to them now. So what follows a cut is a new file.
	if (cut || r.reopened) && last.End.Position > 0 {
		r.unsealed = append(r.unsealed, closed{last, r.state.snapshot()})
		r.segments = append(r.segments, newSegment(last.End.Offset))
	}
	if !marked && !r.syncFailed && (!r.durable || r.synced == last.End.Offset) {
		return nil
	}
	if err := r.syncAll(); err != nil {
		return err
	}
	return r.f.remove(r.f.join(unsettledFile))
}

// cut removes all that follows the last segment's end. Snapshots and indexes go
// first: one that outlived its batches would vouch for them.
func (r *recovery) cut(last *segment, onDisk stored, later []stored) error {
	f := r.f
	if r.torn != nil {
		f.guard.Reach(markTornTail)
	}
	if r.disposal == SetAside && f.guard.Holds(setAsideRule) {
		// A torn tail is most likely of no worth, and must not keep a full disk from being freed.
		if err := r.copyAside(last, onDisk, later); err != nil && (r.torn == nil || !errors.Is(err, env.ErrNoSpace)) {
			return err
		}
	}
	// A mark that cannot be made must not keep a full disk from being freed.
	if err := f.markUnsettled(); err != nil && !errors.Is(err, env.ErrNoSpace) {
		return err
	}
	var derived, logs []string
	for _, s := range slices.Backward(later) {
		f.guard.Reach(markCutAcross)
		// A snapshot that outlived an earlier one would call that one's absence damage.
		if s.hasSnapshot {
			if err := f.removeDurably([]string{f.file(s.base, snapshotSuffix)}); err != nil {
				return err
			}
		}
		derived = append(derived, f.file(s.base, indexSuffix))
		logs = append(logs, f.file(s.base, logSuffix))
	}
	if onDisk.hasIndex {
		derived, r.resumed = append(derived, f.file(last.base, indexSuffix)), nil
	}
	if last.End.Position == 0 {
		logs = append(logs, f.file(last.base, logSuffix))
	}
	if err := f.removeDurably(derived); err != nil {
		return err
	}
	if err := f.removeDurably(logs); err != nil || last.End.Position == 0 {
		return err
	}
	return f.with(last.base, func(file env.File) error {
		return describe("cutting", f.file(last.base, logSuffix), file.Truncate(last.End.Position))
	})
}

// syncAll makes the log durable to its end, and its length and names too.
func (r *recovery) syncAll() error {
	if err := r.f.writeAgain(r.doubts, r.syncFailed); err != nil {
		return err
	}
	r.doubts = nil
	for _, s := range r.segments {
		if s.sealed || !s.exists {
			continue
		}
		if err := r.f.syncSegment(s.base, nil); err != nil {
			return err
		}
	}
	if err := r.f.sync(); err != nil && !errors.Is(err, env.ErrNotExist) {
		return err
	}
	r.synced = r.state.assigned
	return r.f.parent().sync()
}
