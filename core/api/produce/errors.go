package produce

import (
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

// setError puts an error in the write's part of the response, in the form that its client can act on.
func (w *write) setError(err error) {
	op, h := w.operation, w.operation.handler
	err = errorForVersion(h.rejectedFirstBatches.translate(&w.batch, err), op.request.Version)
	op.failed = true
	w.result.ErrorCode, w.result.ErrorMessage = apierr.Code(err), apierr.Message(err)
	w.result.BaseOffset, w.result.LogAppendTime = -1, record.NoTimestamp
	if h.errorCounts == nil {
		h.errorCounts = map[int16]int64{}
	}
	h.errorCounts[w.result.ErrorCode]++
	if replica.IsLeaderChange(err) && op.request.Version >= firstLeaderHintVersion {
		w.addLeaderHint()
	}
}

// errorForVersion gives a client that would fail on a retriable code the nearest one that it retries.
func errorForVersion(err error, version int16) error {
	switch {
	case version < firstStorageErrorVersion && errors.Is(err, kerr.KafkaStorageError):
		return apierr.New(kerr.NotLeaderForPartition, "%v", err)
	case version < firstTransactionV2Version && errors.Is(err, kerr.ConcurrentTransactions):
		return apierr.New(kerr.NotEnoughReplicas, "%v", err)
	}
	return err
}

// addLeaderHint names the partition's leader, which saves the client a Metadata request (KIP-951).
func (w *write) addLeaderHint() {
	op := w.operation
	leader, epoch := op.handler.Replicas.LeaderHint(w.partition)
	if leader == nil || !op.call.CanReach(leader) {
		return
	}
	id := int32(leader.ID)
	w.result.CurrentLeader.LeaderID, w.result.CurrentLeader.LeaderEpoch = id, int32(epoch)
	if !slices.ContainsFunc(op.response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == id }) {
		host, port, _ := op.call.Endpoint(leader)
		op.response.Brokers = append(op.response.Brokers, kmsg.ProduceResponseBroker{NodeID: id, Host: host, Port: port})
	}
}

// ErrorCounts counts the batches that were answered with an error, by its code.
func (h *Handler) ErrorCounts() map[int16]int64 { return maps.Clone(h.errorCounts) }
