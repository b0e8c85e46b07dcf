package consumecmd

import (
	"bytes"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

// A smallDisk takes so many bytes, and fails in the middle of the next write.
type smallDisk struct {
	bytes.Buffer
	room int
}

func (d *smallDisk) Write(data []byte) (int, error) {
	written, _ := d.Buffer.Write(data[:min(len(data), d.room-d.Len())])
	if written < len(data) {
		return written, syscall.ENOSPC
	}
	return written, nil
}

func TestThePrinterCountsOnlyWholeLinesThatWereWritten(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		var records []*kgo.Record
		var all string
		for _, size := range rapid.SliceOf(rapid.IntRange(0, 2*chunkBytes)).Draw(t, "sizes") {
			records = append(records, kgo.StringRecord(strings.Repeat("x", size)))
			all += strings.Repeat("x", size) + "\n"
		}
		out := &smallDisk{room: rapid.IntRange(0, len(all)).Draw(t, "room")}
		printed, err := newPrinter(out, false, nil).print(ctx, records)
		want := all[:out.room]
		if out.String() != want || printed != strings.Count(want, "\n") || (err == nil) != (want == all) {
			t.Fatalf("wrote %d bytes of %d, counted %d records and returned %v", out.Len(), len(want), printed, err)
		}
	})
}

func TestRecordsAreSpelledOutOnlyOnATerminal(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: "k\a=\ta\x1b]0;b\r\n\xff\n",
		true:  `k\a=` + "\t" + `a\x1b]0;b\r\n\xff` + "\n",
	} {
		var out strings.Builder
		printer := &printer{out: &out, terminal: terminal, separator: []byte("=")}
		if _, err := printer.print(t.Context(), []*kgo.Record{kgo.KeyStringRecord("k\a", "\ta\x1b]0;b\r\n\xff")}); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, out.String()); diff != "" {
			t.Error(diff)
		}
	}
}
