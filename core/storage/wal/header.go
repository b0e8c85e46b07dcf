package wal

import (
	"errors"
	"io"

	"quipu/core/env"
	"quipu/core/storage/segment"
)

// Header is what the file says of itself. The zero value stands for a file that is missing, or has no sound header.
type Header struct {
	ID uint64
	// MayHoldRecords says that the file may have the only copy of some. Such a file is never
	// started anew, even if the checkpoint knows nothing of it: an operator may have put it back.
	MayHoldRecords bool
}

// ReadHeader reads the header of the file that has the write-ahead log's name. It belongs in a job.
func ReadHeader(root segment.Dir) (Header, error) {
	file, err := root.FS.Open(root.Join(FileName))
	if errors.Is(err, env.ErrNotExist) {
		return Header{}, nil
	} else if err != nil {
		return Header{}, segment.WrapError("opening", root.Join(FileName), err)
	}
	defer file.Release()
	return readHeader(file)
}

func readHeader(file env.File) (Header, error) {
	raw := make([]byte, fileHeaderBytes)
	if _, err := file.ReadAt(raw, 0); err != nil && !errors.Is(err, io.EOF) {
		return Header{}, segment.WrapError("reading", Path, err)
	}
	if found := string(raw[:len(magic)]); found == magic || found == idleMagic {
		return Header{bigEndian.Uint64(raw[len(magic):]), found == magic}, nil
	}
	return Header{}, nil
}

func (f File) writeHeader(magic string) error {
	return segment.WrapError("writing", Path, f.file.WriteAt(0, bigEndian.AppendUint64([]byte(magic), f.id)))
}

// MarkIdle says in the header that the segments durably hold all that the frames do. No block may follow.
// It ignores a failure, after which the next startup merely sets the file aside.
func (f File) MarkIdle() {
	if f.file != nil && f.writeHeader(idleMagic) == nil {
		_ = f.sync()
	}
}
