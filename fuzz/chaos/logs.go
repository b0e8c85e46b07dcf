package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
	"quipu/invariants/history"
)

// checkedTopics are those whose every write is noted.
var checkedTopics = []string{logTopic, accountsTopic}

// producing are the options of a producer that fails where franz-go would number its
// batches afresh, since after that it can no longer promise that none is doubled.
var producing = []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.StopProducerOnDataLossDetected()}

func (r *round) startLogClients() {
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.Lz4Compression()} {
		r.writers.running.Go(func() {
			for life := 1; r.writers.ctx.Err() == nil; life++ {
				r.produce(fmt.Sprintf("producer %d.%d", i+1, life), codec)
			}
		})
	}
	for _, topic := range checkedTopics {
		r.readers.running.Go(func() {
			positions := make([]int64, partitions)
			r.readers.repeat(func() { r.consume(topic, positions) })
		})
	}
	r.atEachNode(&r.readers, "watcher", r.watcher)
}

// produce is one producer's life. It does not wait for answers, so a fault finds requests in flight.
func (r *round) produce(name string, codec kgo.CompressionCodec) {
	client := r.client(append(slices.Clone(producing), kgo.ProducerBatchCompression(codec))...)
	defer client.Close()
	var failed atomic.Bool
	for n := 0; r.writers.ctx.Err() == nil && !failed.Load(); time.Sleep(pace) {
		for range rand.IntN(8) {
			n++
			message := history.Message{Key: fmt.Sprintf("%s:%d", name, n), Value: fmt.Sprint(n, strings.Repeat(".", rand.IntN(200)))}
			r.write(client, logTopic, rand.Int32N(partitions), &history.Write{Producer: name, Messages: []history.Message{message}}, func(err error) {
				failed.CompareAndSwap(false, err != nil)
			})
		}
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Patience)
	defer cancel()
	if err := client.Flush(ctx); err != nil && r.t.Context().Err() == nil {
		r.t.Errorf("%s is still waiting for %d records: %v", name, client.BufferedProduceRecords(), err)
	}
}

// write sends a write's one message, and notes what becomes of it.
func (r *round) write(client *kgo.Client, topic string, partition int32, w *history.Write, done func(error)) {
	w.Call, w.PossibleAppends, w.Idempotent = r.now(), 1, true
	r.note(func(e *evidence) { h := e.histories[topic][partition]; h.Writes = append(h.Writes, w) })
	record := &kgo.Record{Topic: topic, Partition: partition, Key: []byte(w.Messages[0].Key), Value: []byte(w.Messages[0].Value)}
	client.Produce(context.Background(), record, func(_ *kgo.Record, err error) {
		r.note(func(e *evidence) {
			if w.Return = r.now(); err == nil {
				w.Acked, w.Offset = true, record.Offset
				e.acknowledged++
			}
		})
		done(err)
	})
}

func (r *round) consumer(topic string, positions []int64) *kgo.Client {
	offsets := map[int32]kgo.Offset{}
	for partition, position := range positions {
		offsets[int32(partition)] = kgo.NewOffset().At(position)
	}
	return r.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: offsets}), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(askTime/4))
}

// consume follows a topic until franz-go reports trouble. That may be a deposed leader's
// word, so it is not judged: if records are gone, the final read will lack them.
func (r *round) consume(topic string, positions []int64) {
	client := r.consumer(topic, positions)
	defer client.Close()
	for ; ; time.Sleep(pace) {
		call := r.now()
		fetches := client.PollFetches(r.readers.ctx)
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			r.noteRead(topic, p.Records, &positions[max(p.Partition, 0)], history.Read{Span: r.since(call), Reader: "the consumer"})
		})
		if fetches.Err() != nil {
			return
		}
	}
}

// noteRead completes a read with one partition's records, and moves the reader's position past them.
func (r *round) noteRead(topic string, records []*kgo.Record, position *int64, read history.Read) {
	if len(records) == 0 {
		return
	}
	read.From, read.Next = *position, records[len(records)-1].Offset+1
	for _, record := range records {
		read.Entries = append(read.Entries, entryOf(record))
	}
	*position = read.Next
	r.note(func(e *evidence) {
		h := e.histories[topic][records[0].Partition]
		h.Reads, e.read = append(h.Reads, read), e.read+len(records)
	})
}

func entryOf(record *kgo.Record) history.Entry {
	e := history.Entry{Offset: record.Offset, LeaderEpoch: record.LeaderEpoch, ProducerID: record.ProducerID, Transactional: record.Attrs.IsTransactional()}
	var marker kmsg.ControlRecordKey
	switch {
	case !record.Attrs.IsControl():
		e.Message = history.Message{Key: string(record.Key), Value: string(record.Value)}
	case marker.ReadFrom(record.Key) == nil && marker.Type == kmsg.ControlRecordKeyTypeCommit:
		e.Kind = history.CommitMarker
	default:
		e.Kind = history.AbortMarker
	}
	return e
}

// watcher asks for latest offsets, and names no leader epoch that could warn the node.
func (r *round) watcher(name string, node *kgo.Broker) func(context.Context) {
	return func(ctx context.Context) {
		request, stable := kmsg.NewPtrListOffsetsRequest(), rand.IntN(4) == 0
		if stable {
			request.IsolationLevel = 1
		}
		for _, topic := range checkedTopics {
			asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
			for partition := range int32(partitions) {
				asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: -1})
			}
			request.Topics = append(request.Topics, asked)
		}
		call := r.now()
		response, err := request.RequestWith(ctx, node)
		if err != nil {
			return
		}
		span := r.since(call)
		r.note(func(e *evidence) {
			for _, topic := range response.Topics {
				for _, answer := range topic.Partitions {
					if h := e.histories[topic.Topic][answer.Partition]; answer.ErrorCode == 0 {
						h.LatestOffsets = append(h.LatestOffsets, history.LatestOffset{Span: span, Reader: name, Offset: answer.Offset, LastStable: stable})
					}
				}
			}
		})
	}
}

// readWhole makes the final read of each of a topic's partitions.
func (r *round) readWhole(topic string) {
	r.t.Helper()
	call, ends := r.now(), r.Ends(topic)
	client := r.consumer(topic, make([]int64, partitions))
	defer client.Close()
	histories := r.evidence.histories[topic]
	for _, h := range histories {
		h.Final = &history.Read{Reader: "the final reader"}
	}
	ctx := harness.Context(r.t)
	for partition, h := range histories {
		for h.Final.Next < ends[int32(partition)] {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				r.t.Fatalf("reading %s at offset %d of %d: %v", h.Name, h.Final.Next, ends[int32(partition)], err)
			}
			for record := range fetches.RecordsAll() {
				final := histories[record.Partition].Final
				final.Entries, final.Next = append(final.Entries, entryOf(record)), record.Offset+1
			}
		}
	}
	for _, h := range histories {
		h.Final.Span = r.since(call)
	}
}
