package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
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

func (l *Leader) countBytesIn(batch *record.Batch) {
	if t := l.traffic; t != nil && !batch.Control() {
		t.RecordsIn += int64(batch.Count)
		t.BytesIn += int64(len(batch.Bytes))
	}
}

// CountBytesOut counts bytes that go to a consumer.
func (l *Leader) CountBytesOut(bytes int) {
	if l.traffic != nil {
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

// Statuses yields the status of every replica, in order of partition.
func (m *Manager) Statuses(yield func(Status) bool) {
	for _, r := range m.sortedReplicas() {
		if !yield(r.status()) {
			return
		}
	}
}

func (r *Replica) status() Status {
	v := r.view(nil)
	status := Status{Partition: r.id, Ready: v.Ready, Failed: v.Failed, Leading: v.Leading, Bounds: v.Bounds}
	if status.Ready {
		status.Bytes = r.log.Size()
	}
	if status.Ready && status.Leading {
		for _, f := range r.leader.followers {
			if f.Fetching && f.DurableEndOffset != ids.NoOffset {
				status.MaxFollowerLag = max(status.MaxFollowerLag, status.Bounds.LogEndOffset-f.DurableEndOffset)
			}
		}
	}
	return status
}

// View is a replica's state as plain data, for checkers and for people.
type View struct {
	Partition ids.Partition
	// Ready is false while the log is being recovered or truncated, or has failed. The
	// offsets are then unknown.
	Ready bool
	// Failed is true from a failure of the log until it is opened again.
	Failed bool
	// Closed is true once the node's stop has closed a sound log. It is not Ready
	// then, but the offsets are those at which it was left.
	Closed         bool
	Leading        bool
	LeaderEpoch    ids.LeaderEpoch
	PartitionEpoch ids.PartitionEpoch
	Bounds
	// NextOffset is past LogEndOffset while batches that have been appended are being written.
	NextOffset ids.Offset
	// EpochStartOffset is where a leader's own records begin. It is past LogEndOffset while
	// the last copies from the leader before are being written.
	EpochStartOffset ids.Offset
	// MaximalISR is the replicas without which a leader commits nothing.
	MaximalISR []ids.Node
}

// Views describes every replica, in order of partition. It writes over earlier, which may be nil.
func (m *Manager) Views(earlier []View) []View {
	views := slices.Grow(earlier[:0], len(m.replicas))[:len(m.replicas)]
	for i, r := range m.sortedReplicas() {
		views[i] = r.view(views[i].MaximalISR[:0])
	}
	return views
}

func (r *Replica) view(maximalISR []ids.Node) View {
	v := View{
		Partition: r.id, Ready: r.online(), Failed: r.health == reportingFailure || r.health == awaitingReopen || r.health == damaged,
		Leading: r.leader != nil, LeaderEpoch: r.state.LeaderEpoch, PartitionEpoch: r.state.PartitionEpoch, MaximalISR: maximalISR,
	}
	if v.Ready {
		v.Bounds, v.NextOffset = r.bounds(), r.log.NextOffset()
	} else if r.boundsAtClose != nil {
		v.Closed, v.Bounds = true, *r.boundsAtClose
	}
	if v.Leading {
		v.EpochStartOffset = r.leader.EpochStartOffset()
		state := r.leader.isrState()
		for _, node := range r.state.Replicas {
			if state.InMaximalISR(node) {
				v.MaximalISR = append(v.MaximalISR, node)
			}
		}
	}
	return v
}

// LogSize is the bytes in the files of this node's replica of a partition. A log that
// is being recovered, or has failed, counts as empty.
func (m *Manager) LogSize(p ids.Partition) (bytes int64, held bool) {
	r := m.replicas[p]
	if r != nil && r.online() {
		bytes = r.log.Size()
	}
	return bytes, r != nil
}

// DiskSpace is the size of the node's disk, and an estimate of how much of it is free.
func (m *Manager) DiskSpace() (free, total int64) { return m.Logs.DiskSpace() }

// ProducerState is what this node's replica of a partition knows of its producers, whether it
// leads or follows. It is for reading, in this turn of the loop. It fails with an API error.
func (m *Manager) ProducerState(p ids.Partition) (*producerstate.State, error) {
	if r := m.replicas[p]; r != nil && r.online() {
		return r.log.ProducerState(), nil
	}
	return nil, kerr.NotLeaderForPartition
}
