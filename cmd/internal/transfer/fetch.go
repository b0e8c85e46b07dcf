package transfer

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

// fetchResult has a chunk for each cursor that was served.
type fetchResult struct {
	chunks           []Chunk
	served, unserved []*Cursor
}

func (r *fetchResult) add(c *Cursor, chunk Chunk) {
	c.Position, c.logStart, c.fetched = chunk.To, min(chunk.LogStart, chunk.To.Offset), true
	c.servedAt = time.Now()
	r.chunks, r.served = append(r.chunks, chunk), append(r.served, c)
}

var errNoRecords = client.APIError(kerr.OffsetNotAvailable, "the leader gives no records there")

// fetch makes one request, and moves the cursors past what it gets. One that is postponed is neither served nor unserved.
func (p *pass) fetch(ctx context.Context, broker kmsg.Requestor, cursors []*Cursor, wait time.Duration) (result fetchResult, _ error) {
	response, err := newFetch(cursors, wait).RequestWith(ctx, broker)
	if err = requestError(err); err == nil {
		err = partitionError(response.ErrorCode)
	}
	if err != nil {
		return result, cmp.Or(ctx.Err(), p.postpone(err, cursors...))
	}
	type key struct {
		Partition
		id ids.Topic
	}
	answers, bytes := make(map[key]*kmsg.FetchResponseTopicPartition, len(cursors)), 0
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			answers[key{Partition{topic.Topic, topic.Partitions[i].Partition}, topic.TopicID}] = &topic.Partitions[i]
			bytes += len(topic.Partitions[i].RecordBatches)
		}
	}
	var outOfRange []*Cursor
	for _, c := range cursors {
		answer := cmp.Or(answers[key{Partition: c.Partition}], answers[key{Partition{Index: c.Index}, c.topic}])
		switch {
		case answer == nil: // as from a broker that throttles this client
			result.unserved = append(result.unserved, c)
		case answer.ErrorCode == kerr.OffsetOutOfRange.Code:
			outOfRange = append(outOfRange, c)
		case answer.ErrorCode != 0:
			err = p.postpone(partitionError(answer.ErrorCode), c)
		case bytes == 0 && c.fetched && c.Until != imports.NoLimit && response.ThrottleMillis == 0:
			err = p.postpone(errNoRecords, c) // a reader that waited here for ever would say nothing
		default:
			err = result.addAnswer(c, answer)
		}
		if err != nil {
			return result, err
		}
	}
	return result, p.skipDeleted(ctx, outOfRange, &result)
}

func newFetch(cursors []*Cursor, wait time.Duration) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes, request.IsolationLevel = int32(wait.Milliseconds()), 1, responseBytes, readCommitted
	for _, c := range cursors {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != c.Topic {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: c.Topic, TopicID: c.topic})
		}
		asked, topic := kmsg.NewFetchRequestTopicPartition(), &request.Topics[len(request.Topics)-1]
		asked.Partition, asked.CurrentLeaderEpoch, asked.FetchOffset, asked.PartitionMaxBytes = c.Index, c.leaderEpoch, int64(c.Position.Offset), responseBytes
		topic.Partitions = append(topic.Partitions, asked)
	}
	return request
}

// addAnswer adds a chunk if the partition has new records or a new start.
func (r *fetchResult) addAnswer(c *Cursor, answer *kmsg.FetchResponseTopicPartition) error {
	var chunk imports.Chunk
	err := convertOldFormats(answer, c.Position.Offset)
	if err == nil {
		chunk, err = imports.Committed(answer, c.Position, c.Until)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", c.Partition, err)
	}
	if c.Trouble = nil; c.fetched && chunk.To == chunk.From && min(chunk.LogStart, chunk.To.Offset) <= c.logStart {
		r.unserved = append(r.unserved, c)
	} else {
		r.add(c, Chunk{Partition: c.Partition, Chunk: chunk, SourceEnd: ids.Offset(answer.HighWatermark)})
	}
	return nil
}

// skipDeleted finds out on which side of their logs some cursors are. One that lies before the start goes on from there.
func (p *pass) skipDeleted(ctx context.Context, cursors []*Cursor, result *fetchResult) error {
	if len(cursors) == 0 {
		return nil
	}
	var partitions []Partition
	for _, c := range cursors {
		partitions = append(partitions, c.Partition)
	}
	spans, unanswered := p.Spans(ctx, partitions)
	for _, c := range cursors {
		switch span, known := spans[c.Partition]; {
		case known && span.Start > c.Position.Offset:
			skipped := imports.Chunk{From: c.Position, To: imports.Position{Offset: span.Start, Epoch: ids.NoEpoch}, LogStart: span.Start}
			c.Trouble = nil
			result.add(c, Chunk{Partition: c.Partition, Chunk: skipped, SourceEnd: span.End, Skipped: true})
		case known && span.End < c.Position.Offset:
			return fmt.Errorf("%s was copied up to offset %d, and the source ends at %d: %w", c.Partition, c.Position.Offset, span.End, ErrLogRewritten)
		default:
			if err := p.postpone(cmp.Or(unanswered, errNoLeader), c); err != nil {
				return err
			}
		}
	}
	return nil
}

// maxConvertedBytes bounds the messages that are decompressed at a time.
const maxConvertedBytes = 256 << 10

// convertOldFormats replaces an answer that begins with messages from before Kafka 0.11, which a
// compacted topic can keep for ever, with batches of the first of them. Any other it leaves alone.
func convertOldFormats(answer *kmsg.FetchResponseTopicPartition, from ids.Offset) error {
	const atLength, atMagic, counted = 8, 16, 12
	size := 0
	for rest := answer.RecordBatches; len(rest) > atMagic && rest[atMagic] < 2 && size < maxConvertedBytes; {
		length := counted + int(binary.BigEndian.Uint32(rest[atLength:]))
		if length > len(rest) {
			break
		}
		size, rest = size+length, rest[length:]
	}
	if size == 0 {
		if len(answer.RecordBatches) > atMagic && answer.RecordBatches[atMagic] < 2 {
			answer.RecordBatches = nil // the response ends inside the first message
		}
		return nil
	}
	answer.RecordBatches = answer.RecordBatches[:size]
	old, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: int64(from)}, answer, kgo.DefaultDecompressor(), nil)
	answer.RecordBatches = nil
	for rest := old.Records; len(rest) > 0; {
		first, header := rest[0], record.PlainHeader()
		n := slices.IndexFunc(rest, func(r *kgo.Record) bool {
			return r.Attrs != first.Attrs || r.Offset-first.Offset > 1<<20 || r.Attrs.TimestampType() == 1 && !r.Timestamp.Equal(first.Timestamp)
		})
		if n < 0 {
			n = len(rest)
		}
		records := make([]record.Record, n)
		for i, r := range rest[:n] {
			records[i] = record.Record{Offset: ids.Offset(r.Offset), Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
			if r.Attrs.TimestampType() < 0 {
				records[i].Timestamp = record.NoTimestamp
			}
		}
		if header.LeaderEpoch, header.Attributes = ids.NoEpoch, record.Attributes(first.Attrs.CompressionType()); first.Attrs.TimestampType() == 1 {
			header.Attributes |= record.LogAppendTime
		}
		answer.RecordBatches = append(answer.RecordBatches, record.BuildAtOffsets(header, records, records[n-1].Offset+1).Bytes...)
		rest = rest[n:]
	}
	return old.Err
}
