package imports

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// Position is how far a source partition has been copied.
type Position struct {
	// Offset is the next one to copy.
	Offset ids.Offset `json:"offset"`
	// Epoch is the source's leader epoch of the batch before that, or NoEpoch if it is not known.
	Epoch ids.LeaderEpoch `json:"epoch"`
}

// Beginning is the position of a copy that has nothing yet.
var Beginning = Position{Epoch: ids.NoEpoch}

// NoLimit is an offset that no log reaches.
const NoLimit = ids.Offset(math.MaxInt64)

// Chunk is all the committed records that a source has between two positions. There may be none.
type Chunk struct {
	From, To Position
	// LogStart is the source's log start offset. The copy's is raised to it, though not past the copy's end.
	LogStart ids.Offset
	// Batches are whole batches that have passed [record.Batch.MarkImported], one after another. There may be gaps between them.
	Batches []byte
	// Compacted says that the source lacks records for some of the offsets, other than those of markers and aborted records.
	Compacted bool
}

// Committed makes a chunk of a read_committed fetch from a position. It ends with the last whole batch that begins
// below limit. The answer's bytes are changed, and become the chunk's. Records are decompressed only
// if the position lies inside a batch.
func Committed(answer *kmsg.FetchResponseTopicPartition, from Position, limit ids.Offset) (Chunk, error) {
	c := Chunk{From: from, To: from, LogStart: max(ids.Offset(answer.LogStartOffset), 0), Batches: answer.RecordBatches[:0]}
	aborted, last := newAbortedTxns(answer.AbortedTransactions), record.Header{}
	// Go by the batches' headers, and not by their records: compaction may have taken the last records, or all.
	for rest := answer.RecordBatches; len(rest) > 0 && c.To.Offset < limit; {
		b, err := record.ParseForeign(rest)
		if errors.Is(err, record.ErrTruncated) || err != nil && c.To != from { // the next fetch begins with it
			break
		} else if err != nil {
			return Chunk{}, fmt.Errorf("at offset %d: %w", from.Offset, err)
		}
		rest = rest[b.Size:]
		isAborted := aborted.includes(&b)
		if b.NextOffset() <= c.To.Offset {
			continue
		}
		c.Compacted = c.Compacted || b.BaseOffset > c.To.Offset || b.Sparse()
		begin, epoch := c.To.Offset, max(b.LeaderEpoch, ids.NoEpoch)
		if b.BaseOffset >= limit {
			c.To = Position{limit, epoch}
			break
		}
		if c.To = (Position{b.NextOffset(), epoch}); b.Control() || isAborted {
			continue
		}
		if b.BaseOffset < begin {
			if b, err = dropRecordsBelow(b, begin); err != nil {
				return Chunk{}, fmt.Errorf("at offset %d: %w", begin, err)
			}
			c.Batches = slices.Clip(c.Batches) // the new batch may be larger than the room that the old one left
		}
		if b.Count > 0 {
			b.MarkImported(epoch)
			c.Batches, last = append(c.Batches, b.Bytes...), b.Header
		}
	}
	c.extendLastBatch(last)
	return c, nil
}

// extendLastBatch has the last batch cover the markers and aborted records that follow it, as if compaction had removed
// them. Otherwise the leader would need an empty batch to end the log there, which some clients handle less well.
func (c *Chunk) extendLastBatch(last record.Header) {
	const maxOffsets = 16 // there are clients that step over such offsets one fetch at a time
	if extra := c.To.Offset - last.NextOffset(); last.Size > 0 && extra > 0 && extra <= maxOffsets && last.LastOffsetDelta < math.MaxInt32-maxOffsets {
		last.LastOffsetDelta += int32(extra)
		b := record.Batch{Header: last, Bytes: c.Batches[len(c.Batches)-int(last.Size):]}
		b.MarkImported(c.To.Epoch)
	}
}

// dropRecordsBelow gives a batch that begins at or after the offset, or one without records.
func dropRecordsBelow(b record.Batch, offset ids.Offset) (record.Batch, error) {
	var kept []record.Record
	for r, err := range b.Records() {
		if err != nil {
			return record.Batch{}, err
		}
		if r.Offset >= offset {
			kept = append(kept, r)
		}
	}
	if len(kept) == 0 {
		return record.Batch{}, nil
	}
	return record.BuildAtOffsets(b.Header, kept, b.NextOffset()), nil
}

// ErrConflict says that a copy does not end where a chunk could follow it.
var ErrConflict = errors.New("the copy does not end where these records follow")

// After gives what is left to import once the copy has reached a position, by another importer's work or by an attempt
// that seemed to fail. It reports false if nothing is. The error is [ErrConflict] if the copy ends before the chunk, or
// was made of other leader epochs: the importer then has to ask the source again, from the copy's position.
func (c Chunk) After(copied Position) (_ Chunk, more bool, _ error) {
	if copied.Offset > c.To.Offset || copied == c.To {
		return Chunk{}, false, nil
	}
	rest, epoch := c, c.From.Epoch
	for rest.From = copied; len(rest.Batches) > 0; {
		h, err := record.ParseHeader(rest.Batches)
		if err != nil || int(h.Size) > len(rest.Batches) {
			return Chunk{}, false, cmp.Or(err, record.ErrTruncated)
		}
		if h.BaseOffset >= copied.Offset {
			break
		}
		batch := record.Batch{Header: h, Bytes: rest.Batches[:h.Size]}
		epoch, _ = h.SourceEpoch()
		if rest.Batches = rest.Batches[h.Size:]; h.NextOffset() > copied.Offset {
			if batch, err = dropRecordsBelow(batch, copied.Offset); err != nil {
				return Chunk{}, false, err
			}
			rest.Batches = append(slices.Clip(batch.Bytes), rest.Batches...)
		}
	}
	unknown := copied.Epoch == ids.NoEpoch || c.To.Epoch == ids.NoEpoch
	if copied.Offset < c.From.Offset || !unknown && (copied.Epoch < epoch || copied.Epoch > c.To.Epoch || copied.Offset == c.From.Offset && epoch != ids.NoEpoch && copied.Epoch != epoch) {
		return Chunk{}, false, fmt.Errorf("%w: it is at offset %d of leader epoch %d, and they go from offset %d of epoch %d to offset %d of epoch %d",
			ErrConflict, copied.Offset, copied.Epoch, c.From.Offset, c.From.Epoch, c.To.Offset, c.To.Epoch)
	}
	return rest, copied.Offset < c.To.Offset, nil
}

// abortedTxns tells which of a fetch's batches are aborted, as every consumer does. It is shown them in order.
type abortedTxns struct {
	ahead []kmsg.FetchResponseTopicPartitionAbortedTransaction
	open  map[ids.Producer]bool
}

func newAbortedTxns(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) abortedTxns {
	slices.SortStableFunc(listed, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	return abortedTxns{ahead: listed, open: map[ids.Producer]bool{}}
}

func (a *abortedTxns) includes(b *record.Batch) bool {
	for ; len(a.ahead) > 0 && ids.Offset(a.ahead[0].FirstOffset) <= b.LastOffset(); a.ahead = a.ahead[1:] {
		a.open[ids.Producer(a.ahead[0].ProducerID)] = true
	}
	if b.Control() && b.Count > 0 && !b.Marker.Commit {
		delete(a.open, b.Producer)
	}
	return b.Transactional() && a.open[b.Producer]
}

// SameHistory reports whether a source still has the log that was copied up to a position. It
// takes the source's answer to OffsetForLeaderEpoch for the position's epoch.
func SameHistory(copied Position, epoch ids.LeaderEpoch, end ids.Offset) bool {
	return epoch == copied.Epoch && end >= copied.Offset
}
