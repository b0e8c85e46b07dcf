package replica

import (
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// Traffic counts what leaders have taken from producers and given to consumers.
// Bytes are as stored: batches with their headers, compressed if they came so.
type Traffic struct {
	RecordsIn int64 `cbor:"1,keyasint,omitempty"`
	BytesIn   int64 `cbor:"2,keyasint,omitempty"`
	BytesOut  int64 `cbor:"3,keyasint,omitempty"`
}

// CountTrafficIn makes the leader add to these counters, which others may share.
func (l *Leader) CountTrafficIn(traffic *Traffic) { l.traffic = traffic }

func (l *Leader) countAppend(batch *record.Batch) {
	if t := l.traffic; t != nil && !batch.Control() {
		t.RecordsIn += int64(batch.Count)
		t.BytesIn += int64(len(batch.Bytes))
	}
}

// CountBytesOut counts bytes that go to a consumer. The leader may be nil.
func (l *Leader) CountBytesOut(bytes int) {
	if l != nil && l.traffic != nil {
		l.traffic.BytesOut += int64(bytes)
	}
}

// Status is how far a replica has got, as an operator wants to know it.
type Status struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Without Ready the rest is unknown, but for Failed.
	Ready   bool   `cbor:"2,keyasint,omitempty"`
	Failed  bool   `cbor:"3,keyasint,omitempty"`
	Leading bool   `cbor:"4,keyasint,omitempty"`
	Bounds  Bounds `cbor:"5,keyasint"`
	Bytes   int64  `cbor:"6,keyasint,omitempty"`
	// MaxFollowerLag is how many offsets a leader has that its slowest fetching follower lacks.
	MaxFollowerLag ids.Offset `cbor:"7,keyasint,omitempty"`
}

// Statuses yields that of every replica, in order of partition.
func (s *Manager) Statuses(yield func(Status) bool) {
	for _, r := range s.sorted() {
		if !yield(r.standing()) {
			return
		}
	}
}

func (r *Replica) standing() Status {
	v := r.view(nil)
	s := Status{Partition: r.id, Ready: v.Ready, Failed: v.Failed, Leading: v.Leading, Bounds: v.Bounds}
	if s.Ready {
		s.Bytes = r.log.Size()
	}
	if s.Ready && s.Leading {
		for _, p := range r.leader.followers {
			if p.fetch != nil && p.end != ids.NoOffset {
				s.MaxFollowerLag = max(s.MaxFollowerLag, s.Bounds.LogEndOffset-p.end)
			}
		}
	}
	return s
}
