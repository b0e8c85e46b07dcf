package replica

import (
	"errors"
	"fmt"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/storage/record"
)

const (
	// maxPerMessage is how many fetches or replies share one message.
	maxPerMessage = 2048
	// fullMessageBytes is the amount of records at which a message is sent off.
	fullMessageBytes = 1 << 20
	// maxRepliesBytes has room for a message that is nearly full, and then the
	// largest batch that a client can send.
	maxRepliesBytes = 128 << 20
)

var (
	_ = peer.Register[fetchMessage](50, 1<<20)
	_ = peer.Register[replyMessage](51, maxRepliesBytes)
)

// fetchMessage goes from a follower to a leader.
type fetchMessage struct {
	BrokerEpoch ids.BrokerEpoch
	Positions   []position
}

func (m *fetchMessage) Fields(row *codec.Row) {
	codec.Int(row, &m.BrokerEpoch)
	codec.List(row, &m.Positions)
}

// position is where a follower's log ends, and so a request for what comes
// next. It replaces any earlier one for its partition.
type position struct {
	Topic ids.Topic
	Index int32
	// Serial comes back in the reply. Zero withdraws the request.
	Serial      uint64
	LeaderEpoch ids.LeaderEpoch
	End         ids.Offset
	// LastEpoch is the epoch of the follower's last batch.
	LastEpoch ids.LeaderEpoch
	// Start is the part of the leader's start that the follower has made durable.
	Start ids.Offset
	// Cleaned is how far the follower has compacted its log.
	Cleaned ids.Offset
	// Empty says that the follower holds no batch, and StartedOver that it has
	// discarded its log since it was last in the ISR.
	Empty       bool
	StartedOver bool
	// Full says that the follower's disk has no room: it wants only the bounds.
	Full bool
	// Suspect says that the records which were last sent from End were damaged.
	Suspect bool
}

func (p *position) Fields(row *codec.Row) {
	codec.Array(row, p.Topic[:])
	codec.Int(row, &p.Index)
	codec.Int(row, &p.Serial)
	codec.Int(row, &p.LeaderEpoch)
	codec.Int(row, &p.End)
	codec.Int(row, &p.LastEpoch)
	codec.Int(row, &p.Start)
	codec.Int(row, &p.Cleaned)
	codec.Bool(row, &p.Empty)
	codec.Bool(row, &p.StartedOver)
	codec.Bool(row, &p.Full)
	codec.Bool(row, &p.Suspect)
}

func (p *position) partition() ids.Partition { return ids.Partition{Topic: p.Topic, Index: p.Index} }

// replyMessage goes from a leader to a follower. The replies' records follow it,
// one after another.
type replyMessage struct {
	Replies []reply

	holds   int
	release func()
}

func (m *replyMessage) Fields(row *codec.Row) {
	codec.List(row, &m.Replies)
}

// reply answers a position with records, a divergence or a fresh start. With none
// of them it only brings the bounds up to date, and the request stands.
type reply struct {
	Serial        uint64
	HighWatermark ids.Offset
	RecordBytes   int
	Diverged      *divergence
	StartOver     *origin
	Start         ids.Offset
	CleanedByAll  ids.Offset
	// A batch's offset and epoch lie outside its CRC. These say what they must be:
	// no gap comes before a batch above GapsBelow, the last batch ends at Next, and
	// each has the last of the Epochs that begins at or before it.
	GapsBelow ids.Offset
	Next      ids.Offset
	Epochs    []epochStart
	// FarBehind says that no write waits for the follower, so it may be throttled.
	FarBehind bool

	batches []record.Batch
	damage  error
}

func (r *reply) Fields(row *codec.Row) {
	codec.Int(row, &r.Serial)
	codec.Int(row, &r.HighWatermark)
	codec.Int(row, &r.RecordBytes)
	codec.Optional(row, &r.Diverged)
	codec.Optional(row, &r.StartOver)
	codec.Int(row, &r.Start)
	codec.Int(row, &r.CleanedByAll)
	codec.Int(row, &r.GapsBelow)
	codec.Int(row, &r.Next)
	codec.List(row, &r.Epochs)
	codec.Bool(row, &r.FarBehind)
}

// divergence says that the leader's log has Epoch up to End, and no epoch between
// that and the follower's last.
type divergence struct {
	Epoch ids.LeaderEpoch
	End   ids.Offset
}

func (d *divergence) Fields(row *codec.Row) {
	codec.Int(row, &d.Epoch)
	codec.Int(row, &d.End)
}

// origin is where a follower begins again: at the leader's oldest segment, with
// the state of producers and transactions there.
type origin struct {
	Base     ids.Offset
	Snapshot []byte
}

func (o *origin) Fields(row *codec.Row) {
	codec.Int(row, &o.Base)
	codec.Bytes(row, &o.Snapshot)
}

type epochStart struct {
	Epoch ids.LeaderEpoch
	From  ids.Offset
}

func (e *epochStart) Fields(row *codec.Row) {
	codec.Int(row, &e.Epoch)
	codec.Int(row, &e.From)
}

// check finds what is wrong with the reply's records, as the continuation of a
// log that ends at an offset.
func (r *reply) check(end ids.Offset) error {
	if r.damage != nil {
		return r.damage
	}
	epochs := r.Epochs
	for _, batch := range r.batches {
		if batch.BaseOffset < end || batch.BaseOffset > max(end, r.GapsBelow) || batch.NextOffset() > r.Next {
			return fmt.Errorf("a batch after offset %d claims offset %d", end, batch.BaseOffset)
		}
		for len(epochs) > 1 && epochs[1].From <= batch.BaseOffset {
			epochs = epochs[1:]
		}
		if len(epochs) == 0 || batch.LeaderEpoch != epochs[0].Epoch {
			return fmt.Errorf("the batch at offset %d claims leader epoch %d", batch.BaseOffset, batch.LeaderEpoch)
		}
		end = batch.NextOffset()
	}
	return nil
}

// Attach splits the records among the replies, and checks every batch's CRC, so
// that damage on the leader's disk is not copied.
func (m *replyMessage) Attach(payload []byte) error {
	for i := range m.Replies {
		r := &m.Replies[i]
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

// Hold keeps the records until every log that takes some has written them.
func (m *replyMessage) Hold(release func()) { m.holds, m.release = 1, release }

func (m *replyMessage) drop() {
	if m.holds--; m.holds == 0 {
		m.release()
	}
}
