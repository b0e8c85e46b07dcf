package meta

import (
	"maps"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

const (
	// internalRequestTimeout bounds the requests that a node makes for itself and can make again.
	internalRequestTimeout = 5 * time.Second
	// A log that is not ready to be reported is asked again after a pause that doubles from the first of these
	// to the second.
	firstReportPause, maxReportPause = 5 * time.Millisecond, 500 * time.Millisecond
)

// ISROutcome is what became of an ISR proposal.
type ISROutcome uint8

// The outcomes.
const (
	// ISRAccepted: it was applied, and raised the partition epoch. The listener has been told.
	ISRAccepted ISROutcome = iota
	// ISRRejected: it was not applied, and never will be.
	ISRRejected
	// ISROutcomeUnknown: it may yet be applied, for as long as the partition epoch stays the same.
	ISROutcomeUnknown
)

func (o ISROutcome) String() string { return [...]string{"accepted", "refused", "unknown"}[o] }

// AlterPartition asks to shrink or expand the ISR of a partition that this node leads.
func (m *Manager) AlterPartition(proposal ISRProposal, done func(ISROutcome)) {
	m.isrProposals.add(proposal, done)
}

func (m *Manager) sendAlterPartition(proposals []ISRProposal, dones []func(ISROutcome)) {
	m.requests.submit(&image.Record{AlterPartition: &image.AlterPartition{Proposals: proposals}}, internalRequestTimeout, func(result image.Result, err error) {
		for i, done := range dones {
			switch {
			case err != nil:
				done(ISROutcomeUnknown)
			case result.Codes[i] != 0:
				done(ISRRejected)
			default:
				done(ISRAccepted)
			}
		}
	})
}

// ReportReplicaFailure says that this node's replica has failed, which takes it out of the leadership and the
// ISR. done is called when that is applied here, however long it takes, and never if the member stops first.
// Until then the replica must leave its log as it is.
func (m *Manager) ReportReplicaFailure(failure ReplicaFailure, done func()) {
	m.failures.add(failure, func(struct{}) { done() })
}

func (m *Manager) sendReplicaFailures(failures []image.ReplicaFailure, dones []func(struct{})) {
	m.requests.submit(&image.Record{ReportReplicaFailures: &image.ReportReplicaFailures{Failures: failures}}, noTimeout, func(_ image.Result, err error) {
		for _, done := range dones {
			if err == nil {
				done(struct{}{})
			}
		}
	})
}

// AllocateProducerIDs takes a block of producer ids that nobody else has had or will have.
func (m *Manager) AllocateProducerIDs(done func(first ids.Producer, count int, err error)) {
	m.requests.submit(&image.Record{AllocateProducerIDs: &image.AllocateProducerIDs{}}, internalRequestTimeout, func(result image.Result, err error) {
		if err != nil {
			done(ids.NoProducer, 0, err)
		} else {
			done(result.FirstProducerID, image.ProducerIDBlockSize, nil)
		}
	})
}

// logReporter reports this node's logs wherever an election waits to compare them. The image shows where that
// is, so the controller does not have to ask.
type logReporter struct {
	m      *Manager
	needed map[ids.Partition]bool
	// busy is set while a report is scheduled or in flight.
	busy  bool
	pause time.Duration
}

func (r *logReporter) handleDelta(delta Delta) {
	add := func(id ids.Partition, _ *Partition) bool {
		if needed, _ := r.m.image.NeedsLogInfo(id, r.m.config.Node); needed {
			r.needed[id], r.pause = true, 0
		}
		return true
	}
	if delta.All {
		r.m.image.Partitions(add)
	}
	for _, id := range delta.Partitions {
		add(id, nil)
	}
	r.schedule()
}

func (r *logReporter) schedule() {
	if len(r.needed) > 0 && !r.busy {
		r.busy = true
		r.m.env.Clock.After(r.pause, r.send)
		r.pause = min(max(2*r.pause, firstReportPause), maxReportPause)
	}
}

func (r *logReporter) send() {
	m := r.m
	if m.stopped {
		return
	}
	var ready []image.LogReport
	for _, id := range slices.SortedFunc(maps.Keys(r.needed), ids.Partition.Compare) {
		needed, reportedFailed := m.image.NeedsLogInfo(id, m.config.Node)
		if !needed {
			delete(r.needed, id)
		} else if log, ok := m.listener.LogInfo(id); ok && len(ready) < maxBatch && (!reportedFailed || log.State != image.LogFailed) {
			ready = append(ready, image.LogReport{
				Partition: id, LeaderEpoch: m.image.Partition(id).LeaderEpoch, LastEpoch: log.LastEpoch, LogEndOffset: log.LogEndOffset, LogDetails: log.LogDetails,
			})
		}
	}
	again := func(image.Result, error) {
		r.busy = false
		r.schedule()
	}
	if len(ready) == 0 {
		again(image.Result{}, nil)
		return
	}
	r.pause = 0
	m.requests.submit(&image.Record{ReportLogInfo: &image.ReportLogInfo{Reports: ready}}, noTimeout, again)
}
