package consumecmd

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

const (
	// chunkBytes is how much is written at once, unless one record is more. A pipe
	// takes a write of this size whole or not at all, so what has been printed is
	// known even when a write has to be abandoned.
	chunkBytes = 4096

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
func (p *printer) print(ctx context.Context, records []*kgo.Record) (int, error) {
	var printed atomic.Int64
	result := make(chan error, 1)
	go func() { result <- p.writeAll(ctx, records, &printed) }()
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		select {
		case err = <-result:
		case <-time.After(writeGrace):
			err = ctx.Err()
		}
	}
	return int(printed.Load()), err
}

func (p *printer) writeAll(ctx context.Context, records []*kgo.Record, printed *atomic.Int64) error {
	for _, record := range records {
		p.format(record)
		if p.chunk.Len() > chunkBytes && len(p.ends) > 0 {
			if err := p.flush(ctx, printed); err != nil {
				return err
			}
		}
		p.ends = append(p.ends, p.chunk.Len())
	}
	return p.flush(ctx, printed)
}

// flush writes the lines that have an entry in ends, and keeps any that follows.
func (p *printer) flush(ctx context.Context, printed *atomic.Int64) error {
	if len(p.ends) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	written, err := p.out.Write(p.chunk.Next(p.ends[len(p.ends)-1]))
	whole, _ := slices.BinarySearch(p.ends, written+1)
	printed.Add(int64(whole))
	p.ends = p.ends[:0]
	if err != nil {
		return fmt.Errorf("printing records: %w", err)
	}
	return nil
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

// notices are remarks on standard error. One that repeats the last is left out.
type notices struct {
	out   io.Writer
	mutex sync.Mutex
	last  string
}

func (n *notices) printf(format string, args ...any) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if text := client.Safe(fmt.Sprintf(format, args...)); text != n.last {
		n.last = text
		_, _ = fmt.Fprintln(n.out, "quipu:", text) // there is nowhere to report a failure
	}
}
