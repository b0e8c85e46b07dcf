package logcmd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/base/ids"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
)

type dump struct {
	json, records bool
	topic         string
}

func newDump() *cobra.Command {
	var d dump
	command := &cobra.Command{
		Use:   "dump DIR",
		Short: "Print the batches in a data folder, or in one partition's folder",
		Long: `Prints one line for each batch, committed or not, and checks its CRC.
Damage is reported on standard error and skipped, and the status is then 1.`,
		Example: "  quipu log dump quipu-data --topic orders --records",
		Args:    client.One("folder"),
		RunE:    func(command *cobra.Command, args []string) error { return d.run(command, args[0]) },
	}
	command.Flags().BoolVar(&d.json, "json", false, "print each batch as a JSON object")
	command.Flags().BoolVar(&d.records, "records", false, "print each batch's records too")
	command.Flags().StringVar(&d.topic, "topic", "", "print only this topic")
	return command
}

func (d *dump) run(command *cobra.Command, dir string) error {
	inventory, err := inspectReadOnly(dir)
	if err != nil {
		return err
	}
	logs := slices.DeleteFunc(inventory.Logs, func(f *offline.Log) bool { return d.topic != "" && f.Topic != d.topic })
	if d.topic != "" && len(logs) == 0 {
		return fmt.Errorf("%s holds no records of topic %q", client.Safe(dir), d.topic)
	}
	out, damaged := bufio.NewWriter(command.OutOrStdout()), false
	for _, f := range logs {
		findings, err := f.Walk(func(b *record.Batch, file string, position int64) error {
			return d.print(out, describeBatch(f, b, file, position), b)
		})
		if err = errors.Join(err, out.Flush()); err != nil {
			return err
		}
		for _, found := range findings {
			command.PrintErrln(describeFinding(found))
			damaged = damaged || isDamage(found)
		}
	}
	if damaged && inventory.WriteAheadErr == nil {
		return exit.Silent(1)
	}
	return inventory.WriteAheadErr
}

// batch is a line of the dump.
type batch struct {
	Topic         string            `json:"topic"`
	TopicID       string            `json:"topic_id"`
	Partition     int32             `json:"partition"`
	BaseOffset    ids.Offset        `json:"base_offset"`
	LastOffset    ids.Offset        `json:"last_offset"`
	Count         int32             `json:"count"`
	LeaderEpoch   ids.LeaderEpoch   `json:"leader_epoch"`
	Producer      ids.Producer      `json:"producer_id"`
	ProducerEpoch ids.ProducerEpoch `json:"producer_epoch"`
	BaseSequence  int32             `json:"base_sequence"`
	Transactional bool              `json:"transactional"`
	Marker        string            `json:"marker,omitempty"`
	MaxTimestamp  int64             `json:"max_timestamp"`
	DeleteHorizon int64             `json:"delete_horizon,omitempty"`
	Codec         string            `json:"codec"`
	CRC           uint32            `json:"crc"`
	Size          int32             `json:"size"`
	File          string            `json:"file"`
	Position      int64             `json:"position"`
	Records       []*client.Record  `json:"records,omitempty"`

	name string
}

func describeBatch(f *offline.Log, b *record.Batch, file string, position int64) *batch {
	line := &batch{
		Topic: f.Topic, TopicID: client.TopicID(f.Partition.Topic), Partition: f.Partition.Index, name: partitionName(f),
		BaseOffset: b.BaseOffset, LastOffset: b.LastOffset(), Count: b.Count, LeaderEpoch: b.LeaderEpoch,
		Producer: b.Producer, ProducerEpoch: b.ProducerEpoch, BaseSequence: b.BaseSequence, Transactional: b.Transactional(),
		MaxTimestamp: b.MaxTimestamp, Codec: b.Codec().String(), CRC: b.CRC, Size: b.Size, File: path.Base(file), Position: position,
	}
	if horizon, has := b.DeleteHorizon(); has {
		line.DeleteHorizon = horizon
	}
	if b.Control() {
		line.Marker = map[bool]string{true: "commit", false: "abort"}[b.Marker.Commit]
	}
	return line
}

func (d *dump) print(out io.Writer, line *batch, b *record.Batch) error {
	text := line.text()
	if d.records && !b.Control() {
		for r, err := range b.Records() {
			switch {
			case err != nil:
				return fmt.Errorf("reading the records of %s at offset %d: %w", line.name, b.BaseOffset, err)
			case d.json:
				line.Records = append(line.Records, line.jsonRecord(r))
			default:
				text = appendRecord(text, r)
			}
		}
	}
	if d.json {
		return client.PrintJSON(out, line)
	}
	_, err := out.Write(text)
	return err
}

func (b *batch) text() []byte {
	text := fmt.Appendf(nil, "%s offsets=%d-%d records=%d epoch=%d", b.name, b.BaseOffset, b.LastOffset, b.Count, b.LeaderEpoch)
	if b.Producer != ids.NoProducer {
		text = fmt.Appendf(text, " producer=%d producer-epoch=%d sequence=%d", b.Producer, b.ProducerEpoch, b.BaseSequence)
	}
	if b.Marker != "" {
		text = fmt.Appendf(text, " marker=%s", b.Marker)
	} else if b.Transactional {
		text = append(text, " transactional"...)
	}
	return fmt.Appendf(text, " time=%s codec=%s bytes=%d crc=%08x\n", formatTime(b.MaxTimestamp), b.Codec, b.Size, b.CRC)
}

func appendRecord(text []byte, r record.Record) []byte {
	text = fmt.Appendf(text, "  offset=%d time=%s key=%s value=%s", r.Offset, formatTime(r.Timestamp), quote(r.Key), quote(r.Value))
	for _, h := range r.Headers {
		text = fmt.Appendf(text, " header=%q:%s", h.Key, quote(h.Value))
	}
	return append(text, '\n')
}

func (b *batch) jsonRecord(r record.Record) *client.Record {
	from := &kgo.Record{Topic: b.Topic, Partition: b.Partition, Offset: int64(r.Offset), Timestamp: time.UnixMilli(r.Timestamp), Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		from.Headers = append(from.Headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
	}
	return client.NewRecord(from)
}

func quote(bytes []byte) string {
	if bytes == nil {
		return "null"
	}
	return fmt.Sprintf("%q", bytes)
}

func formatTime(ms int64) string {
	if ms < 0 {
		return "none"
	}
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}
