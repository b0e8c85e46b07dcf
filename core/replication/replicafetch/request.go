package replicafetch

import (
	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
)

// MaxPerMessage is how many requests or responses share one message.
const MaxPerMessage = 2048

var _ = peer.Register[Requests](50, 1<<20)

// Requests is the message from a follower's node to a leader's.
type Requests struct {
	BrokerEpoch ids.BrokerEpoch
	Partitions  []Request
}

// Fields lists the encoded fields.
func (m *Requests) Fields(row *codec.Row) {
	codec.Int(row, &m.BrokerEpoch)
	codec.List(row, &m.Partitions)
}

// Request says how far a follower has synced its log, and asks for what comes
// next. It replaces any earlier request for its partition.
type Request struct {
	Topic ids.Topic
	Index int32
	// CorrelationID comes back in the response. Zero cancels the earlier request, and asks for nothing.
	CorrelationID      uint64
	CurrentLeaderEpoch ids.LeaderEpoch
	// FetchOffset is the follower's log end offset.
	FetchOffset ids.Offset
	// LastFetchedEpoch is the leader epoch of the follower's last batch.
	LastFetchedEpoch ids.LeaderEpoch
	// LogStartOffset is as much of the leader's log start offset as the follower has made durable.
	LogStartOffset ids.Offset
	// FirstDirtyOffset is how far the follower has compacted its log.
	FirstDirtyOffset ids.Offset
	// Empty says that the follower holds no batch.
	Empty bool
	// WasReset says that the follower has discarded its log since it was last in the ISR.
	WasReset bool
	// DiskFull says that the follower has no room for records, and wants only the leader's offsets.
	DiskFull bool
	// GotDamage says that the records which were last sent from FetchOffset were damaged.
	GotDamage bool
	// ReadableFrom is one more than the first offset that consumers can read at the follower, or 0 if it serves none.
	ReadableFrom ids.Offset
	// HasReaders says that consumers have come to the follower, and wait there for each new high watermark.
	HasReaders bool
}

// Fields lists the encoded fields.
func (r *Request) Fields(row *codec.Row) {
	codec.Array(row, r.Topic[:])
	codec.Int(row, &r.Index)
	codec.Int(row, &r.CorrelationID)
	codec.Int(row, &r.CurrentLeaderEpoch)
	codec.Int(row, &r.FetchOffset)
	codec.Int(row, &r.LastFetchedEpoch)
	codec.Int(row, &r.LogStartOffset)
	codec.Int(row, &r.FirstDirtyOffset)
	codec.Bool(row, &r.Empty)
	codec.Bool(row, &r.WasReset)
	codec.Bool(row, &r.DiskFull)
	codec.Bool(row, &r.GotDamage)
	if !row.Omits(r.ReadableFrom == 0 && !r.HasReaders) {
		codec.Int(row, &r.ReadableFrom)
		codec.Bool(row, &r.HasReaders)
	}
}

// Partition is the partition that is fetched.
func (r *Request) Partition() ids.Partition { return ids.Partition{Topic: r.Topic, Index: r.Index} }
