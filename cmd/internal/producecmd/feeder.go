package producecmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/core/storage/record"
)

const (
	// maxLineBytes bounds a line that may fit its topic once it is compressed.
	maxLineBytes = 512 << 20
	// jsonExpansion is the most bytes that JSON takes to write one: \u0000.
	jsonExpansion = 6
	// lineSlack is room on a line for what is not stored, such as names of fields.
	lineSlack = 64 << 10
)

// A feeder makes a record of each line, fits it to the destination, and gives it to the sender.
type feeder struct {
	*produce
	cmd    *cobra.Command
	to     *destination
	sender *sender
	lines  *lineReader
	// codecs are tried in turn on a record that is too large for an ordinary batch.
	codecs []client.Codec
	warned map[string]bool
}

func (p *produce) newFeeder(cmd *cobra.Command, to *destination, sender *sender) *feeder {
	f := &feeder{produce: p, cmd: cmd, to: to, sender: sender, warned: map[string]bool{}}
	f.codecs = []client.Codec{client.NewCodec(p.compression.Word, p.compression.Value())}
	if p.format.json && !cmd.Flags().Changed("compression") {
		// An export does not say that a record fitted its old topic only compressed.
		f.codecs = append(f.codecs, client.Gzip, client.TightZstd)
	}
	limit := to.maxBytes
	if len(f.codecs) > 1 || p.compression.Value() != kgo.NoCompression() {
		limit = record.MaxDecompressedBytes
	}
	if p.format.json {
		limit *= jsonExpansion
	}
	f.lines = newLineReader(cmd.InOrStdin(), min(limit+lineSlack, maxLineBytes), p.raw)
	return f
}

// feed returns [io.EOF] at the input's end.
func (f *feeder) feed() error {
	for {
		if err := f.feedLine(); err != nil {
			return fmt.Errorf("line %d: %w", f.lines.number, err)
		}
	}
}

func (f *feeder) feedLine() error {
	line, err := f.lines.next()
	if errors.Is(err, errLongLine) && f.lines.limit < record.MaxDecompressedBytes {
		return f.to.tooLarge()
	} else if err != nil {
		return err
	}
	r, err := f.format.parse(line)
	if err != nil || r == nil {
		return err
	}
	if err := cmp.Or(f.to.check(r), f.addDelay(r)); err != nil {
		return err
	}
	if !f.to.known && !r.Timestamp.IsZero() && time.Since(r.Timestamp) > defaultRetention {
		f.warnOnce("is over 7 days old, and no ACL allows reading the topic's retention.ms: if that is shorter, such records are deleted at once (see --no-timestamps)")
	}
	f.choosePartition(r)
	size := client.SizeBound(r)
	if size <= f.to.maxBytes {
		return f.sender.send(f.lines.number, r)
	}
	if size > record.MaxDecompressedBytes {
		return fmt.Errorf("a record can have at most %d MiB before compression", record.MaxDecompressedBytes>>20)
	}
	codec, fits := client.Fit(r, f.to.maxBytes, f.codecs...)
	if !fits {
		return f.to.tooLarge()
	}
	if codec.Name != f.compression.Word {
		f.warnOnce("fits the topic's max.message.bytes only when compressed: such records are written with " + codec.Name)
	}
	return f.sender.sendAlone(f.lines.number, r, codec)
}

func isDeliverAt(h kgo.RecordHeader) bool { return h.Key == record.DeliverAtHeader }

// addDelay sets the time of delivery, counted from now, in place of any that the line has.
func (f *feeder) addDelay(r *kgo.Record) error {
	if f.delay == 0 {
		return nil
	}
	now := time.Now()
	at := now.Add(f.delay).UnixMilli()
	if f.to.retentionMs >= 0 && at-cmp.Or(r.Timestamp, now).UnixMilli() > f.to.retentionMs {
		return fmt.Errorf("with --delay %v the topic's retention.ms of %d would delete it before it is due: raise that with `quipu topic alter %s --set retention.ms=N`",
			f.delay, f.to.retentionMs, f.to.topic)
	}
	// Lines share the headers of the flags.
	r.Headers = slices.DeleteFunc(slices.Clone(r.Headers), isDeliverAt)
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: record.DeliverAtHeader, Value: strconv.AppendInt(nil, at, 10)})
	return nil
}

// choosePartition keeps a record's own partition if the topic has it, unless --partition names one.
func (f *feeder) choosePartition(r *kgo.Record) {
	count := int32(f.to.partitions)
	switch {
	case f.partition != anyPartition:
		r.Partition = f.partition
	case r.Partition >= count:
		f.warnOnce(fmt.Sprintf("names a partition that the topic, with %s, lacks: such records go to another", client.Count(count, "partition")))
		if r.Partition %= count; r.Key != nil { // records without keys so stay in order
			r.Partition = anyPartition
		}
	}
}

// warnOnce says something about the present line, unless it was said about an earlier one.
func (f *feeder) warnOnce(text string) {
	if !f.warned[text] && !f.quiet {
		f.warned[text] = true
		f.cmd.PrintErrf("quipu: line %d %s\n", f.lines.number, text)
	}
}
