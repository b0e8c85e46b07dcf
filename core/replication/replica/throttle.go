package replica

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/replication/replicafetch"
	"quipu/core/replication/throttle"
)

var (
	markThrottledSend  = guard.NewMark("replica: a leader holds records back for a throttle")
	markThrottledFetch = guard.NewMark("replica: a follower holds a fetch back for a throttle")
)

// throttleApplies reports whether copying to a follower counts against a throttle (KIP-73).
// It does for a replica that a reassignment adds or that the topic lists, outside the ISR.
func (r *Replica) throttleApplies(t *throttle.Throttle, listed settings.ReplicaList, follower ids.Node) bool {
	return t.Enabled() && !r.inISR(follower) &&
		(slices.Contains(r.state.AddingReplicas(), follower) || listed.Has(r.id.Index, int32(r.manager.Self)))
}

// farBehind reports that no write waits for the follower. Only then may it be
// throttled: the high watermark also waits for one that is about to join the ISR.
func (f *followerFetch) farBehind() bool {
	state, follower := f.leader.isrState(), &f.leader.followers[f.index]
	return !state.InMaximalISR(follower.Node) && state.IsLagging(follower)
}

// reserveBytes is how many bytes a fetch may be sent now, and how many of them have
// been charged to the leader's throttle. With 0, the fetch is queued again later.
func (f *followerFetch) reserveBytes() (maxBytes, reserved int) {
	r, m := f.leader.replica, f.leader.manager
	if !r.throttleApplies(&m.leaderThrottle, r.settings.ThrottledLeaders, f.link.node) || !f.farBehind() {
		return m.Settings.ReplicaFetchMaxBytes, 0
	}
	if reserved = m.leaderThrottle.Reserve(m.Settings.ReplicaFetchMaxBytes, func() { f.link.queueRead(f) }); reserved == 0 {
		m.Guard.Cover(markThrottledSend)
	}
	return reserved, reserved
}

// followerThrottling is one follower's use of its node's throttle. Only the leader knows
// whether the follower is far behind, so each response decides about the next fetch.
type followerThrottling struct {
	// mustReserve is set from a throttled response until bytes are reserved for the next fetch.
	mustReserve bool
	// waiting is set while the throttle has a retry for the follower.
	waiting  bool
	reserved int
}

func (f *follower) throttleApplies() bool {
	return f.replica.throttleApplies(&f.manager.followerThrottle, f.replica.settings.ThrottledFollowers, f.manager.Self)
}

// chargeThrottle replaces the follower's reservation with the bytes that really came.
func (f *follower) chargeThrottle(response *replicafetch.Response) {
	t := &f.throttling
	bytes := -t.reserved
	if t.reserved, t.mustReserve = 0, response.FarBehind && f.throttleApplies(); t.mustReserve {
		bytes += response.RecordBytes
	}
	if bytes != 0 {
		f.manager.followerThrottle.Charge(bytes)
	}
}

// mustWaitForThrottle reports that the next fetch has to wait. The throttle then calls maybeFetch later.
func (f *follower) mustWaitForThrottle() bool {
	t, m := &f.throttling, f.manager
	if t.mustReserve = t.mustReserve && f.throttleApplies(); !t.mustReserve || t.waiting {
		return t.mustReserve
	}
	t.reserved = m.followerThrottle.Reserve(m.Settings.ReplicaFetchMaxBytes, func() {
		if t.waiting = false; f.replica.follower == f {
			f.maybeFetch()
		}
	})
	if t.mustReserve, t.waiting = t.reserved == 0, t.reserved == 0; t.waiting {
		m.Guard.Cover(markThrottledFetch)
	}
	return t.waiting
}
