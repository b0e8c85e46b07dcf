package sharefetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/coordinator/share/progress"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/core/share/inflight"
	"quipu/core/share/sharepartition"
)

// The modes of acquisition (KIP-1206). In the first, a member may get the rest of a batch beyond its limit.
const batchOptimized, recordLimit = 0, 1

// gracePeriod is how long a fetch waits, whatever its own limit, for share-partitions that are being loaded, read or
// confirmed. Without it a fetch that does not wait would never get anything.
const gracePeriod = 200 * time.Millisecond

// fetch is one ShareFetch in progress.
//
//	acknowledge ─▶ try ─▶ survey ─▶ deliverNext, for each ─▶ completeOrWait ─▶ complete
//	                ▲                                              │
//	                └─────── wake: a share-partition changes, or time is up
type fetch struct {
	operation
	request            inflight.Request
	minBytes, maxBytes int
	maxWait            time.Duration
	// start is when the acknowledgements had their outcome.
	start   time.Duration
	timer   env.Timer
	timerAt time.Duration
	// trying is set while the acknowledgements are waited for, and while a try is in progress or scheduled.
	trying, wokenDuringTry bool
	// abandoned says that it must acquire nothing more.
	abandoned bool

	// The try so far.
	found          survey
	records, bytes int
	mustComplete   bool
}

// survey is what a look at all of a session's partitions has found.
type survey struct {
	// candidates are the confirmed partitions that have records. records and bytes are about how much they have.
	candidates     []*entry
	records, bytes int
	// unconfirmed says that another has records too, and busy that one may turn out to.
	unconfirmed, busy bool
	// holding sums up what the member holds, and congested says that records wait for some of that.
	holding   inflight.Holding
	congested bool
	// isolating says that one partition's next record must be the member's only one, so the others are left out.
	isolating bool
}

// ShareFetch takes a member's acknowledgements, and then acquires records for it.
func (h *Handler) ShareFetch(call *wire.Call, request *kmsg.ShareFetchRequest) {
	f := &fetch{
		operation: operation{Handler: h, call: call}, trying: true,
		minBytes: int(request.MinBytes), maxBytes: min(int(request.MaxBytes), h.settings.FetchMaxBytes), maxWait: time.Duration(request.MaxWaitMillis) * time.Millisecond,
	}
	if err := f.joinSession(request); err != nil {
		call.Reply(&kmsg.ShareFetchResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		return
	}
	s, closing, renewing := f.session, request.ShareSessionEpoch == finalEpoch, request.IsRenewAck
	f.request = inflight.Request{Member: s.member, MaxRecords: int(request.MaxRecords), Exact: request.ShareAcquireMode == recordLimit}
	if call.Caller != nil {
		f.request.Holder = progress.Holder{Principal: call.Caller.Principal(), Certified: call.Caller.HasCertificate(), Host: call.Caller.Host()}
	}
	if allowed, limited := call.RecordLimit(); limited {
		f.maxBytes = min(f.maxBytes, allowed)
	}
	f.abandoned = closing || request.MaxRecords <= 0 || f.maxBytes <= 0
	*request = kmsg.ShareFetchRequest{Version: request.Version} // a wait must not keep megabytes that nothing counts
	if !f.abandoned {
		s.fetch = f
		call.OnAbandon(f.abandon)
		f.takeTickets()
	}
	f.acknowledge(renewing, closing, func() {
		for _, r := range f.results {
			r.acks = nil
		}
		f.start = h.clock.Now()
		h.clock.Soon(f.try)
	})
	if call.DoneReading(); closing {
		s.close()
	}
}

// joinSession finds or opens the request's session, and brings its partitions up to date.
func (f *fetch) joinSession(request *kmsg.ShareFetchRequest) error {
	key, err := keyOf(request.GroupID, request.MemberID)
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			for _, batch := range p.AcknowledgementBatches {
				f.addAcknowledgement(ids.Partition{Topic: topic.TopicID, Index: p.Partition}, batch.FirstOffset, batch.LastOffset, batch.AcknowledgeTypes)
			}
		}
	}
	opening := request.ShareSessionEpoch == initialEpoch
	switch {
	case err != nil:
	case request.ShareAcquireMode != batchOptimized && request.ShareAcquireMode != recordLimit:
		err = apierr.New(kerr.InvalidRequest, "%d is not a mode of acquisition", request.ShareAcquireMode)
	case request.IsRenewAck && (request.MaxBytes != 0 || request.MinBytes != 0 || request.MaxRecords != 0 || request.MaxWaitMillis != 0):
		err = apierr.New(kerr.InvalidRequest, "a ShareFetch that renews locks must have 0 for MaxBytes, MinBytes, MaxRecords and MaxWaitMs")
	case opening && len(f.results) > 0:
		err = apierr.New(kerr.InvalidRequest, "a request that opens a share session cannot acknowledge records")
	case opening:
		f.session, err = f.open(key)
	default:
		f.session, err = f.resume(key, request.ShareSessionEpoch)
	}
	if err != nil || request.ShareSessionEpoch == finalEpoch {
		return err
	}
	f.session.endFetch()
	f.session.bind(f.call)
	return f.updateSession(request, opening)
}

func (f *fetch) updateSession(request *kmsg.ShareFetchRequest, opening bool) error {
	s := f.session
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			id := ids.Partition{Topic: topic.TopicID, Index: p.Partition}
			if err := s.add(id); err != nil {
				s.close()
				return err
			}
			if opening { // the first response names every partition
				f.resultFor(id)
			}
		}
	}
	for _, topic := range request.ForgottenTopicsData {
		for _, index := range topic.Partitions {
			if e := s.byID[ids.Partition{Topic: topic.TopicID, Index: index}]; e != nil {
				e.fetching = false
			}
		}
	}
	s.dropUnused()
	s.rotation++
	return nil
}

// takeTickets checks the session's partitions, and notes the moment of the request in each.
func (f *fetch) takeTickets() {
	for _, e := range f.session.entries {
		if !e.fetching {
			continue
		}
		err := f.checkPartition(e.id)
		if err == nil {
			err = e.open()
		}
		if err != nil {
			f.fail(e, err)
			continue
		}
		e.ticket = e.partition.Ticket()
		e.partition.ConfirmSometimes(e.ticket)
	}
}

func (f *fetch) fail(e *entry, err error) { f.resultFor(e.id).err, f.mustComplete = err, true }

// try acquires what there is, and responds if that is anything.
func (f *fetch) try() {
	if f.trying, f.wokenDuringTry = true, false; f.abandoned || f.call.Abandoned() {
		f.complete()
		return
	}
	f.survey()
	now, found := f.clock.Now(), &f.found
	// A partition that is confirmed a moment after another would otherwise be passed over by every fetch.
	waitsForOthers := found.unconfirmed && now < f.start+gracePeriod
	tooLittle := found.bytes < min(f.minBytes, f.maxBytes) && found.records < f.request.MaxRecords && now < f.deadline() && !f.mustComplete && !found.isolating
	if waitsForOthers || tooLittle || found.holding.Isolated {
		found.candidates = nil
	}
	// Records that have been renewed past a lock's time have not killed the member, and it may never be rid of them.
	f.request.HoldsOthers = found.holding.Records > 0 && now < found.holding.Since+f.lockDuration()
	f.deliverNext()
}

// survey looks at every partition, and has those confirmed that the fetch would take its records from.
func (f *fetch) survey() {
	s, found := f.session, survey{}
	var isolating *entry
	for i := range s.entries {
		e := s.entries[(s.rotation+i)%len(s.entries)]
		if r := f.byID[e.id]; e.fetching && (r == nil || r.err == nil) {
			if err := e.open(); err != nil {
				f.fail(e, err)
			} else if found.add(e, f.request.MaxRecords); isolating == nil && e.partition.NextIsIsolated() {
				isolating = e
			}
		}
		if e.partition == nil {
			continue
		}
		if h := e.partition.Holding(s.member); h.Records > 0 {
			found.holding = inflight.Holding{Records: found.holding.Records + h.Records, Since: max(found.holding.Since, h.Since), Isolated: found.holding.Isolated || h.Isolated}
		}
		found.congested = found.congested || e.partition.Congested()
	}
	// A member that fetches ahead always holds something while other partitions feed it, and this one would wait for ever.
	if isolating != nil {
		found = survey{holding: found.holding, congested: true, isolating: true}
		found.add(isolating, f.request.MaxRecords)
	}
	f.found = found
}

func (s *survey) add(e *entry, maxRecords int) {
	switch records, bytes := e.partition.Acquirable(); {
	case records == 0:
		s.busy = s.busy || e.partition.Busy()
	case e.partition.Confirmed(e.ticket):
		s.candidates, s.records, s.bytes = append(s.candidates, e), s.records+records, s.bytes+bytes
	case s.records < maxRecords:
		e.partition.Confirm(e.ticket)
		s.unconfirmed, s.records = true, s.records+records
	}
}

// deliverNext acquires from one candidate after another, since what each may give depends on what the ones before it gave.
func (f *fetch) deliverNext() {
	if len(f.found.candidates) == 0 || f.abandoned || f.records >= f.request.MaxRecords || f.bytes >= f.maxBytes {
		f.completeOrWait()
		return
	}
	e, request := f.found.candidates[0], f.request
	f.found.candidates = f.found.candidates[1:]
	request.MaxRecords, request.ReplyHasRecords = request.MaxRecords-f.records, f.records > 0
	if err := f.checkPartition(e.id); err != nil { // an ACL may have gone during the wait
		f.fail(e, err)
		f.deliverNext()
		return
	}
	if e.partition == nil || e.partition.Err() != nil {
		f.deliverNext()
		return
	}
	e.partition.Deliver(e.watch, request, f.maxBytes-f.bytes, func(d sharepartition.Delivery, err error) {
		if err != nil {
			f.fail(e, err)
		} else if d.Records > 0 {
			f.resultFor(e.id).delivery, f.records, f.bytes = d, f.records+d.Records, f.bytes+d.Bytes
		}
		if d.Alone {
			f.found.candidates = nil
		}
		f.deliverNext()
	})
}

// deadline is when the fetch is answered without records.
//
// A client sends nothing on a session while it waits, acknowledgements included, and some fetch ahead of their
// application. So a member that holds records waits for a quarter of a lock's time at most. If other records wait
// for an acknowledgement, it waits only as long again as it has held its own, so that one is never late by much.
func (f *fetch) deadline() time.Duration {
	wait, found := f.maxWait, &f.found
	if found.holding.Records > 0 {
		wait = min(wait, f.lockDuration()/4)
		if found.congested {
			wait = min(wait, max(f.start-found.holding.Since, time.Millisecond))
		}
	}
	if found.unconfirmed || found.busy && wait == f.maxWait {
		wait = max(wait, gracePeriod)
	}
	return f.start + wait
}

func (f *fetch) completeOrWait() {
	now, wakeAt := f.clock.Now(), f.deadline()
	graceEnd := f.start + gracePeriod
	waitsForOthers := f.found.unconfirmed && now < graceEnd
	if f.records > 0 || f.abandoned || f.mustComplete && !waitsForOthers || now >= wakeAt || len(f.session.entries) == 0 {
		f.complete()
		return
	}
	if waitsForOthers {
		wakeAt = graceEnd
	}
	if f.timer == nil || wakeAt < f.timerAt {
		f.stopTimer()
		f.timerAt, f.timer = wakeAt, f.clock.After(wakeAt-now, func() {
			f.timer = nil
			f.wake()
		})
	}
	if f.trying = false; f.wokenDuringTry {
		f.wake()
	}
}

func (f *fetch) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
	}
}

// wake schedules a try for the end of the loop's turn, so that one try sees all the changes of that turn.
func (f *fetch) wake() {
	if f.wokenDuringTry = true; !f.trying {
		f.trying = true
		f.clock.Soon(f.try)
	}
}

func (f *fetch) abandon() {
	f.abandoned = true
	f.wake()
}

// complete responds. trying stays set, so nothing wakes the fetch again.
func (f *fetch) complete() {
	if f.stopTimer(); f.session.fetch == f {
		f.session.fetch = nil
	}
	f.call.ReplySpliced(f.encodeResponse())
}
