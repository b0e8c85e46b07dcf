package quorum

import (
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
)

// readTimeout is how long a read barrier or a status request waits for a leader.
const readTimeout = 5 * time.Second

var markReadIndexRetried = guard.NewMark("meta: a read of the commit index is tried again")

// readIndexQueue batches read barriers into Raft's ReadIndex requests (section 6.4 of the Raft dissertation).
// Requests are numbered, and one is in flight at a time. A response serves every waiter that arrived before its
// request was issued.
type readIndexQueue struct {
	q *Quorum
	// nonce tells this process's requests from those of an earlier incarnation, whose responses would be too
	// old.
	nonce            uint64
	issued, answered uint64
	// overdue is set by a tick that finds a request in flight. The next tick repeats it.
	overdue bool
	// scheduled says that a request will be issued in this turn of the event loop.
	scheduled bool
	// waiters are in order of arrival.
	waiters []readWaiter
	// indexed counts the waiters, from the first, that know the index that they must wait for.
	indexed int
}

type readWaiter struct {
	// read is the number of the first request that is issued after the waiter arrived.
	read     uint64
	index    uint64
	deadline time.Duration
	done     func(error)
}

func (r *readIndexQueue) add(done func(error)) {
	r.waiters = append(r.waiters, readWaiter{read: r.issued + 1, deadline: r.q.env.Clock.Now() + readTimeout, done: done})
	if r.issued == r.answered {
		r.scheduleReadIndex()
	}
}

func (r *readIndexQueue) scheduleReadIndex() {
	if r.scheduled || r.indexed == len(r.waiters) {
		return
	}
	r.scheduled = true
	r.q.env.Clock.Soon(func() {
		r.scheduled = false
		if r.q.stopped || r.q.raft == nil {
			return
		}
		r.issued, r.overdue = r.issued+1, false
		if r.q.mayServeReadIndex() {
			r.q.raft.ReadIndex(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.nonce), r.issued))
			r.q.scheduleReady()
		}
	})
}

func (r *readIndexQueue) handleReadState(state raft.ReadState) {
	if len(state.RequestCtx) != 16 || binary.BigEndian.Uint64(state.RequestCtx) != r.nonce {
		return
	}
	r.answered = max(r.answered, binary.BigEndian.Uint64(state.RequestCtx[8:]))
	for ; r.indexed < len(r.waiters) && r.waiters[r.indexed].read <= binary.BigEndian.Uint64(state.RequestCtx[8:]); r.indexed++ {
		r.waiters[r.indexed].index = state.Index
	}
	if r.issued == r.answered {
		r.scheduleReadIndex()
	}
}

// completeApplied answers the waiters whose read index has been applied.
func (r *readIndexQueue) completeApplied() {
	for r.indexed > 0 && r.waiters[0].index <= r.q.applied {
		r.completeFirst(nil)
	}
}

func (r *readIndexQueue) completeFirst(err error) {
	done := r.waiters[0].done
	r.waiters[0] = readWaiter{}
	r.waiters, r.indexed = r.waiters[1:], max(r.indexed-1, 0)
	done(err)
}

func (r *readIndexQueue) tick() {
	for len(r.waiters) > 0 && r.waiters[0].deadline <= r.q.env.Clock.Now() {
		r.completeFirst(apierr.New(kerr.RequestTimedOut, "this node could not reach a majority of the voters for %v", readTimeout))
	}
	if r.overdue && r.indexed < len(r.waiters) {
		r.q.guard.Cover(markReadIndexRetried)
		r.scheduleReadIndex()
	}
	r.overdue = r.indexed < len(r.waiters)
}

func (r *readIndexQueue) failAll() {
	for len(r.waiters) > 0 {
		r.completeFirst(ErrStopped)
	}
}
