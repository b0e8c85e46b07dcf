package load

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

const (
	// fetchVersion is the last that names topics.
	fetchVersion = 12
	// fetchBytes is the default of Kafka's consumer for one partition.
	fetchBytes = 1 << 20
	// brokersOwnBytes are those at a batch's start that a broker may fill in: from
	// the offset up to the latest timestamp, and so the checksum too.
	brokersOwnBytes = 43
)

// fetcher reads one partition, one request at a time.
type fetcher struct {
	conn      *conn
	partition int32
	request   *kmsg.FetchRequest
	frame     []byte
	response  kmsg.FetchResponse
}

func newFetcher(ctx context.Context, t *topic, partition int32) (*fetcher, error) {
	c, err := t.dial(ctx, t.leaders[partition])
	if err != nil {
		return nil, err
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.PartitionMaxBytes = partition, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.SessionEpoch = fetchVersion, -1, -1
	request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 1, fetchBytes, int32(requestTimeout.Milliseconds())
	request.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	return &fetcher{conn: c, partition: partition, request: request, response: kmsg.FetchResponse{Version: fetchVersion}}, nil
}

// fetch shows visit each whole batch of one reply, and gives the offset after them.
func (f *fetcher) fetch(from ids.Offset, visit func(base ids.Offset, batch []byte) error) (ids.Offset, error) {
	data, err := f.fetchBytesFrom(from)
	next := from
	for err == nil && len(data) >= record.HeaderSize {
		var header record.Header
		if header, err = record.ParseHeader(data); err != nil || int(header.Size) > len(data) {
			break // a reply may end in part of a batch
		}
		err = visit(header.BaseOffset, data[:header.Size])
		next, data = header.NextOffset(), data[header.Size:]
	}
	if err != nil {
		return next, fmt.Errorf("fetching partition %d from offset %d: %w", f.partition, from, err)
	} else if next <= from {
		return next, fmt.Errorf("partition %d has nothing at offset %d, which was acknowledged", f.partition, from)
	}
	return next, nil
}

func (f *fetcher) fetchBytesFrom(from ids.Offset) ([]byte, error) {
	f.request.Topics[0].Partitions[0].FetchOffset = int64(from)
	f.frame = formatter.AppendRequest(f.frame[:0], f.request, 0)
	if err := f.conn.exchange(f.frame, &f.response); err != nil {
		return nil, err
	}
	if len(f.response.Topics) != 1 || len(f.response.Topics[0].Partitions) != 1 {
		return nil, cmp.Or(kerr.ErrorForCode(f.response.ErrorCode), errNotOnePartition)
	}
	answer := &f.response.Topics[0].Partitions[0]
	return answer.RecordBatches, kerr.ErrorForCode(answer.ErrorCode)
}

// fetchRepeatedly reads the entries round and round until the deadline, and counts their bytes.
func (f *fetcher) fetchRepeatedly(entries []ackedBatch, deadline time.Time, took *Histogram) (total int, err error) {
	if len(entries) == 0 {
		return 0, nil
	}
	count := func(_ ids.Offset, batch []byte) error { total += len(batch); return nil }
	offset := entries[0].offset
	for due := time.Now(); err == nil && due.Before(deadline); due = time.Now() {
		if offset, err = f.fetch(offset, count); offset > entries[len(entries)-1].offset {
			offset = entries[0].offset
		}
		took.since(due)
	}
	return total, err
}

// ackedBatches is what was acknowledged in each partition, by offset.
type ackedBatches map[int32][]ackedBatch

type ackedBatch struct {
	offset ids.Offset
	batch  []byte
}

func newAckedBatches(producers []*producer) ackedBatches {
	l := ackedBatches{}
	for _, p := range producers {
		for i, offset := range p.offsets {
			l[p.partitionOf(i)] = append(l[p.partitionOf(i)], ackedBatch{offset, p.batches[i%len(p.batches)]})
		}
	}
	for _, entries := range l {
		slices.SortFunc(entries, func(a, b ackedBatch) int { return cmp.Compare(a.offset, b.offset) })
	}
	return l
}

// readBack checks that every partition holds the acknowledged batches and nothing between them.
func (l ackedBatches) readBack(ctx context.Context, t *topic) error {
	return t.eachPartition(ctx, func(ctx context.Context, partition int32) error {
		f, err := newFetcher(ctx, t, partition)
		if err != nil {
			return err
		}
		return f.compare(l[partition])
	})
}

func (f *fetcher) compare(entries []ackedBatch) (err error) {
	check := func(base ids.Offset, batch []byte) error {
		if len(entries) == 0 || entries[0].offset > base {
			return fmt.Errorf("offset %d holds a batch that was not acknowledged there", base)
		}
		if want := entries[0]; want.offset != base || !bytes.Equal(want.batch[brokersOwnBytes:], batch[brokersOwnBytes:]) {
			return fmt.Errorf("offset %d does not hold the batch that was acknowledged there", want.offset)
		}
		entries = entries[1:]
		return nil
	}
	if len(entries) == 0 {
		return nil
	}
	for next := entries[0].offset; err == nil && len(entries) > 0; {
		next, err = f.fetch(next, check)
	}
	return err
}
