package wal

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"path"
	"slices"

	"quipu/core/env"
	"quipu/core/storage/segment"
)

// Overlay shows one partition's folder as replay would leave it, and changes nothing. It is for reading only.
type Overlay struct {
	env.FS
	Folder string
	// Frames are the partition's live ones, in order.
	Frames []Frame
}

// Keep returns a copy of a frame that outlives the scan.
func (f *Frame) Keep() Frame {
	kept := *f
	kept.Batches = bytes.Clone(f.Batches)
	return kept
}

func (f *Frame) end() int64 { return f.Position + int64(len(f.Batches)) }

// bySegment groups the frames by the names of their segments.
func (o Overlay) bySegment(visit func(name string, frames []Frame)) {
	for rest := o.Frames; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(f Frame) bool { return f.Base != rest[0].Base })
		if n < 0 {
			n = len(rest)
		}
		visit(segment.FileName(rest[0].Base, segment.LogSuffix), rest[:n])
		rest = rest[n:]
	}
}

// List implements [env.FS].
func (o Overlay) List(name string) ([]env.Entry, error) {
	entries, err := o.FS.List(name)
	if name != o.Folder || len(o.Frames) == 0 || err != nil && !errors.Is(err, env.ErrNotExist) {
		return entries, err
	}
	o.bySegment(func(file string, frames []Frame) {
		i, exists := slices.BinarySearchFunc(entries, file, func(e env.Entry, file string) int { return cmp.Compare(e.Name, file) })
		if !exists {
			entries = slices.Insert(entries, i, env.Entry{Name: file})
		}
		entries[i].Size = max(entries[i].Size, frames[len(frames)-1].end())
	})
	return entries, nil
}

// Open implements [env.FS].
func (o Overlay) Open(name string) (env.File, error) {
	file, err := o.FS.Open(name)
	overlaid := overlaidFile{File: file}
	o.bySegment(func(file string, frames []Frame) {
		if path.Join(o.Folder, file) == name {
			overlaid.frames = frames
		}
	})
	if overlaid.frames == nil || err != nil && !errors.Is(err, env.ErrNotExist) {
		return file, err
	}
	if err != nil {
		overlaid.File = nil
	}
	return overlaid, nil
}

// overlaidFile is a segment with its frames on top. File is nil if there are only the frames.
type overlaidFile struct {
	env.File
	frames []Frame
}

func (f overlaidFile) Size() (size int64, err error) {
	if f.File != nil {
		size, err = f.File.Size()
	}
	return max(size, f.frames[len(f.frames)-1].end()), err
}

func (f overlaidFile) ReadAt(p []byte, position int64) (n int, err error) {
	if f.File != nil {
		if n, err = f.File.ReadAt(p, position); err != nil && !errors.Is(err, io.EOF) {
			return n, err
		}
	}
	clear(p[n:])
	first, _ := slices.BinarySearchFunc(f.frames, position+1, func(frame Frame, end int64) int { return cmp.Compare(frame.end(), end) })
	for _, frame := range f.frames[first:] {
		at := frame.Position - position
		if at >= int64(len(p)) {
			return len(p), nil
		}
		n = max(n, int(max(at, 0))+copy(p[max(at, 0):], frame.Batches[max(-at, 0):]))
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f overlaidFile) Release() {
	if f.File != nil {
		f.File.Release()
	}
}
