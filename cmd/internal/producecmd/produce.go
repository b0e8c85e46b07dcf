package producecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
	"quipu/core/storage/record"
)

const (
	// Reading pauses when this much is unacknowledged: enough to keep several
	// full batches in flight to each of a dozen partitions.
	bufferedBytes   = 32 << 20
	bufferedRecords = 100_000

	// smallestBatchLimit and longestLinger are as far as franz-go goes.
	smallestBatchLimit = 512
	longestLinger      = time.Minute
)

type produce struct {
	client.Options
	format        format
	separator     string
	key           string
	headers       []string
	input         client.Choice[bool]
	acks          client.Choice[kgo.Acks]
	compression   client.Choice[kgo.CompressionCodec]
	linger, delay time.Duration
	partition     int32
	raw, quiet    bool
}

// New returns the command.
func New() *cobra.Command {
	p := &produce{
		input: client.Choice[bool]{Word: "lines", Among: map[string]bool{"lines": false, "json": true}},
		acks: client.Choice[kgo.Acks]{Word: "all", Among: map[string]kgo.Acks{
			"all": kgo.AllISRAcks(), "-1": kgo.AllISRAcks(), "1": kgo.LeaderAck(), "0": kgo.NoAck(),
		}},
		compression: client.Choice[kgo.CompressionCodec]{Word: "none", Among: map[string]kgo.CompressionCodec{
			"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
			"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
		}},
	}
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write each line of standard input as a record",
		Long: `Write each line of standard input as a record. A missing topic is created.

Status 0 means that every line was written. The first line that cannot be stops the command,
and the error names it. Ctrl-C stops reading, and waits for what was already sent.

Keys hash to partitions as in Kafka's Java client. Records without keys are spread over the
partitions, and keep their order only within each. CRLF line ends and a byte order mark are
dropped, and text with UTF-16's mark becomes UTF-8. An empty line is a record with an empty
value, unless lines have keys or are JSON.

With --input json, a record keeps its timestamp, and its partition if the topic has that one. One
so old that the topic's retention would delete it at once is refused. Sizes count after
compression: without --compression, a record that fits only compressed is written with gzip, or
else zstd. A line can have up to 512 MiB, and a record 256 MiB before compression.`,
		Example: `  echo hello | quipu produce greetings
  quipu produce logs --compression zstd < app.log
  printf 'ada:42\ngrace:\n' | quipu produce scores --key-separator : --tombstones
  echo 'remind ada' | quipu produce jobs --delay 10m
  quipu consume old --exit-at-end --json | quipu produce new --input json`,
		Args: client.One("topic"),
		RunE: p.run,
	}
	p.Register(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&p.separator, "key-separator", "s", "", "the first `TEXT` on a line ends its key; \\t is a tab")
	flags.StringVarP(&p.key, "key", "k", "", "give every record this `TEXT` as its key")
	flags.BoolVar(&p.format.tombstones, "tombstones", false, "send an empty value as null, which deletes its key from a compacted topic")
	flags.StringArrayVarP(&p.headers, "header", "H", nil, "a header for every record, as `key=value`; may be repeated")
	flags.Var(&p.input, "input", "what a line is: lines, or json as consume --json prints it")
	flags.BoolVar(&p.format.undated, "no-timestamps", false, "with --input json, leave the lines' timestamps out, so that records get the present time")
	flags.BoolVar(&p.format.skipBlank, "skip-blank", false, "leave out lines that are empty or only spaces")
	flags.BoolVar(&p.raw, "raw", false, "send the bytes as they are, with carriage returns and any byte order mark")
	flags.Int32VarP(&p.partition, "partition", "p", 0, "write everything to partition `N`")
	flags.Var(&p.acks, "acks", "whose acknowledgement to wait for: all (the in-sync replicas), 1 (the leader) or 0 (nobody)")
	duration.Var(flags, &p.linger, "linger", 5*time.Millisecond, "how long a record may wait for others to share its batch")
	duration.Var(flags, &p.delay, "delay", 0, "keep each record from share groups for this long, by the header "+record.DeliverAtHeader)
	flags.VarP(&p.compression, "compression", "z", "none, gzip, snappy, lz4 or zstd")
	flags.BoolVarP(&p.quiet, "quiet", "q", false, "say nothing unless something fails")
	return cmd
}

// readFlags checks the flags against each other, and completes the format.
func (p *produce) readFlags(cmd *cobra.Command) error {
	p.format.json, p.format.separator = p.input.Value(), client.Separator(p.separator)
	given := cmd.Flags().Changed
	if given("key") {
		p.format.key = []byte(p.key)
	}
	switch {
	case given("key-separator") && (p.separator == "" || strings.Contains(p.separator, "\n")):
		return errors.New("--key-separator cannot be empty or hold a newline")
	case p.format.json && (p.separator != "" || given("key") || p.format.tombstones):
		return errors.New("with --input json each line gives its own key and value: drop --key, --key-separator and --tombstones")
	case given("key") && p.separator != "":
		return errors.New("a record has one key: drop --key or --key-separator")
	case p.format.tombstones && p.separator == "" && !given("key"):
		return errors.New("--tombstones needs --key or --key-separator: a tombstone deletes a key")
	case p.format.undated && !p.format.json:
		return errors.New("--no-timestamps needs --input json: other lines have none")
	case p.linger < 0 || p.linger > longestLinger:
		return fmt.Errorf("--linger is %v: it must be from 0 to %v", p.linger, longestLinger)
	case p.delay < 0:
		return fmt.Errorf("--delay is %v: it cannot be negative", p.delay)
	case p.partition < 0:
		return fmt.Errorf("--partition is %d: partitions are numbered from 0", p.partition)
	case !given("partition"):
		p.partition = anyPartition
	}
	for _, header := range p.headers {
		key, value, found := strings.Cut(header, "=")
		if !found {
			return fmt.Errorf("--header %q is not key=value", header)
		} else if key == record.DeliverAtHeader && given("delay") {
			return fmt.Errorf("--delay sets the header %s: drop one of the two", key)
		}
		p.format.headers = append(p.format.headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
	}
	return nil
}

func (p *produce) run(cmd *cobra.Command, args []string) error {
	if err := p.readFlags(cmd); err != nil {
		return exit.Usage(err)
	}
	var to *destination
	err := p.Run(cmd, func(ctx context.Context, connection *kgo.Client) (err error) {
		to, err = p.prepare(ctx, cmd, connection, args[0])
		return err
	})
	if err != nil {
		return err
	}
	if int(p.partition) >= to.partitions {
		return client.NoPartition(to.topic, p.partition, to.partitions)
	}
	connection, err := p.Connect(cmd.Context(), p.producerOptions(to)...)
	if err != nil {
		return err
	}
	defer connection.Close()
	sender, err := newSender(connection, to.topic)
	if err != nil {
		return err
	}
	defer sender.large.Close()

	interrupt, stop := client.Interruptible(cmd.Context())
	defer stop()
	typed := client.IsTerminal(cmd.InOrStdin())
	if typed && !p.quiet {
		cmd.PrintErrln("type one record a line; Ctrl-D ends")
	}
	written, err := p.transfer(interrupt, p.newFeeder(cmd, to, sender).feed, sender)
	interrupted := errors.Is(err, context.Canceled)
	if errors.Is(err, errStalled) {
		err = fmt.Errorf("%w; %s", err, to.diagnose(cmd.Context(), p.Administer(connection)))
	}
	if err != nil && !interrupted {
		return fmt.Errorf("%w; %s", err, p.summary(written))
	}
	if interrupted && !typed { // at a terminal, Ctrl-C is just a way to finish
		cmd.PrintErrln("interrupted before the end of the input")
		return cmp.Or(p.report(cmd, written), exit.Silent(client.StatusInterrupted))
	}
	return p.report(cmd, written)
}

func (p *produce) producerOptions(to *destination) []kgo.Opt {
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(to.topic),
		kgo.RecordPartitioner(partitioner{}),
		kgo.RequiredAcks(p.acks.Value()),
		kgo.ProducerLinger(p.linger),
		kgo.ProducerBatchCompression(p.compression.Value()),
		kgo.ProducerBatchMaxBytes(int32(max(to.maxBytes, smallestBatchLimit))),
		kgo.MaxBufferedBytes(max(to.maxBytes, bufferedBytes)),
		kgo.MaxBufferedRecords(bufferedRecords),
	}
	if to.maxBytes < smallestBatchLimit {
		options = append(options, kgo.MaxBufferedRecords(1)) // one record a batch
	}
	if p.acks.Value() != kgo.AllISRAcks() {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	return options
}

// transfer sends the input until it ends, a line fails, the cluster stalls or
// interrupt ends. The error of an interruption is [context.Canceled].
func (p *produce) transfer(interrupt context.Context, feed func() error, sender *sender) (tally, error) {
	// A read of standard input cannot be called off, so it has a goroutine that
	// may be left behind.
	reading, finish := context.WithCancelCause(interrupt)
	go func() { finish(feed()) }()
	timeout := p.Timeout + p.linger
	stalled := sender.watch(reading, timeout)
	if stalled == nil {
		stalled = sender.drain(timeout)
	}
	written, firstError := sender.result()
	if err := cmp.Or(firstError, stalled); err != nil {
		return written, err
	}
	switch cause := context.Cause(reading); {
	case errors.Is(cause, io.EOF):
		return written, nil
	case errors.Is(cause, context.Cause(interrupt)):
		return written, context.Canceled
	default:
		return written, cause
	}
}

func (p *produce) summary(written tally) string {
	verb := "wrote"
	if p.acks.Value() == kgo.NoAck() {
		verb = "sent" // and nobody said that they arrived
	}
	return fmt.Sprintf("%s %s to %s", verb, client.Count(written.Records, "record"), client.Safe(written.Topic))
}

func (p *produce) report(cmd *cobra.Command, written tally) error {
	if p.JSON {
		return client.PrintJSON(cmd.OutOrStdout(), written)
	}
	if !p.quiet {
		cmd.PrintErrln(p.summary(written))
	}
	return nil
}
