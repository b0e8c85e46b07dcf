package producerstate

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// partition is a State with the offsets that a log would give it.
type partition struct {
	*State
	guard *guard.Guard
	next  ids.Offset
	now   int64
}

func newPartition(t *testing.T, without ...string) *partition {
	g, err := guard.New(without, nil)
	if err != nil {
		t.Fatal(err)
	}
	return &partition{State: New(), guard: g}
}

func (p *partition) apply(b record.Batch) {
	b.BaseOffset = p.next
	p.Apply(&b, p.now)
	p.next = b.NextOffset()
}

// expect produces a batch, and compares the answer with an offset or an error.
func (p *partition) expect(t *testing.T, h record.Header, want any) {
	t.Helper()
	got := p.next
	duplicate, err := p.CheckBatch(h, p.guard)
	if duplicate != nil {
		got = duplicate.BaseOffset
	} else if err == nil {
		p.apply(record.Batch{Header: h})
	}
	if wanted, is := want.(error); is && !errors.Is(err, wanted) || !is && (err != nil || int(got) != want) {
		t.Fatalf("epoch %d, sequence %d: got offset %d and error %v, want %v", h.ProducerEpoch, h.BaseSequence, got, err, want)
	}
}

func from(producer ids.Producer, epoch ids.ProducerEpoch, sequence int32) record.Header {
	return record.Header{Producer: producer, ProducerEpoch: epoch, BaseSequence: sequence, Count: 1}
}

func inTransaction(h record.Header) record.Header {
	h.Attributes |= record.Transactional
	return h
}

func (p *partition) end(producer ids.Producer, epoch ids.ProducerEpoch, commit bool) {
	p.apply(record.BuildMarker(producer, epoch, record.Marker{Commit: commit}, 0))
}

func TestRetryOfTheLastFiveBatchesGetsItsFirstOffset(t *testing.T) {
	p := newPartition(t)
	for i := range 6 {
		p.expect(t, from(1, 0, int32(i)), i)
	}
	p.State = Restore(p.Snapshot())
	for i := 1; i < 6; i++ {
		p.expect(t, from(1, 0, int32(i)), i)
	}
	p.expect(t, from(1, 0, 0), kerr.OutOfOrderSequenceNumber)
	p.expect(t, from(1, 0, 7), kerr.OutOfOrderSequenceNumber)
	longer := from(1, 0, 5)
	longer.LastOffsetDelta = 1
	p.expect(t, longer, kerr.OutOfOrderSequenceNumber)

	naive := newPartition(t, "retry-dedupe")
	naive.expect(t, from(1, 0, 0), 0)
	naive.expect(t, from(1, 0, 0), 1)
}

func TestNewEpochStartsAtZeroAndFencesTheOld(t *testing.T) {
	p := newPartition(t)
	p.expect(t, from(1, 0, 0), 0)
	p.expect(t, from(1, 1, 1), kerr.OutOfOrderSequenceNumber)
	p.expect(t, from(1, 1, 0), 1)
	p.expect(t, from(1, 0, 0), kerr.InvalidProducerEpoch)
	p.end(1, 2, false)
	p.expect(t, from(1, 1, record.NoSequence), kerr.InvalidProducerEpoch)
	p.expect(t, from(1, 2, 1), kerr.OutOfOrderSequenceNumber)
	p.expect(t, from(1, 2, record.NoSequence), 3)
	p.expect(t, from(1, 2, 0), 4)
}

func TestSequenceWrapsAfterTheLargest(t *testing.T) {
	p := newPartition(t)
	p.apply(record.Batch{Header: from(1, 0, math.MaxInt32)})
	p.expect(t, from(1, 0, 0), 1)
}

func TestSecondBatchCannotOvertakeARefusedFirst(t *testing.T) {
	p := newPartition(t)
	p.expect(t, from(1, 0, 1), kerr.UnknownProducerID)
	p.expect(t, from(1, 0, 0), 0)
	p.expect(t, from(1, 0, 1), 1)

	naive := newPartition(t, "first-sequence")
	naive.expect(t, from(1, 0, 1), 0)
	naive.expect(t, from(1, 0, 0), kerr.OutOfOrderSequenceNumber)
}

func TestExpiredProducerGoesOnWhereItWas(t *testing.T) {
	p := newPartition(t)
	p.expect(t, from(5, 0, 0), 0)
	p.expect(t, from(4, 0, 0), 1)
	p.expect(t, inTransaction(from(3, 0, 0)), 2)
	p.now = 10
	p.expect(t, from(9, 0, 0), 3)
	p.RemoveExpired(10)
	p.State = Restore(p.Snapshot())
	p.expect(t, from(5, 0, 7), 4)
	p.end(4, 0, true)
	p.expect(t, from(4, 0, 7), 6)
	p.expect(t, from(6, 0, 7), kerr.UnknownProducerID)
	p.expect(t, from(9, 0, 0), 3)
	p.expect(t, inTransaction(from(3, 0, 0)), 2)
}

func TestLongestSilentProducerMakesRoomAtTheLimit(t *testing.T) {
	p := newPartition(t)
	for id := range ids.Producer(MaxProducers) {
		p.apply(record.Batch{Header: from(id, 0, 0)})
	}
	p.expect(t, from(0, 0, 1), MaxProducers)
	p.expect(t, from(MaxProducers, 0, 0), MaxProducers+1)
	_, first := p.Lookup(0)
	_, second := p.Lookup(1)
	if !first || second || p.Len() != MaxProducers {
		t.Errorf("of %d producers, the first is known: %v; the second: %v", p.Len(), first, second)
	}
}

func TestPlainBatchInsideATransactionIsRefused(t *testing.T) {
	p := newPartition(t)
	p.expect(t, inTransaction(from(1, 0, 0)), 0)
	p.expect(t, from(1, 0, 1), kerr.InvalidTxnState)
}

func TestTransactionsMatchTheirHistory(t *testing.T) {
	type transaction struct {
		CompletedTxn
		aborted bool
	}
	rapid.Check(t, func(t *rapid.T) {
		p := &partition{State: New()}
		var history []*transaction
		var committed ids.Offset
		open := map[ids.Producer]*transaction{}
		producer := func(t *rapid.T) ids.Producer { return ids.Producer(rapid.IntRange(0, 3).Draw(t, "producer")) }
		offset := func(t *rapid.T) ids.Offset { return ids.Offset(rapid.Int64Range(0, int64(p.next)).Draw(t, "offset")) }
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				id := producer(t)
				if open[id] == nil {
					open[id] = &transaction{CompletedTxn: CompletedTxn{Producer: id, FirstOffset: p.next, MarkerOffset: math.MaxInt64}}
					history = append(history, open[id])
				}
				p.apply(record.Batch{Header: inTransaction(from(id, 0, 0))})
			},
			"end": func(t *rapid.T) {
				id, commit := producer(t), rapid.Bool().Draw(t, "commit")
				if ended := open[id]; ended != nil {
					ended.MarkerOffset, ended.aborted, open[id] = p.next, !commit, nil
				}
				p.end(id, 0, commit)
			},
			"settle": func(t *rapid.T) {
				committed = max(committed, offset(t))
				p.OnHighWatermarkAdvanced(committed)
			},
			"restore": func(*rapid.T) { p.State = Restore(p.Snapshot()) },
			"": func(t *rapid.T) {
				from, to, first := offset(t), offset(t), ids.NoOffset
				var aborted []AbortedTxn
				for _, x := range slices.Backward(history) {
					if x.MarkerOffset >= committed {
						first = x.FirstOffset
					}
					if x.aborted && x.MarkerOffset >= from && x.FirstOffset < to {
						aborted = append(aborted, x.CompletedTxn)
					}
				}
				if got, _ := p.FirstUnstableOffset(); got != first {
					t.Fatalf("the first open transaction is at %d, not %d", got, first)
				}
				byMarker := cmpopts.SortSlices(func(a, b AbortedTxn) bool { return a.MarkerOffset < b.MarkerOffset })
				if diff := cmp.Diff(aborted, p.AbortedTxns(from, to), byMarker, cmpopts.IgnoreFields(AbortedTxn{}, "LastStableOffset")); diff != "" {
					t.Fatalf("aborted (-want +got):\n%s", diff)
				}
			},
		})
	})
}
