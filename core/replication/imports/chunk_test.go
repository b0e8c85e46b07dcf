package imports_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

// source is a log with transactions and compaction's gaps, and the records that a consumer must be given.
type source struct {
	batches   []record.Batch
	aborted   []kmsg.FetchResponseTopicPartitionAbortedTransaction
	abortedAt []ids.Offset
	committed []record.Record
	end       ids.Offset
}

func drawSource(t *rapid.T) *source {
	s, epoch := new(source), ids.LeaderEpoch(0)
	open := map[ids.Producer][]record.Record{}
	add := func(b record.Batch) {
		b.Assign(b.BaseOffset, epoch)
		s.batches, s.end = append(s.batches, b), b.NextOffset()
	}
	finish := func(producer ids.Producer) {
		commit := rapid.Bool().Draw(t, "commit")
		if commit {
			s.committed = append(s.committed, open[producer]...)
		} else {
			s.aborted = append(s.aborted, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: int64(producer), FirstOffset: int64(open[producer][0].Offset)})
			s.abortedAt = append(s.abortedAt, s.end)
		}
		marker := record.BuildMarker(producer, 0, record.Marker{Commit: commit}, 1)
		marker.BaseOffset = s.end
		add(marker)
		delete(open, producer)
	}
	field, gap := rapid.SampledFrom([][]byte{nil, {}, []byte("text")}), rapid.SampledFrom([]ids.Offset{0, 0, 0, 1, 40})
	for range rapid.IntRange(1, 12).Draw(t, "batches") {
		epoch += rapid.SampledFrom([]ids.LeaderEpoch{0, 0, 2}).Draw(t, "elections")
		producer := ids.Producer(rapid.IntRange(-1, 2).Draw(t, "producer"))
		if open[producer] != nil && rapid.Bool().Draw(t, "ends") {
			finish(producer)
			continue
		}
		var records []record.Record
		next := s.end
		for range rapid.IntRange(1, 3).Draw(t, "records") {
			next += gap.Draw(t, "gap") + 1
			records = append(records, record.Record{
				Offset: next - 1, Timestamp: rapid.Int64Range(-1, 9).Draw(t, "time"), Key: field.Draw(t, "key"), Value: field.Draw(t, "value"),
				Headers: []record.RecordHeader{{Key: "h", Value: field.Draw(t, "header")}, {Key: "h"}},
			})
		}
		h := record.Header{Producer: producer, Attributes: record.Attributes(rapid.IntRange(0, int(record.Zstd)).Draw(t, "codec"))}
		if producer > 0 {
			h.Attributes, open[producer] = h.Attributes|record.Transactional, append(open[producer], records...)
		} else {
			s.committed = append(s.committed, records...)
		}
		add(record.BuildAtOffsets(h, records, next+gap.Draw(t, "compacted tail")))
	}
	for producer := ids.Producer(1); producer <= 2; producer++ {
		if open[producer] != nil {
			finish(producer)
		}
	}
	slices.SortFunc(s.committed, func(a, b record.Record) int { return int(a.Offset - b.Offset) })
	return s
}

// fetch answers as a broker does, with a few batches and a piece of the next.
func (s *source) fetch(t *rapid.T, from ids.Offset) *kmsg.FetchResponseTopicPartition {
	answer := new(kmsg.FetchResponseTopicPartition)
	rest := s.batches[slices.IndexFunc(s.batches, func(b record.Batch) bool { return b.NextOffset() > from }):]
	whole := rapid.IntRange(1, len(rest)).Draw(t, "fetched")
	for _, b := range rest[:whole] {
		answer.RecordBatches = append(answer.RecordBatches, b.Bytes...)
	}
	if whole < len(rest) {
		answer.RecordBatches = append(answer.RecordBatches, rest[whole].Bytes[:rapid.IntRange(0, len(rest[whole].Bytes)-1).Draw(t, "piece")]...)
	}
	for i, txn := range s.aborted {
		if s.abortedAt[i] >= from {
			answer.AbortedTransactions = append(answer.AbortedTransactions, txn)
		}
	}
	return answer
}

// recordsOf holds a chunk to what a leader requires.
func recordsOf(t *rapid.T, c imports.Chunk) (records []record.Record) {
	for next, rest := c.From.Offset, c.Batches; len(rest) > 0; {
		b, err := record.ValidateImported(rest)
		if err == nil {
			err = record.NewLargeDecompressor().ValidateRecords(&b)
		}
		if err != nil || b.Producer != ids.NoProducer || b.BaseOffset < next || b.NextOffset() > c.To.Offset {
			t.Fatalf("the chunk from %+v to %+v has %+v: %v", c.From, c.To, b.Header, err)
		}
		for r := range b.Records() {
			records = append(records, r)
		}
		next, rest = b.NextOffset(), rest[b.Size:]
	}
	return records
}

func TestChunksHaveExactlyTheCommittedRecordsWhereverTheyBeginAndEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawSource(t)
		at := imports.Position{Offset: ids.Offset(rapid.Int64Range(0, int64(s.end)).Draw(t, "start")), Epoch: ids.NoEpoch}
		want := slices.DeleteFunc(slices.Clone(s.committed), func(r record.Record) bool { return r.Offset < at.Offset })
		var got []record.Record
		for at.Offset < s.end {
			limit := at.Offset + rapid.SampledFrom([]ids.Offset{1, 5, 1000}).Draw(t, "limit")
			c, err := imports.Committed(s.fetch(t, at.Offset), at, limit)
			if err != nil || c.To.Offset <= at.Offset {
				t.Fatalf("from %+v it gets to %+v: %v", at, c.To, err)
			}
			got, at = append(got, recordsOf(t, c)...), c.To
		}
		if diff := cmp.Diff(want, got); len(want)+len(got) > 0 && diff != "" || at.Offset != s.end {
			t.Fatalf("it ends at %d of %d (-want +got):\n%s", at.Offset, s.end, diff)
		}
	})
}

func TestWhatIsLeftOfAChunkHasTheRecordsThatACopyLacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawSource(t)
		c, _ := imports.Committed(s.fetch(t, 0), imports.Beginning, imports.NoLimit)
		copied := imports.Position{Offset: ids.Offset(rapid.Int64Range(0, int64(c.To.Offset)+1).Draw(t, "copied")), Epoch: ids.NoEpoch}
		want := slices.DeleteFunc(recordsOf(t, c), func(r record.Record) bool { return r.Offset < copied.Offset })
		rest, more, err := c.After(copied)
		if err != nil || more != (copied.Offset < c.To.Offset) {
			t.Fatalf("more: %t, %v", more, err)
		}
		if diff := cmp.Diff(want, recordsOf(t, rest)); len(want) > 0 && diff != "" {
			t.Fatalf("(-want +got):\n%s", diff)
		}
	})
}

func TestAChunkDoesNotFollowACopyOfAnotherHistory(t *testing.T) {
	c := imports.Chunk{From: imports.Position{Offset: 10, Epoch: 5}, To: imports.Position{Offset: 14, Epoch: 6}}
	for i, epoch := range []ids.LeaderEpoch{5, 5, 6, 6} {
		b := record.Build(record.Header{BaseOffset: ids.Offset(10 + i)}, make([]record.Record, 1))
		b.MarkImported(epoch)
		c.Batches = append(c.Batches, b.Bytes...)
	}
	for copied, follows := range map[imports.Position]bool{
		{Offset: 12, Epoch: 5}: true, {Offset: 13, Epoch: 6}: true,
		{Offset: 9, Epoch: 5}: false, {Offset: 10, Epoch: 4}: false, {Offset: 10, Epoch: 6}: false, {Offset: 13, Epoch: 5}: false, {Offset: 13, Epoch: 7}: false,
	} {
		if _, _, err := c.After(copied); errors.Is(err, imports.ErrConflict) == follows {
			t.Errorf("after %+v: %v", copied, err)
		}
	}
}

// FuzzCommitted gives the reader and the leader's check any bytes. What the first makes of them is whole batches.
func FuzzCommitted(f *testing.F) {
	f.Add(record.Build(record.PlainHeader(), make([]record.Record, 3)).Bytes, uint8(1))
	f.Add(record.BuildMarker(1, 0, record.Marker{}, 1).Bytes, uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, from uint8) {
		_, _ = record.ValidateImported(bytes.Clone(data))
		c, err := imports.Committed(&kmsg.FetchResponseTopicPartition{RecordBatches: bytes.Clone(data)}, imports.Position{Offset: ids.Offset(from)}, imports.NoLimit)
		for rest := c.Batches; err == nil && len(rest) > 0; {
			b, err := record.Parse(rest)
			if err != nil {
				t.Fatal(err)
			}
			rest = rest[b.Size:]
		}
	})
}
