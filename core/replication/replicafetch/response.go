package replicafetch

import (
	"errors"
	"fmt"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/storage/record"
)

const (
	// FullMessageBytes is the amount of records at which a message is sent without waiting for more.
	FullMessageBytes = 1 << 20
	// maxResponsesBytes has room for a message that is nearly full, and then the
	// largest batch that a client can send.
	maxResponsesBytes = 128 << 20
)

var _ = peer.Register[Responses](51, maxResponsesBytes)

// Responses is the message from a leader's node to a follower's. The records of
// all its partitions follow it, one after another.
type Responses struct {
	Partitions []Response

	// references counts the users of the records' buffer, which free returns to its pool.
	references int
	free       func()
}

// Fields lists the encoded fields.
func (m *Responses) Fields(row *codec.Row) {
	codec.List(row, &m.Partitions)
}

// Attach splits the records among the responses, and checks every batch's CRC, so
// that damage on the leader's disk is not copied. It runs off the loop.
func (m *Responses) Attach(payload []byte) error {
	for i := range m.Partitions {
		r := &m.Partitions[i]
		if r.RecordBytes < 0 || r.RecordBytes > len(payload) {
			return errors.New("a reply claims more records than its message holds")
		}
		for rest := payload[:r.RecordBytes]; len(rest) > 0 && r.damage == nil; {
			var batch record.Batch
			if batch, r.damage = record.Parse(rest); r.damage == nil {
				r.batches, rest = append(r.batches, batch), rest[batch.Size:]
			}
		}
		payload = payload[r.RecordBytes:]
	}
	return nil
}

// Hold takes over the records' buffer, with one reference for the message's receiver.
func (m *Responses) Hold(release func()) { m.references, m.free = 1, release }

// Retain keeps the records' buffer for a log that has yet to write from it.
func (m *Responses) Retain() { m.references++ }

// Release gives up one reference to the records' buffer.
func (m *Responses) Release() {
	if m.references--; m.references == 0 {
		m.free()
	}
}

// Response answers a request with records, a diverging epoch or a reset. With none of
// them it only brings the leader's offsets up to date, and the request stays open.
type Response struct {
	CorrelationID  uint64
	HighWatermark  ids.Offset
	RecordBytes    int
	DivergingEpoch *DivergingEpoch
	Reset          *Reset
	LogStartOffset ids.Offset
	// MinFirstDirtyOffset is how far all replicas have compacted their logs.
	MinFirstDirtyOffset ids.Offset
	// A batch's offset and epoch lie outside its CRC. These say what they must be:
	// no gap comes before a batch above GapsBelow, the last batch ends at NextOffset,
	// and each has the last of the Epochs that begins at or before it.
	GapsBelow  ids.Offset
	NextOffset ids.Offset
	Epochs     []EpochStart
	// FarBehind says that no write waits for the follower, so it may be throttled.
	FarBehind bool

	batches []record.Batch
	damage  error
}

// Fields lists the encoded fields.
func (r *Response) Fields(row *codec.Row) {
	codec.Int(row, &r.CorrelationID)
	codec.Int(row, &r.HighWatermark)
	codec.Int(row, &r.RecordBytes)
	codec.Optional(row, &r.DivergingEpoch)
	codec.Optional(row, &r.Reset)
	codec.Int(row, &r.LogStartOffset)
	codec.Int(row, &r.MinFirstDirtyOffset)
	codec.Int(row, &r.GapsBelow)
	codec.Int(row, &r.NextOffset)
	codec.List(row, &r.Epochs)
	codec.Bool(row, &r.FarBehind)
}

// Batches gives the response's records, if they are a sound continuation of a log that ends at an offset.
func (r *Response) Batches(end ids.Offset) ([]record.Batch, error) {
	if r.damage != nil {
		return nil, r.damage
	}
	epochs := r.Epochs
	for _, batch := range r.batches {
		if batch.BaseOffset < end || batch.BaseOffset > max(end, r.GapsBelow) || batch.NextOffset() > r.NextOffset {
			return nil, fmt.Errorf("a batch after offset %d claims offset %d", end, batch.BaseOffset)
		}
		for len(epochs) > 1 && epochs[1].StartOffset <= batch.BaseOffset {
			epochs = epochs[1:]
		}
		if len(epochs) == 0 || batch.LeaderEpoch != epochs[0].Epoch {
			return nil, fmt.Errorf("the batch at offset %d claims leader epoch %d", batch.BaseOffset, batch.LeaderEpoch)
		}
		end = batch.NextOffset()
	}
	return r.batches, nil
}

// DivergingEpoch tells a follower to truncate. The leader's log has Epoch up to
// EndOffset, and no epoch between that and the follower's last.
type DivergingEpoch struct {
	Epoch     ids.LeaderEpoch
	EndOffset ids.Offset
}

// Fields lists the encoded fields.
func (d *DivergingEpoch) Fields(row *codec.Row) {
	codec.Int(row, &d.Epoch)
	codec.Int(row, &d.EndOffset)
}

// Reset tells a follower to discard its log, and begin again at the leader's
// oldest segment, with the snapshot of the producer state there.
type Reset struct {
	BaseOffset ids.Offset
	Snapshot   []byte
}

// Fields lists the encoded fields.
func (r *Reset) Fields(row *codec.Row) {
	codec.Int(row, &r.BaseOffset)
	codec.Bytes(row, &r.Snapshot)
}

// EpochStart is the first offset of a leader epoch within one response.
type EpochStart struct {
	Epoch       ids.LeaderEpoch
	StartOffset ids.Offset
}

// Fields lists the encoded fields.
func (e *EpochStart) Fields(row *codec.Row) {
	codec.Int(row, &e.Epoch)
	codec.Int(row, &e.StartOffset)
}
