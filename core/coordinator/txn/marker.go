package txn

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

var markCoordinatorFenced = guard.NewMark("txn: a deposed coordinator's marker is refused")

// marker is a transaction marker: the control record that commits or aborts a transaction in one partition.
type marker struct {
	Producer         producerEpoch   `cbor:"1,keyasint"`
	Commit           bool            `cbor:"2,keyasint"`
	CoordinatorEpoch ids.LeaderEpoch `cbor:"3,keyasint"`
}

// markerRequest asks a node to write a marker in partitions that it leads.
type markerRequest struct {
	Marker  marker         `cbor:"1,keyasint"`
	Targets []markerTarget `cbor:"2,keyasint"`
}

// markerTarget is a partition, and the only leader epoch in which the marker may be written. By a
// later one the coordinator may have had it written elsewhere, and the producer may have begun anew.
type markerTarget struct {
	Partition   ids.Partition   `cbor:"1,keyasint"`
	LeaderEpoch ids.LeaderEpoch `cbor:"2,keyasint"`
}

// writeMarkers responds when each marker is below its partition's high watermark, or has failed.
func (p *Participant) writeMarkers(m *markerRequest, done func(*peerResponse)) {
	response := &peerResponse{Codes: make([]int16, len(m.Targets))}
	all := countdown.NewLatch(func() { done(response) })
	for i, t := range m.Targets {
		done := awaitCode(all, &response.Codes[i])
		switch leader, err := p.replicas.Leader(t.Partition, ids.NoEpoch); {
		case err != nil:
			done(err)
		case leader.Epoch() != t.LeaderEpoch:
			done(kerr.NotLeaderForPartition)
		default:
			p.writeMarker(leader, m.Marker, done)
		}
	}
	all.Done()
}

// writeMarker appends a marker even where the producer has no open transaction. Its epochs
// fence a write that is still on its way, and an earlier coordinator.
func (p *Participant) writeMarker(leader *replica.Leader, m marker, done waiter) {
	if leader.DropsMarker(m.Producer.Producer) {
		done(nil)
		return
	}
	producer, ok := leader.Log().ProducerState().Lookup(m.Producer.Producer)
	if ok && int32(m.CoordinatorEpoch) < producer.CoordinatorEpoch {
		p.replicas.Guard.Cover(markCoordinatorFenced)
		done(kerr.TransactionCoordinatorFenced)
		return
	}
	if ok && m.Producer.Epoch < producer.Epoch {
		// The producer has moved on here, so this transaction is long over. That
		// takes a client that raises its own epoch, or a transaction log that lost its tail.
		p.awaitLogEndCommitted(leader, done)
		return
	}
	batch := record.BuildMarker(m.Producer.Producer, m.Producer.Epoch, record.Marker{Commit: m.Commit, CoordinatorEpoch: int32(m.CoordinatorEpoch)}, p.replicas.Env.Clock.Wall())
	if _, err := leader.Append(&batch, replica.AcksAll, nil); err != nil {
		done(err)
		return
	}
	p.awaitLogEndCommitted(leader, done)
}

// awaitLogEndCommitted waits for the high watermark to pass all that the leader has appended so far.
func (p *Participant) awaitLogEndCommitted(leader *replica.Leader, done waiter) {
	leader.Await(leader.Log().NextOffset(), replica.AcksAll, p.replicas.Env.Clock.Now()+markerTimeout, done)
}

// waiter is a function as a [replica.Waiter].
type waiter func(error)

func (w waiter) Complete(err error) { w(err) }

// awaitCode adds a part to the latch. The waiter that it gives ends that part, and stores its error code.
func awaitCode(all *countdown.Latch, code *int16) waiter {
	all.Add(1)
	return func(err error) {
		*code = apierr.Code(err)
		all.Done()
	}
}
