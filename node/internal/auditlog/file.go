package auditlog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// pipeTimeout bounds a write to a pipe that nobody reads.
const pipeTimeout = 5 * time.Second

// file is the log's file, and the older ones: PATH.1 is the newest of those.
type file struct {
	path     string
	maxBytes int64
	maxFiles int
	// current is nil after a failure to open it.
	current *os.File
}

// open does not wait for the reader of a named pipe. It ends a line that a crash has cut short.
func (f *file) open() (err error) {
	f.close()
	if f.current, err = os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600); err != nil {
		return err
	}
	if info, err := f.current.Stat(); err == nil && info.Mode().IsRegular() && !f.endsInNewline(info.Size()) {
		_, _ = f.current.WriteString("\n") // if the disk is full, the next write says so
	}
	return nil
}

// endsInNewline is also true of a file that is empty, or cannot be read.
func (f *file) endsInNewline(size int64) bool {
	last := []byte{'\n'}
	if reader, err := os.Open(f.path); err == nil {
		_, _ = reader.ReadAt(last, size-1)
		_ = reader.Close()
	}
	return last[0] == '\n'
}

func (f *file) close() {
	if f.current != nil {
		_ = f.current.Close() // every write has been synced
		f.current = nil
	}
}

// append writes whole lines, and gives back those that it could not.
func (f *file) append(lines []byte) (rest []byte, err error) {
	for len(lines) > 0 {
		room, err := f.prepare()
		if err != nil {
			return lines, err
		}
		// A file ends with the line that takes it to its size.
		part := lines
		if room < int64(len(lines)) {
			part = lines[:room+int64(bytes.IndexByte(lines[room:], '\n'))+1]
		}
		_ = f.current.SetWriteDeadline(time.Now().Add(pipeTimeout)) // a regular file has none
		n, err := f.current.Write(part)
		whole := bytes.LastIndexByte(part[:n], '\n') + 1
		if lines = lines[whole:]; whole < n { // a line was cut short: end it, and write it again in full
			lines = append([]byte{'\n'}, lines...)
		}
		if err == nil {
			err = f.sync()
		}
		if err != nil {
			return lines, err
		}
	}
	return nil, nil
}

func (f *file) sync() error {
	if info, err := f.current.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	return f.current.Sync()
}

// prepare rotates a file that is full, and opens the path anew if another program has moved the file. It tells how many
// bytes the file has room for. What is no regular file, such as the link /dev/stdout, is never rotated.
func (f *file) prepare() (room int64, err error) {
	if info, err := os.Lstat(f.path); err == nil && info.Mode().IsRegular() && info.Size() >= f.maxBytes {
		if err := f.rotate(); err != nil {
			return 0, err
		}
	}
	named, _ := os.Stat(f.path) // without a file there, neither is the same as the other
	open, _ := f.current.Stat()
	if !os.SameFile(named, open) {
		return f.maxBytes, f.open()
	}
	if open.Size() >= f.maxBytes {
		return f.maxBytes, nil
	}
	return f.maxBytes - open.Size(), nil
}

func (f *file) rotate() error {
	for i := f.maxFiles - 1; i > 1; i-- {
		if err := os.Rename(fmt.Sprintf("%s.%d", f.path, i-1), fmt.Sprintf("%s.%d", f.path, i)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Rename(f.path, f.path+".1")
}
