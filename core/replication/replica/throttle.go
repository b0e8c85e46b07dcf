package replica

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
)

// throttleStep is the share of a throttle's rate that one fetch may take, and the
// longest that a fetch waits before it looks again whether it still has to.
const throttleStep = 250 * time.Millisecond

var (
	markThrottledSend  = guard.NewMark("replica: a leader holds records back for a throttle")
	markThrottledFetch = guard.NewMark("replica: a follower holds a fetch back for a throttle")
)

// throttle limits the bytes a second that one node sends, or takes, for replicas
// that are far behind. Bytes go on credit, and no more go until time has paid for them.
type throttle struct {
	clock env.Clock
	rate  int64
	// debt is in bytes, as of the time at.
	debt    float64
	at      time.Duration
	waiting []func()
	timer   env.Timer
}

func (t *throttle) limits() bool { return t.rate != settings.Never }

func (t *throttle) setRate(clock env.Clock, rate int64) {
	if rate != t.rate {
		t.clock, t.rate, t.debt = clock, rate, 0
	}
}

// spend adds to the debt, or with a negative number gives back what was not used.
func (t *throttle) spend(bytes int) {
	now := t.clock.Now()
	t.debt, t.at = max(0, max(0, t.debt-(now-t.at).Seconds()*float64(t.rate))+float64(bytes)), now
	if bytes < 0 {
		t.plan()
	}
}

// grant books the bytes of one fetch. If there is a debt it gives 0, and calls again later.
func (t *throttle) grant(most int, again func()) int {
	if t.spend(0); t.debt >= 1 {
		if t.waiting = append(t.waiting, again); t.timer == nil {
			t.plan()
		}
		return 0
	}
	bytes := int(min(int64(most), t.rate/int64(time.Second/throttleStep)+1))
	t.spend(bytes)
	return bytes
}

// plan wakes those who wait when the debt is paid. They ask again in order.
func (t *throttle) plan() {
	if len(t.waiting) == 0 {
		return
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	wait := min(t.debt/float64(t.rate), throttleStep.Seconds())
	t.timer = t.clock.After(time.Duration(wait*float64(time.Second))+time.Microsecond, func() {
		waiting := t.waiting
		t.waiting, t.timer = nil, nil
		for _, again := range waiting {
			again()
		}
	})
}

// throttled reports whether copying to a follower counts against a throttle whose
// list of replicas this is. A move's always does.
func (r *Replica) throttled(t *throttle, list settings.ReplicaList, follower ids.Node) bool {
	return t.limits() && !slices.Contains(r.state.ISR, follower) &&
		(slices.Contains(r.state.AddingReplicas(), follower) || list.Has(r.id.Index, int32(r.set.Self)))
}

// farBehind reports that no write waits for the follower. Only then may it be
// slowed: the watermark also waits for one that is about to join the ISR.
func (f *fetch) farBehind() bool {
	isr := &f.leader.isr
	return !isr.mustWaitFor(f.progress.node) && isr.lags(f.progress)
}

// allowance is how many bytes a fetch may be sent now. With 0, the fetch is queued
// again later. Otherwise booked of them have been charged to the throttle.
func (f *fetch) allowance() (bytes, booked int) {
	r := f.leader.replica
	t, most := &r.set.sending, r.set.Settings.ReplicaFetchMaxBytes
	if !r.throttled(t, r.settings.ThrottledLeaders, f.progress.node) || !f.farBehind() {
		return most, 0
	}
	if booked = t.grant(most, func() { f.feed.queue(f) }); booked == 0 {
		r.set.Guard.Reach(markThrottledSend)
	}
	return booked, booked
}

// pace is a follower's standing with its node's throttle.
type pace struct {
	// owing is set from a reply that was charged until the next fetch is granted.
	owing, waiting bool
	booked         int
}

func (f *follower) throttled() bool {
	r := f.replica
	return r.throttled(&r.set.receiving, r.settings.ThrottledFollowers, r.set.Self)
}

// charge counts a reply's records against the throttle.
func (f *follower) charge(answer *reply) {
	bytes := -f.pace.booked
	if f.pace.booked, f.pace.owing = 0, answer.FarBehind && f.throttled(); f.pace.owing {
		bytes += answer.RecordBytes
	}
	if bytes != 0 {
		f.replica.set.receiving.spend(bytes)
	}
}

// heldBack reports that the next fetch has to wait. The follower then proceeds later.
func (f *follower) heldBack() bool {
	r, p := f.replica, &f.pace
	if p.owing = p.owing && f.throttled(); !p.owing || p.waiting {
		return p.owing
	}
	p.booked = r.set.receiving.grant(r.set.Settings.ReplicaFetchMaxBytes, func() {
		if p.waiting = false; r.follower == f {
			f.proceed()
		}
	})
	if p.owing, p.waiting = p.booked == 0, p.booked == 0; p.waiting {
		r.set.Guard.Reach(markThrottledFetch)
	}
	return p.owing
}
