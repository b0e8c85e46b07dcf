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

// marker is a decision, as partitions are told it.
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

// markerTarget names the leader epoch too. In a later one the coordinator may have had
// the marker written elsewhere, and the producer may have begun anew.
type markerTarget struct {
	Partition   ids.Partition   `cbor:"1,keyasint"`
	LeaderEpoch ids.LeaderEpoch `cbor:"2,keyasint"`
}

// writeMarkers replies when each marker is committed or has failed.
func (p *Participant) writeMarkers(m *markerRequest, done func(*peerResponse)) {
	answer := &peerResponse{Codes: make([]int16, len(m.Targets))}
	all := countdown.NewLatch(func() { done(answer) })
	for i, t := range m.Targets {
		settled := awaitCode(all, &answer.Codes[i])
		switch leader, err := p.replicas.Leader(t.Partition, ids.NoEpoch); {
		case err != nil:
			settled(err)
		case leader.Epoch() != t.LeaderEpoch:
			settled(kerr.NotLeaderForPartition)
		default:
			p.writeMarker(leader, m.Marker, settled)
		}
	}
	all.Done()
}

// writeMarker writes one even where the producer has nothing open. It is what
// stops a write that is still on its way, and an earlier coordinator.
func (p *Participant) writeMarker(leader *replica.Leader, m marker, settled waiter) {
	known, ok := leader.Log().ProducerState().Lookup(m.Producer.Producer)
	if ok && int32(m.CoordinatorEpoch) < known.CoordinatorEpoch {
		p.replicas.Guard.Reach(markCoordinatorFenced)
		settled(kerr.TransactionCoordinatorFenced)
		return
	}
	if ok && m.Producer.Epoch < known.Epoch {
		// The producer has moved on here, so this transaction is long over. That
		// takes a client that raises its own epoch, or a journal that lost its tail.
		p.awaitLogEndCommitted(leader, settled)
		return
	}
	batch := record.BuildMarker(m.Producer.Producer, m.Producer.Epoch, record.Marker{Commit: m.Commit, CoordinatorEpoch: int32(m.CoordinatorEpoch)}, p.replicas.Env.Clock.Wall())
	if _, err := leader.Append(&batch, replica.AcksAll, nil); err != nil {
		settled(err)
		return
	}
	p.awaitLogEndCommitted(leader, settled)
}

// awaitLogEndCommitted waits until all that the leader holds now is committed.
func (p *Participant) awaitLogEndCommitted(leader *replica.Leader, settled waiter) {
	leader.Await(leader.Log().NextOffset(), replica.AcksAll, p.replicas.Env.Clock.Now()+markerTimeout, settled)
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
