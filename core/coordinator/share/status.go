package share

import (
	"quipu/core/base/ids"
	"quipu/core/coordinator/share/progress"
)

// Tagged fields (KIP-482) of Quipu's own, far from the numbers that Kafka uses. A broker that does not know them skips them.
const (
	// StatusTag in a DescribeShareGroupOffsets request asks for more. Each partition of the
	// reply that the group has started on then has the tag too, with an encoded [Status].
	StatusTag = 0x5171
	// CreateTag makes a ShareGroupHeartbeat a request to create its group, with the settings in the tag's
	// encoded map. A share group that exists stays as it is, and so does a setting that has been given a
	// value. Nobody joins or leaves. The reply has the tag too, with no bytes.
	CreateTag = 0x5172
)

// Status is how far a share group has got in one partition.
type Status struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Stored comes from the coordinator. The record at its start offset is the oldest that is not settled.
	Stored progress.Head `cbor:"2,keyasint"`
	// The rest comes from the partition's leader. HighWatermark is ids.NoOffset if that did not answer.
	HighWatermark ids.Offset      `cbor:"3,keyasint"`
	LeaderEpoch   ids.LeaderEpoch `cbor:"4,keyasint"`
	// InFlight counts the records that members hold.
	InFlight int `cbor:"5,keyasint,omitempty"`
	// These count the records that wait for their time, for their backoff, for an earlier record of their key, and
	// for their dead letter to be written. The leader reads ahead only until it has enough to deliver,
	// so more of the backlog may turn out to wait.
	Delayed    int `cbor:"6,keyasint,omitempty"`
	BackingOff int `cbor:"7,keyasint,omitempty"`
	BehindKey  int `cbor:"8,keyasint,omitempty"`
	Letters    int `cbor:"9,keyasint,omitempty"`
	// LetterProblem says why a dead letter cannot be written, such as a missing ACL, and Paused why the
	// partition is read no further. Each is a sentence for an operator, or empty.
	LetterProblem string `cbor:"10,keyasint,omitempty"`
	Paused        string `cbor:"11,keyasint,omitempty"`
}

// Waiting counts the records that wait, for whatever reason.
func (s *Status) Waiting() int { return s.Delayed + s.BackingOff + s.BehindKey + s.Letters }

// Backlog counts the offsets that are not settled, which Kafka calls the lag. It is -1 if it is not known.
func (s *Status) Backlog() int64 {
	if s.HighWatermark < 0 || s.Stored.End < 0 {
		return -1
	}
	return s.Stored.Backlog(s.HighWatermark)
}
