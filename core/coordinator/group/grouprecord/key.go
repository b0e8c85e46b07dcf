package grouprecord

import (
	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// Kind says what a record holds. The numbers are stored.
type Kind uint8

// The kinds of record. A coordinator skips those that it does not know.
const (
	// KindOffsetCommit is a group's committed offset for one partition.
	KindOffsetCommit Kind = 1
	// KindGroupMetadata is a group's protocol, state and generation or epoch.
	KindGroupMetadata Kind = 2
	// KindMemberMetadata is one member's subscription, timeouts and client.
	KindMemberMetadata Kind = 3
	// KindMemberAssignment is one member's current assignment.
	KindMemberAssignment Kind = 4
	// KindShareHead is how far a share group has got in one partition, and KindSharePage a page of its records' states there.
	KindShareHead Kind = 5
	KindSharePage Kind = 6
)

// Key is the key of a record in __consumer_offsets.
type Key struct {
	Kind  Kind   `cbor:"1,keyasint"`
	Group string `cbor:"2,keyasint"`
	// Member is set for KindMemberMetadata and KindMemberAssignment.
	Member string `cbor:"3,keyasint,omitempty"`
	// Partition is set for the kinds that are about one. It holds the topic's id and not its name, so an offset
	// can never apply to a later topic of the same name.
	Partition *ids.Partition `cbor:"4,keyasint,omitempty"`
	// Generation and Page are set for KindSharePage.
	Generation uint64 `cbor:"5,keyasint,omitempty"`
	Page       int64  `cbor:"6,keyasint,omitempty"`
}

// Record makes the record that gives the key a value.
func (k Key) Record(value any) record.Record {
	return record.Record{Key: codec.Marshal(k), Value: codec.Marshal(value)}
}

// Tombstone makes the record that deletes the key.
func (k Key) Tombstone() record.Record {
	return record.Record{Key: codec.Marshal(k)}
}

// Size is the number of bytes in the records' keys and values.
func Size(records []record.Record) int {
	size := 0
	for _, r := range records {
		size += len(r.Key) + len(r.Value)
	}
	return size
}
