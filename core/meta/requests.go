package meta

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/codec"
	"quipu/core/env"
	"quipu/core/meta/image"
	"quipu/core/meta/quorum"
	"quipu/core/refusal"
)

const (
	// forever is the timeout of a request that the node cannot do without.
	forever = time.Duration(math.MaxInt64)
	// maxRecordBytes holds a topic of the most partitions, each assigned by hand.
	maxRecordBytes = 8 << 20
	// maxRequests bounds those that wait with a timeout. One client's call may
	// bring a request for each of thousands of topics.
	maxRequests = 100_000
	// maxBatch is how many partitions go in one record, at about 60 bytes each.
	maxBatch = 10_000
	// The ticks before a request is sent again double from the first of these
	// to the second, so that a slow disk is not buried in repeats.
	firstRetryTicks, maxRetryTicks = 3, 12
)

// requests is those that this node has made and not yet seen applied.
type requests struct {
	m *Member
	// window has a place for each sequence number from floor on, which is nil once finished.
	window  []*request
	floor   uint64
	waiting int
}

type request struct {
	sequence uint64
	record   *image.Record
	timer    env.Timer
	// The request is sent again when idle reaches patience.
	idle, patience int
	done           func(image.Result, error)
}

// submit has a record applied, at most once. The error is its refusal, or else
// says that the outcome is not known.
func (r *requests) submit(record *image.Record, timeout time.Duration, done func(image.Result, error)) {
	if err := r.admit(record, timeout); err != nil {
		r.m.env.Clock.Soon(func() { done(image.Result{}, err) })
		return
	}
	added := &request{sequence: r.floor + uint64(len(r.window)), record: record, patience: firstRetryTicks, done: done}
	r.window = append(r.window, added)
	r.waiting++
	if timeout != forever {
		added.timer = r.m.env.Clock.After(timeout, func() {
			r.finish(added, image.Result{}, refusal.New(kerr.RequestTimedOut,
				"the controller did not confirm the change in time, and it may yet be made: check that a majority of the voters is running"))
		})
	}
	r.send(added)
}

func (r *requests) admit(record *image.Record, timeout time.Duration) error {
	switch size := len(codec.Marshal(record)); {
	case r.m.stopped:
		return quorum.ErrStopped
	case size > maxRecordBytes:
		return refusal.New(kerr.PolicyViolation, "the change takes %d bytes, and the limit is %d", size, maxRecordBytes)
	case r.waiting >= maxRequests && timeout != forever:
		return refusal.New(kerr.ThrottlingQuotaExceeded, "%d changes are already waiting for the controller", r.waiting)
	}
	return nil
}

func (r *requests) send(request *request) {
	if m := r.m; m.session.registered() {
		request.idle = 0
		request.record.From = &image.Origin{Node: m.config.Node, Epoch: m.session.epoch, Sequence: request.sequence, Floor: r.floor}
		m.tell(request.record)
	}
}

// unfinished lists the requests in order. The list is the caller's own.
func (r *requests) unfinished() []*request {
	return slices.DeleteFunc(slices.Clone(r.window), func(request *request) bool { return request == nil })
}

func (r *requests) sendAll() {
	for _, request := range r.unfinished() {
		r.send(request)
	}
}

func (r *requests) tick() {
	for _, request := range r.unfinished() {
		if request.idle++; request.idle >= request.patience {
			request.patience = min(2*request.patience, maxRetryTicks)
			r.send(request)
		}
	}
}

func (r *requests) find(sequence uint64) *request {
	if sequence < r.floor || sequence-r.floor >= uint64(len(r.window)) {
		return nil
	}
	return r.window[sequence-r.floor]
}

// settle finishes a request if the image has its result.
func (r *requests) settle(sequence uint64) {
	if request := r.find(sequence); request != nil && r.m.session.registered() {
		if result, ok := r.m.image.Ledgers[r.m.config.Node].Results[sequence]; ok {
			r.finish(request, result, result.Err())
		}
	}
}

func (r *requests) settleAll() {
	for _, request := range r.unfinished() {
		r.settle(request.sequence)
	}
}

func (r *requests) abandon() {
	for _, request := range r.unfinished() {
		r.finish(request, image.Result{}, quorum.ErrStopped)
	}
}

func (r *requests) finish(request *request, result image.Result, err error) {
	if r.find(request.sequence) == nil {
		return
	}
	r.window[request.sequence-r.floor] = nil
	r.waiting--
	for len(r.window) > 0 && r.window[0] == nil {
		r.window, r.floor = r.window[1:], r.floor+1
	}
	if request.timer != nil {
		request.timer.Stop()
	}
	request.done(result, err)
}

// batch gathers the items of one turn of the loop into as few requests as it can.
type batch[Item, Outcome any] struct {
	clock env.Clock
	// send makes one request, and answers through the function of each item.
	send  func(items []Item, dones []func(Outcome))
	items []Item
	dones []func(Outcome)
}

func (b *batch[Item, Outcome]) add(item Item, done func(Outcome)) {
	if len(b.items) == 0 {
		b.clock.Soon(b.flush)
	}
	b.items, b.dones = append(b.items, item), append(b.dones, done)
}

func (b *batch[Item, Outcome]) flush() {
	items, dones := b.items, b.dones
	b.items, b.dones = nil, nil
	for start := 0; start < len(items); start += maxBatch {
		end := min(start+maxBatch, len(items))
		b.send(items[start:end], dones[start:end])
	}
}
