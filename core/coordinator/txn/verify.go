package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/runtime"
	"quipu/core/replication/replica"
)

const (
	// verifyTimeout is how long a write waits for the coordinator. The client's
	// later writes on the connection wait behind it.
	verifyTimeout = 3 * time.Second
	// maxVerifications bounds how often one write is verified. It is verified again only
	// if a marker was written while the coordinator was being asked.
	maxVerifications = 3
)

// verifyTxnWrite: a write that would open a transaction in a partition is checked
// with the coordinator, and again at the append. Otherwise one that was delayed
// lands after the abort marker. It then joins the producer's next transaction, or
// opens one that no marker will ever end, and read_committed stops there for good.
var verifyTxnWrite = guard.NewRule(14, "verify-txn-write", "KIP-890")

var (
	markVerificationOvertaken = guard.NewMark("txn: a marker overtakes a write that is being checked")
	markWriteRefused          = guard.NewMark("txn: a write outside its transaction is refused")
	markStaleVerification     = guard.NewMark("txn: a deposed coordinator's yes is not believed")
)

// Participant is a node's role in transactions as the leader of partitions.
type Participant struct {
	replicas *replica.Manager
	peers    *endpoint
}

// verifyRequest asks a coordinator whether partitions are in a producer's open transaction.
// With AddPartitions, as under transaction version 2, it asks to have them added.
type verifyRequest struct {
	TransactionalID string          `cbor:"1,keyasint"`
	Producer        producerEpoch   `cbor:"2,keyasint"`
	AddPartitions   bool            `cbor:"3,keyasint"`
	Partitions      []ids.Partition `cbor:"4,keyasint"`
}

// verification is the transactional writes of one request, while they wait to be verified.
type verification struct {
	*Participant
	transaction runtime.Transaction
	partitions  []partitionVerification
	attempts    int
	done        func([]error)
}

// partitionVerification is the state of one of those writes.
type partitionVerification struct {
	leader *replica.Leader
	err    error
	// verified says that the coordinator has the partition in the transaction. That holds only
	// while the producer's last marker in this log is still lastMarker, the one from before
	// the coordinator was asked. Kafka's VerificationGuard does the same job.
	verified   bool
	lastMarker ids.Offset
}

// VerifyWrites says for each leader whether a transaction's write may be appended. The results
// hold only during the call of done, which may come before VerifyWrites returns, so append there.
// An error that a retry may mend is NOT_ENOUGH_REPLICAS, which every client retries.
func (p *Participant) VerifyWrites(t runtime.Transaction, leaders []*replica.Leader, done func([]error)) {
	v := &verification{Participant: p, transaction: t, partitions: make([]partitionVerification, len(leaders)), done: done}
	for i, leader := range leaders {
		v.partitions[i].leader = leader
	}
	v.verifyOrFinish()
}

// VerifyWrite is VerifyWrites for one partition, such as that of a group's offsets.
func (p *Participant) VerifyWrite(leader *replica.Leader, t runtime.Transaction, done func(error)) {
	p.VerifyWrites(t, []*replica.Leader{leader}, func(errs []error) { done(errs[0]) })
}

// verifyOrFinish asks the coordinator about the writes that still need it, and runs again
// with the response. When none does, it hands over the results.
func (v *verification) verifyOrFinish() {
	var unverified []*partitionVerification
	for i := range v.partitions {
		if partition := &v.partitions[i]; partition.err == nil && v.needsCoordinator(partition) {
			unverified = append(unverified, partition)
		}
	}
	if len(unverified) > 0 {
		v.askCoordinator(unverified)
		return
	}
	errs := make([]error, len(v.partitions))
	for i, partition := range v.partitions {
		errs[i] = partition.err
	}
	v.done(errs)
}

// needsCoordinator reports whether the partition's own producer state leaves it open that
// the write is outside its transaction. It fails a write whose leader has resigned.
func (v *verification) needsCoordinator(partition *partitionVerification) bool {
	if partition.leader.Resigned() {
		partition.err = kerr.NotLeaderForPartition
		return false
	}
	g := v.replicas.Guard
	producer, ok := partition.leader.Log().ProducerState().Lookup(v.transaction.Producer)
	if !ok {
		producer.LastMarkerOffset = ids.NoOffset
	}
	switch {
	case ok && v.transaction.Epoch < producer.Epoch:
		return false // the log will refuse it
	case ok && v.transaction.Epoch == producer.Epoch && producer.TxnFirstOffset != ids.NoOffset:
		return false // whatever ends that transaction ends this write too
	case g.DisabledBySimulator(verifyTxnWrite) && (partition.verified || !v.transaction.AddsPartition):
		return false
	case partition.verified && partition.lastMarker == producer.LastMarkerOffset:
		return false
	case partition.verified:
		g.Cover(markVerificationOvertaken)
	}
	partition.verified, partition.lastMarker = false, producer.LastMarkerOffset
	return true
}

func (v *verification) askCoordinator(unverified []*partitionVerification) {
	t := v.transaction
	request := &verifyRequest{TransactionalID: t.ID, Producer: producerEpoch{t.Producer, t.Epoch}, AddPartitions: t.AddsPartition}
	for _, partition := range unverified {
		request.Partitions = append(request.Partitions, partition.leader.Partition())
	}
	handleResponse := func(r *peerResponse, _ error) {
		for i, partition := range unverified {
			partition.err = v.errorForWriter(partition, r, i)
			partition.verified = partition.err == nil
		}
		v.verifyOrFinish()
	}
	coordinator := runtime.FindCoordinator(v.replicas.Cluster.Image(), meta.TransactionsTopic, t.ID)
	if v.attempts++; coordinator == nil || v.attempts > maxVerifications {
		handleResponse(nil, nil)
		return
	}
	v.peers.Call(peerOf(coordinator), &peerRequest{Verify: request}, verifyTimeout, handleResponse)
}

// errorForWriter turns the coordinator's result for the i-th partition into the producer's error, or nil.
func (v *verification) errorForWriter(partition *partitionVerification, r *peerResponse, i int) error {
	g, transaction, err := v.replicas.Guard, v.transaction, r.errorAt(i)
	switch {
	case partition.leader.Resigned():
		return kerr.NotLeaderForPartition
	case errors.Is(err, kerr.ProducerFenced):
		return apierr.New(kerr.InvalidProducerEpoch, "epoch %d of producer %d is over: its transaction has ended or timed out, or another producer has its transactional id", transaction.Epoch, transaction.Producer)
	case errors.Is(err, kerr.InvalidProducerIDMapping):
		return apierr.New(kerr.InvalidProducerIDMapping, "producer %d does not have the transactional id that it gave", transaction.Producer)
	case errors.Is(err, kerr.InvalidTxnState):
		g.Cover(markWriteRefused)
		return apierr.New(kerr.InvalidTxnState, "the partition is not part of an open transaction of producer %d", transaction.Producer)
	case err != nil:
		return apierr.New(kerr.NotEnoughReplicas, "the write could not be checked with its transaction's coordinator: %v", err)
	}
	// A deposed coordinator may still take the transaction for open. That does harm only if
	// its successor's marker is in this log already, and then the log has the higher epoch.
	if producer, ok := partition.leader.Log().ProducerState().Lookup(transaction.Producer); ok && int32(r.CoordinatorEpoch) < producer.CoordinatorEpoch {
		g.Cover(markStaleVerification)
		return apierr.New(kerr.NotEnoughReplicas, "the transaction's coordinator has moved")
	}
	return nil
}
