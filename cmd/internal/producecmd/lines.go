package producecmd

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// readBytes is how much input is read at once: the size of a pipe.
const readBytes = 64 << 10

var (
	utf8Mark          = []byte("\xef\xbb\xbf")
	utf16LittleEndian = []byte("\xff\xfe")
	utf16BigEndian    = []byte("\xfe\xff")

	errLongLine = errors.New("the line is too long")
)

// A lineReader cuts its input at newlines. The last line needs none.
type lineReader struct {
	in     *bufio.Reader
	limit  int   // on a line's bytes, so that input without newlines cannot fill the memory
	raw    bool  // keep carriage returns and a byte order mark
	number int64 // of the line that next last worked on, from 1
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
	r.number++
	line, err := []byte{}, bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		part, err = r.in.ReadSlice('\n')
		if line = append(line, part...); len(line) > r.limit {
			return nil, errLongLine
		}
	}
	if r.ended = errors.Is(err, io.EOF); err != nil && !r.ended {
		return nil, fmt.Errorf("reading the input: %w", err)
	}
	if r.number == 1 && !r.raw {
		if bytes.HasPrefix(line, utf16LittleEndian) || bytes.HasPrefix(line, utf16BigEndian) {
			return nil, errors.New("the input is UTF-16: pass it through `iconv -f UTF-16 -t UTF-8`, or give --raw to send its bytes as they are")
		}
		line = bytes.TrimPrefix(line, utf8Mark)
	}
	if r.ended && len(line) == 0 {
		return nil, io.EOF
	}
	line = bytes.TrimSuffix(line, []byte("\n"))
	if !r.raw {
		line = bytes.TrimSuffix(line, []byte("\r"))
	}
	return line, nil
}
