package quorum

import (
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"

	"quipu/core/guard"
	"quipu/core/refusal"
)

// confirmTimeout is how long a reader is kept waiting while there is no quorum.
const confirmTimeout = 5 * time.Second

var readRetried = guard.NewMark("meta: a read of the commit index is tried again")

// reads batches Raft's ReadIndex. Reads are numbered, and one is out at a time.
// An answer serves every waiter that came before that read was issued.
type reads struct {
	q *Quorum
	// run tells this process's reads from those of an earlier one.
	run              uint64
	issued, answered uint64
	// overdue is set by a tick that finds a read out.
	overdue bool
	// planned says that a read will be issued in this turn.
	planned bool
	// waiters are in order of arrival. The first few, known of them, have their index.
	waiters []readWaiter
	known   int
}

type readWaiter struct {
	// read is the first that is issued after the waiter came.
	read     uint64
	index    uint64
	deadline time.Duration
	done     func(error)
}

func (r *reads) add(done func(error)) {
	r.waiters = append(r.waiters, readWaiter{read: r.issued + 1, deadline: r.q.env.Clock.Now() + confirmTimeout, done: done})
	if r.issued == r.answered {
		r.plan()
	}
}

func (r *reads) plan() {
	if r.planned || r.known == len(r.waiters) {
		return
	}
	r.planned = true
	r.q.env.Clock.Soon(func() {
		r.planned = false
		if r.q.stopped || r.q.raft == nil {
			return
		}
		r.issued, r.overdue = r.issued+1, false
		if r.q.mayRead() {
			r.q.raft.ReadIndex(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.run), r.issued))
			r.q.wake()
		}
	})
}

func (r *reads) answer(state raft.ReadState) {
	if len(state.RequestCtx) != 16 || binary.BigEndian.Uint64(state.RequestCtx) != r.run {
		return
	}
	r.answered = max(r.answered, binary.BigEndian.Uint64(state.RequestCtx[8:]))
	for ; r.known < len(r.waiters) && r.waiters[r.known].read <= binary.BigEndian.Uint64(state.RequestCtx[8:]); r.known++ {
		r.waiters[r.known].index = state.Index
	}
	if r.issued == r.answered {
		r.plan()
	}
}

// release lets go those whose index has been applied.
func (r *reads) release() {
	for r.known > 0 && r.waiters[0].index <= r.q.applied {
		r.finishFirst(nil)
	}
}

func (r *reads) finishFirst(err error) {
	done := r.waiters[0].done
	r.waiters[0] = readWaiter{}
	r.waiters, r.known = r.waiters[1:], max(r.known-1, 0)
	done(err)
}

func (r *reads) tick() {
	for len(r.waiters) > 0 && r.waiters[0].deadline <= r.q.env.Clock.Now() {
		r.finishFirst(refusal.New(kerr.RequestTimedOut, "this node could not reach a majority of the voters for %v", confirmTimeout))
	}
	if r.overdue && r.known < len(r.waiters) {
		r.q.guard.Reach(readRetried)
		r.plan()
	}
	r.overdue = r.known < len(r.waiters)
}

func (r *reads) abandon() {
	for len(r.waiters) > 0 {
		r.finishFirst(ErrStopped)
	}
}
