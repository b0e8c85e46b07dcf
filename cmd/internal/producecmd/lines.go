package producecmd

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readBytes is how much input is read at once: the size of a pipe.
const readBytes = 64 << 10

var errLongLine = errors.New("the line is too long")

// A lineReader cuts its input at newlines. The last line needs none.
type lineReader struct {
	in     *bufio.Reader
	limit  int   // on a line's bytes, so that input without newlines cannot fill the memory
	raw    bool  // keep carriage returns and a byte order mark
	number int64 // of the line that next last worked on, from 1
	utf16  bool  // the input is being turned from that into UTF-8
	ended  bool  // a terminal would go on after Ctrl-D, if asked
}

func newLineReader(in io.Reader, limit int, raw bool) *lineReader {
	return &lineReader{in: bufio.NewReaderSize(in, readBytes), limit: limit, raw: raw}
}

// next returns a line, which is the caller's to keep and never nil, or io.EOF.
func (r *lineReader) next() ([]byte, error) {
	if r.ended {
		return nil, io.EOF
	}
	if r.number++; r.number == 1 && !r.raw {
		// The decoder waits for three bytes, which would hold back a short first line
		// from a terminal or a pipe. No byte order mark starts with an ASCII character.
		if first, err := r.in.Peek(1); errors.Is(err, io.EOF) {
			return nil, err
		} else if err == nil && first[0] >= utf8.RuneSelf {
			mark, _ := r.in.Peek(2) // a shorter input has none
			r.utf16 = string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff"
			r.in = bufio.NewReaderSize(transform.NewReader(r.in, unicode.BOMOverride(transform.Nop)), readBytes)
		}
	}
	line, err := []byte{}, bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		part, err = r.in.ReadSlice('\n')
		if line = append(line, part...); len(line) > r.limit {
			return nil, fmt.Errorf("%w: the limit is %d bytes", errLongLine, r.limit)
		}
	}
	if r.ended = errors.Is(err, io.EOF); err != nil && !r.ended {
		return nil, fmt.Errorf("reading the input: %w", err)
	}
	if r.ended && len(line) == 0 {
		return nil, io.EOF
	}
	// The decoder replaces what is not UTF-16, and reads UTF-32 as text with a NUL after each character.
	if r.utf16 && bytes.ContainsAny(line, "\x00\uFFFD") {
		return nil, errors.New("the input starts with UTF-16's byte order mark, but is not text in UTF-16: convert it to UTF-8, or send its bytes with --raw")
	}
	line = bytes.TrimSuffix(line, []byte("\n"))
	if !r.raw {
		line = bytes.TrimSuffix(line, []byte("\r"))
	}
	return line, nil
}
