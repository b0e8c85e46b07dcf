package replica

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

var (
	markDuplicateOfPast = guard.NewMark("replica: a repeated batch was first written under another leader")
	markOutlivedTopic   = guard.NewMark("replica: a producer outlives a topic that was made again")
	markWriteRefused    = guard.NewMark("replica: a write is refused under the minimum ISR")
)

// Acks is how safe a write must be before it is acknowledged.
type Acks uint8

// The levels. A client's acks=0 is AcksLeader with nobody waiting.
const (
	// AcksLeader waits until the batch is in the leader's log. The next election may undo it.
	AcksLeader Acks = iota
	// AcksAll waits until the batch is below the high watermark: synced on every in-sync replica.
	AcksAll
)

// AppendInfo says where a batch is in the log.
type AppendInfo struct {
	BaseOffset, NextOffset ids.Offset
	// LogAppendTime is the leader's time on the batch, or -1 if it kept the producer's.
	LogAppendTime int64
}

// Append adds a batch to the log, unless it is a retry of one that is there already.
// Either way it may have yet to be written and replicated: see Await. It calls written,
// if that is not nil, exactly once, when the batch's bytes are no longer needed.
// It fails with an API error, and has then appended nothing.
func (l *Leader) Append(batch *record.Batch, acks Acks, written func()) (AppendInfo, error) {
	r := l.replica
	original, isRetry, err := l.checkAppend(batch.Header, acks)
	if err != nil || isRetry {
		if written != nil {
			written()
		}
		return original, err
	}
	appendTime := record.NoTimestamp
	if r.settings.LogAppendTime && !batch.Control() {
		appendTime = l.manager.Env.Clock.Wall()
		batch.SetAppendTime(appendTime)
	}
	l.countBytesIn(batch)
	r.log.AppendAsLeader(batch, l.epoch, written)
	l.stall.noteWrite(batch.NextOffset(), acks)
	if l.onAppend != nil {
		l.onAppend(*batch)
	}
	return AppendInfo{BaseOffset: batch.BaseOffset, NextOffset: batch.NextOffset(), LogAppendTime: appendTime}, nil
}

// checkAppend decides whether a batch is rejected, is new, or is a retry. For a retry
// it gives the place of the original, which the producer state remembers (KIP-98).
func (l *Leader) checkAppend(header record.Header, acks Acks) (original AppendInfo, isRetry bool, err error) {
	r, g := l.replica, l.manager.Guard
	if err := cmp.Or(l.checkLeads(acks), l.checkNotImporting(&header)); err != nil {
		return AppendInfo{}, false, err
	}
	duplicate, err := r.log.ProducerState().CheckBatch(header, g)
	if errors.Is(err, kerr.UnknownProducerID) && header.Producer < r.inheritedProducersBelow {
		// The producer's earlier batches went with a deleted topic of this name, so it counts as
		// expired. The batch is accepted, since librdkafka takes any error on a retried batch as fatal.
		g.Cover(markOutlivedTopic)
		err = nil
	}
	switch {
	case errors.Is(err, kerr.UnknownProducerID), errors.Is(err, kerr.OutOfOrderSequenceNumber):
		// On a full disk the gap is a batch that found no room. This one is retried behind it,
		// where an error about sequences would cost the producer its epoch or its transaction.
		return AppendInfo{}, false, cmp.Or(r.checkDiskSpace(), err)
	case err != nil:
		return AppendInfo{}, false, err
	case duplicate != nil:
		if duplicate.BaseOffset < l.epochStartOffset {
			g.Cover(markDuplicateOfPast)
		}
		original = AppendInfo{BaseOffset: duplicate.BaseOffset, NextOffset: duplicate.NextOffset, LogAppendTime: record.NoTimestamp}
		if r.settings.LogAppendTime {
			original.LogAppendTime = duplicate.MaxTimestamp
		}
		return original, true, nil
	case header.Control(): // a marker may use the disk's reserve, or its transaction would hold up readers
		return AppendInfo{}, false, l.manager.Logs.CheckSpaceForInternalTopics()
	}
	if err = r.checkDiskSpace(); err != nil {
		l.stall.noteRejectedWrite()
	}
	return AppendInfo{}, false, err
}

// checkLeads makes sure that this is still the leader, of enough replicas for the acks.
func (l *Leader) checkLeads(acks Acks) error {
	r := l.replica
	if l.resigned {
		return kerr.NotLeaderForPartition
	}
	if acks == AcksAll && r.underMinISR() {
		l.manager.Guard.Cover(markWriteRefused)
		l.stall.noteRejectedWrite()
		return apierr.New(kerr.NotEnoughReplicas, "%d replicas are in sync, and min.insync.replicas is %d", len(r.state.ISR), r.minISR)
	}
	return nil
}

// Await completes the waiter, now or later, when everything below next is written here
// or, with AcksAll, is below the high watermark. Any error leaves the outcome unknown.
// This is Kafka's delayed produce.
func (l *Leader) Await(next ids.Offset, acks Acks, deadline time.Duration, waiter Waiter) {
	if l.resigned {
		waiter.Complete(kerr.NotLeaderForPartition)
		return
	}
	until, reached := untilWritten, l.logEndOffset
	if acks == AcksAll {
		until, reached = untilCommitted, l.HighWatermark()
	}
	if next <= reached {
		waiter.Complete(nil)
		return
	}
	l.stall.noteWrite(next, acks)
	l.purgatory.add(until, delayedOperation{offset: next, deadline: deadline, waiter: waiter})
}

// OnAppend shows f every batch that is appended from now on. It is for a topic that
// only the broker writes to, whose batches' bytes are not reused.
func (l *Leader) OnAppend(f func(record.Batch)) { l.onAppend = f }
