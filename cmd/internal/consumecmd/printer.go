package consumecmd

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

const (
	// chunkBytes is about how much is written at once: the size of a pipe.
	chunkBytes = 64 << 10

	// writeGrace is how long a write may go on after Ctrl-C. One into a pipe that
	// nobody reads would never end.
	writeGrace = time.Second
)

// A printer writes records, and knows exactly how many it has written.
type printer struct {
	out       io.Writer
	json      bool
	terminal  bool
	separator []byte // between key and value; empty to leave keys out

	chunk bytes.Buffer
	ends  []int // where each record's line ends in chunk
}

func newPrinter(out io.Writer, json bool, separator []byte) *printer {
	return &printer{out: out, json: json, terminal: client.IsTerminal(out), separator: separator}
}

// print returns how many of the records are wholly written: all, unless it fails.
// After a failure the printer must not be used again.
func (p *printer) print(ctx context.Context, records []*kgo.Record) (printed int, err error) {
	for printed < len(records) && err == nil {
		if err = ctx.Err(); err != nil {
			break
		}
		p.chunk.Reset()
		p.ends = p.ends[:0]
		for _, record := range records[printed:] {
			p.format(record)
			if p.ends = append(p.ends, p.chunk.Len()); p.chunk.Len() >= chunkBytes {
				break
			}
		}
		var written int
		written, err = p.write(ctx, p.chunk.Bytes())
		whole, _ := slices.BinarySearch(p.ends, written+1)
		printed += whole
	}
	return printed, err
}

func (p *printer) format(record *kgo.Record) {
	if p.json {
		_ = client.PrintJSON(&p.chunk, client.NewRecord(record)) // strings and numbers, into a buffer
		return
	}
	if len(p.separator) > 0 {
		p.text(record.Key)
		p.chunk.Write(p.separator)
	}
	p.text(record.Value)
	p.chunk.WriteByte('\n')
}

func (p *printer) text(data []byte) {
	if !p.terminal {
		p.chunk.Write(data)
		return
	}
	for i, part := range bytes.Split(data, []byte("\t")) { // tabs are harmless, and common
		if i > 0 {
			p.chunk.WriteByte('\t')
		}
		p.chunk.WriteString(client.Safe(string(part)))
	}
}

// write counts a write that it had to abandon as nothing written: a group would
// rather print those records again than lose them.
func (p *printer) write(ctx context.Context, data []byte) (int, error) {
	var written int
	var err error
	done := make(chan struct{})
	go func() {
		written, err = p.out.Write(data)
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(writeGrace):
			return 0, ctx.Err()
		}
	}
	if err != nil {
		return written, fmt.Errorf("printing records: %w", err)
	}
	return written, nil
}

// notices are remarks on standard error. One that repeats the last is left out.
type notices struct {
	out   io.Writer
	mutex sync.Mutex
	last  string
}

func (n *notices) say(format string, args ...any) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if text := client.Safe(fmt.Sprintf(format, args...)); text != n.last {
		n.last = text
		_, _ = fmt.Fprintln(n.out, "quipu:", text) // there is nowhere to report a failure
	}
}
