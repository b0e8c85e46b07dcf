package produce

import (
	"errors"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
)

// forVersion gives a client that would fail on a retriable code the nearest one that it retries.
func forVersion(err error, version int16) error {
	switch {
	case version < firstStorageErrorVersion && errors.Is(err, kerr.KafkaStorageError):
		return apierr.New(kerr.NotLeaderForPartition, "%v", err)
	case version < firstJoiningVersion && errors.Is(err, kerr.ConcurrentTransactions):
		return apierr.New(kerr.NotEnoughReplicas, "%v", err)
	}
	return err
}

func (h *Handler) countRefusal(code int16) {
	if h.refusals == nil {
		h.refusals = map[int16]int64{}
	}
	h.refusals[code]++
}

// ErrorCounts counts the batches that were answered with an error, by its code.
func (h *Handler) ErrorCounts() map[int16]int64 { return maps.Clone(h.refusals) }
