package meta

import (
	"maps"
	"slices"
	"time"

	"quipu/core/ids"
	"quipu/core/meta/image"
)

const (
	// ownTimeout bounds the requests that a node makes for itself and can make again.
	ownTimeout = 5 * time.Second
	// A log that is not ready is asked for its end again after a pause that
	// doubles from the first of these to the second.
	firstReportPause, maxReportPause = 5 * time.Millisecond, 500 * time.Millisecond
)

// ISROutcome is what became of an ISR proposal.
type ISROutcome uint8

// The outcomes.
const (
	// Accepted: it was applied, and raised the partition's epoch. The watcher has heard.
	Accepted ISROutcome = iota
	// Refused: it was not applied, and never will be.
	Refused
	// Unknown: it may yet be applied, as long as the partition keeps its epoch.
	Unknown
)

func (o ISROutcome) String() string { return [...]string{"accepted", "refused", "unknown"}[o] }

// ProposeISR asks for a new ISR of a partition that this node leads.
func (m *Member) ProposeISR(proposal ISRProposal, done func(ISROutcome)) { m.isrs.add(proposal, done) }

func (m *Member) sendISRs(proposals []ISRProposal, dones []func(ISROutcome)) {
	m.requests.submit(&image.Record{ChangeISRs: &image.ChangeISRs{Proposals: proposals}}, ownTimeout, func(result image.Result, err error) {
		for i, done := range dones {
			switch {
			case err != nil:
				done(Unknown)
			case result.Codes[i] != 0:
				done(Refused)
			default:
				done(Accepted)
			}
		}
	})
}

// Resign says that this node's replica has failed. It leaves the leadership and the ISR,
// and is trusted no more than after a crash. done comes when that is applied here,
// however long it takes, and never if the member stops first. Until then the replica
// must leave its log as it is.
func (m *Member) Resign(failure Failure, done func()) {
	m.failures.add(failure, func(struct{}) { done() })
}

func (m *Member) sendFailures(failures []image.Failure, dones []func(struct{})) {
	m.requests.submit(&image.Record{Resign: &image.Resign{Failures: failures}}, forever, func(_ image.Result, err error) {
		for _, done := range dones {
			if err == nil {
				done(struct{}{})
			}
		}
	})
}

// AllocateProducers takes a block of producer ids that nobody else has had or will have.
func (m *Member) AllocateProducers(done func(first ids.Producer, count int, err error)) {
	m.requests.submit(&image.Record{AllocateProducers: &image.AllocateProducers{}}, ownTimeout, func(result image.Result, err error) {
		if err != nil {
			done(ids.NoProducer, 0, err)
		} else {
			done(result.FirstProducer, image.ProducerBlock, nil)
		}
	})
}

// reports tells the cluster where this node's logs end, wherever an election
// waits to compare them. The image says where that is, so nobody has to ask.
type reports struct {
	m    *Member
	owed map[ids.Partition]bool
	// busy is set while a report is planned or on its way.
	busy  bool
	pause time.Duration
}

func (r *reports) follow(change Change) {
	owe := func(id ids.Partition, _ *Partition) bool {
		if awaits, _ := r.m.image.AwaitsReport(id, r.m.config.Node); awaits {
			r.owed[id], r.pause = true, 0
		}
		return true
	}
	if change.All {
		r.m.image.Partitions(owe)
	}
	for _, id := range change.Partitions {
		owe(id, nil)
	}
	r.plan()
}

func (r *reports) plan() {
	if len(r.owed) > 0 && !r.busy {
		r.busy = true
		r.m.env.Clock.After(r.pause, r.send)
		r.pause = min(max(2*r.pause, firstReportPause), maxReportPause)
	}
}

func (r *reports) send() {
	m := r.m
	if m.stopped {
		return
	}
	var ready []image.Report
	for _, id := range slices.SortedFunc(maps.Keys(r.owed), ids.Partition.Compare) {
		awaits, saidFailed := m.image.AwaitsReport(id, m.config.Node)
		if !awaits {
			delete(r.owed, id)
		} else if log, ok := m.watcher.LogEnd(id); ok && len(ready) < maxBatch && (!saidFailed || log.State != image.LogFailed) {
			ready = append(ready, image.Report{
				Partition: id, LeaderEpoch: m.image.Partition(id).LeaderEpoch, LastEpoch: log.LastEpoch, End: log.End, LogDetails: log.LogDetails,
			})
		}
	}
	again := func(image.Result, error) {
		r.busy = false
		r.plan()
	}
	if len(ready) == 0 {
		again(image.Result{}, nil)
		return
	}
	r.pause = 0
	m.requests.submit(&image.Record{ReportLogEnds: &image.ReportLogEnds{Reports: ready}}, forever, again)
}
