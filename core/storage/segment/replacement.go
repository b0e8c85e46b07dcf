package segment

import (
	"errors"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/core/storage/record"
)

// replacementSyncBytes is how much of a Replacement is written between fsyncs, so
// that the appends' fsyncs never queue behind a whole segment.
const replacementSyncBytes = 4 << 20

// ErrNoRoom stops a [Replacement] before it takes the last of the disk.
var ErrNoRoom = errors.New("the disk has no room for a compacted copy")

// Replacement is a new segment that is to take the place of one or more old ones,
// for compaction or repair. As in Kafka, its file is renamed twice:
//
//	N.cleaning   is being written. After a crash it is deleted
//	N-M.swap     is whole, and replaces the offsets from N up to M. After a crash the swap is finished
//	N.log        is in place, and the old segments are gone
//
// Until Create, appended batches are only indexed. So a segment that compaction
// leaves as it is costs no write.
type Replacement struct {
	index   Index
	created bool
	buffer  []byte
}

// NewReplacement starts a replacement for the segments from base on.
func NewReplacement(base ids.Offset) *Replacement { return &Replacement{index: NewIndex(base)} }

// Base is the offset at which the first of the old segments begins.
func (r *Replacement) Base() ids.Offset { return r.index.Base() }

// EndOffset follows the last batch that was appended.
func (r *Replacement) EndOffset() ids.Offset { return r.index.End.Offset }

// Created reports whether Create has made the file.
func (r *Replacement) Created() bool { return r.created }

// Create makes the file. The batches that were appended so far are copied from the start of source.
func (r *Replacement) Create(d Dir, source env.File) error {
	name := d.File(r.Base(), cleaningSuffix)
	if err := errors.Join(d.Remove(name), d.checkRoom(r.index.End.Position)); err != nil {
		return err
	}
	file, err := d.FS.Create(name)
	if err != nil {
		return WrapError("creating", name, err)
	}
	defer file.Release()
	r.created = true
	return WrapError("writing", name, CopyRange(file, 0, source, 0, r.index.End.Position))
}

// checkRoom leaves half of the disk's reserve to the node's other needs.
func (d Dir) checkRoom(bytes int64) error {
	free, total, err := d.FS.Space()
	if err == nil && free-bytes < datadir.Reserve(total)/2 {
		return ErrNoRoom
	}
	return err
}

// Append adds a batch, which first came to the log at about appendTime.
func (r *Replacement) Append(d Dir, b *record.Batch, indexInterval int, appendTime int64) error {
	r.index.add(&b.Header, indexInterval, appendTime)
	if !r.created {
		return nil
	}
	if r.buffer = append(r.buffer, b.Bytes...); len(r.buffer) < LongRead {
		return nil
	}
	return r.flush(d, false)
}

// Finish writes the last batches and fsyncs the file.
func (r *Replacement) Finish(d Dir) error { return r.flush(d, true) }

func (r *Replacement) flush(d Dir, last bool) error {
	name, length, end := d.File(r.Base(), cleaningSuffix), int64(len(r.buffer)), r.index.End.Position
	if err := d.checkRoom(length); err != nil {
		return err
	}
	file, err := d.FS.Open(name)
	if err != nil {
		return WrapError("opening", name, err)
	}
	defer file.Release()
	position := end - length
	err = file.WriteAt(position, r.buffer)
	r.buffer = r.buffer[:0]
	if err == nil && (last || position/replacementSyncBytes != end/replacementSyncBytes) {
		err = file.Sync()
	}
	return WrapError("writing", name, err)
}

// Install puts the finished file in the place of the old segments.
func (r *Replacement) Install(d Dir) error {
	swap, name := Swap{r.Base(), r.EndOffset()}, d.File(r.Base(), cleaningSuffix)
	if err := d.FS.Rename(name, d.Join(swap.FileName())); err != nil {
		return WrapError("renaming", name, err)
	}
	if err := swap.finish(d); err != nil {
		return err
	}
	return d.WriteIndex(r.index, nil)
}

// Segment describes the installed file. Its index is left to be loaded when a reader needs it.
func (r *Replacement) Segment() *Segment {
	s := FromIndex(r.index)
	s.sealed, s.index.entries = true, nil
	return s
}

// RemoveReplacement deletes the file of a replacement that will not be finished.
func (d Dir) RemoveReplacement(base ids.Offset) error { return d.Remove(d.File(base, cleaningSuffix)) }

// Swap names a finished replacement for all the segments from Base up to End.
type Swap struct{ Base, End ids.Offset }

// FileName is the name of the .swap file.
func (s Swap) FileName() string { return FileName(s.Base, "-"+FileName(s.End, swapSuffix)) }

// finish puts the swap file in place. Once that file's name is durable the swap
// has happened, and these steps can be repeated until they are all done.
func (s Swap) finish(d Dir) error {
	if err := d.Sync(); err != nil {
		return err
	}
	found, err := d.List()
	if err != nil {
		return err
	}
	replaced := []string{d.File(s.Base, IndexSuffix)}
	for _, old := range found.Segments {
		if old.Base > s.Base && old.Base < s.End {
			replaced = append(replaced, d.FilesOf(old.Base)...)
		}
	}
	if err := d.RemoveDurably(replaced); err != nil {
		return err
	}
	if err := d.FS.Rename(d.Join(s.FileName()), d.File(s.Base, LogSuffix)); err != nil {
		return WrapError("renaming", d.Join(s.FileName()), err)
	}
	return d.Sync()
}
