package meta

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/cluster/image"
	"quipu/core/cluster/quorum"
	"quipu/core/env"
)

const (
	// noTimeout is for a request that the node cannot do without.
	noTimeout = time.Duration(math.MaxInt64)
	// maxRecordBytes holds a topic of the most partitions, each assigned by hand.
	maxRecordBytes = 8 << 20
	// maxRequests bounds those that wait with a timeout. One client's call may
	// bring a request for each of thousands of topics.
	maxRequests = 100_000
	// maxBatch is how many partitions go in one record, at about 60 bytes each.
	maxBatch = 10_000
	// The ticks before a request is sent again double from the first of these to the second, so that a slow
	// disk is not swamped by retries.
	firstRetryTicks, maxRetryTicks = 3, 12
)

// requestQueue has the requests that this node has made and not yet seen applied. Each is retried until it is
// applied or times out.
type requestQueue struct {
	m *Manager
	// window has a slot for each sequence number from floor on, which is nil once that request has completed.
	window  []*request
	floor   uint64
	waiting int
}

type request struct {
	sequence uint64
	record   *image.Record
	timer    env.Timer
	// The request is sent again when idleTicks reaches retryTicks.
	idleTicks, retryTicks int
	done                  func(image.Result, error)
}

// submit has a record applied, at most once. done gets the API error with which it was refused, or
// REQUEST_TIMED_OUT if the outcome is unknown.
func (r *requestQueue) submit(record *image.Record, timeout time.Duration, done func(image.Result, error)) {
	if err := r.checkLimits(record, timeout); err != nil {
		r.m.env.Clock.Soon(func() { done(image.Result{}, err) })
		return
	}
	added := &request{sequence: r.floor + uint64(len(r.window)), record: record, retryTicks: firstRetryTicks, done: done}
	r.window = append(r.window, added)
	r.waiting++
	if timeout != noTimeout {
		added.timer = r.m.env.Clock.After(timeout, func() {
			r.complete(added, image.Result{}, apierr.New(kerr.RequestTimedOut,
				"the controller did not confirm the change in time, and it may yet be made: check that a majority of the voters is running"))
		})
	}
	r.send(added)
}

func (r *requestQueue) checkLimits(record *image.Record, timeout time.Duration) error {
	switch size := len(codec.Marshal(record)); {
	case r.m.stopped:
		return quorum.ErrStopped
	case size > maxRecordBytes:
		return apierr.New(kerr.PolicyViolation, "the change takes %d bytes, and the limit is %d", size, maxRecordBytes)
	case r.waiting >= maxRequests && timeout != noTimeout:
		return apierr.New(kerr.ThrottlingQuotaExceeded, "%d changes are already waiting for the controller", r.waiting)
	}
	return nil
}

func (r *requestQueue) send(request *request) {
	if m := r.m; m.lifecycle.registered() {
		request.idleTicks = 0
		request.record.Request = &image.RequestID{Node: m.config.Node, Epoch: m.lifecycle.epoch, Sequence: request.sequence, Floor: r.floor}
		m.sendHeartbeat(request.record)
	}
}

// pending lists the requests in order. It is a copy, since completing one may submit another.
func (r *requestQueue) pending() []*request {
	return slices.DeleteFunc(slices.Clone(r.window), func(request *request) bool { return request == nil })
}

func (r *requestQueue) sendAll() {
	for _, request := range r.pending() {
		r.send(request)
	}
}

func (r *requestQueue) tick() {
	for _, request := range r.pending() {
		if request.idleTicks++; request.idleTicks >= request.retryTicks {
			request.retryTicks = min(2*request.retryTicks, maxRetryTicks)
			r.send(request)
		}
	}
}

func (r *requestQueue) find(sequence uint64) *request {
	if sequence < r.floor || sequence-r.floor >= uint64(len(r.window)) {
		return nil
	}
	return r.window[sequence-r.floor]
}

// tryComplete completes a request if the image has its result.
func (r *requestQueue) tryComplete(sequence uint64) {
	if request := r.find(sequence); request != nil && r.m.lifecycle.registered() {
		if result, ok := r.m.image.ResultCaches[r.m.config.Node].Results[sequence]; ok {
			r.complete(request, result, result.Err())
		}
	}
}

func (r *requestQueue) tryCompleteAll() {
	for _, request := range r.pending() {
		r.tryComplete(request.sequence)
	}
}

func (r *requestQueue) failAll() {
	for _, request := range r.pending() {
		r.complete(request, image.Result{}, quorum.ErrStopped)
	}
}

func (r *requestQueue) complete(request *request, result image.Result, err error) {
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

// batcher collects the items of one turn of the event loop into as few requests as it can.
type batcher[Item, Outcome any] struct {
	clock env.Clock
	// send makes one request, and calls each item's done function with its outcome.
	send  func(items []Item, dones []func(Outcome))
	items []Item
	dones []func(Outcome)
}

func (b *batcher[Item, Outcome]) add(item Item, done func(Outcome)) {
	if len(b.items) == 0 {
		b.clock.Soon(b.flush)
	}
	b.items, b.dones = append(b.items, item), append(b.dones, done)
}

func (b *batcher[Item, Outcome]) flush() {
	items, dones := b.items, b.dones
	b.items, b.dones = nil, nil
	for start := 0; start < len(items); start += maxBatch {
		end := min(start+maxBatch, len(items))
		b.send(items[start:end], dones[start:end])
	}
}

// submit is requestQueue.submit for a request whose only result is an error.
func (m *Manager) submit(record *image.Record, timeout time.Duration, done func(error)) {
	m.requests.submit(record, timeout, func(_ image.Result, err error) { m.ExplainLevelError(err, done) })
}
