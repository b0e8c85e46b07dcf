package txn

import (
	"container/list"
	"maps"
	"slices"
	"time"

	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
)

const (
	// markerTimeout is how long a leader has to commit a marker. It is generous,
	// since a change of leader or a broken link ends the wait at once.
	markerTimeout = 10 * time.Second
	// The wait after a refusal doubles from the first of these to the second.
	firstMarkerDelay, maxMarkerDelay = 2 * time.Millisecond, 500 * time.Millisecond
)

var (
	markMarkerRetried = guard.NewMark("txn: a marker is sent again")
	markTopicGone     = guard.NewMark("txn: a transaction's topic was deleted before its marker")
)

// markerSender sees decided transactions through to their partitions.
type markerSender struct {
	clock   env.Clock
	guard   *guard.Guard
	image   func() *meta.Image
	courier *courier
	pending list.List // of *delivery
}

// pendingMarkers is one transaction's markers. They go in rounds, each to all leaders
// at once. Only the latest round's replies count: a success from an earlier one
// would let the next transaction begin while this round is still on its way.
type pendingMarkers struct {
	*markerSender
	marker marker
	// remaining holds the leader epoch that each partition was last sent for.
	remaining map[ids.Partition]ids.LeaderEpoch
	attempt   int
	awaiting  countdown.Counter
	timer     env.Timer
	element   *list.Element
	done      func()
}

func (p *markerSender) sendMarkers(m marker, partitions []ids.Partition, done func()) (stop func()) {
	d := &pendingMarkers{markerSender: p, marker: m, remaining: make(map[ids.Partition]ids.LeaderEpoch, len(partitions)), done: done}
	for _, partition := range partitions {
		d.remaining[partition] = ids.NoEpoch
	}
	d.element = p.pending.PushBack(d)
	d.startAttempt()
	return d.cancel
}

// resendToNewLeaders starts a new round for each delivery whose leaders have changed.
func (p *markerSender) resendToNewLeaders() {
	for place := p.pending.Front(); place != nil; place = place.Next() {
		if d := place.Value.(*pendingMarkers); d.leadersChanged() {
			d.startAttempt()
		}
	}
}

func (d *pendingMarkers) leadersChanged() bool {
	for partition, epoch := range d.remaining {
		if state := d.image().Partition(partition); state == nil || state.Leader != ids.NoNode && state.LeaderEpoch != epoch {
			return true
		}
	}
	return false
}

func (d *pendingMarkers) startAttempt() {
	stopTimer(&d.timer)
	if d.attempt++; d.attempt > 1 {
		d.guard.Reach(markMarkerRetried)
	}
	image, byLeader := d.image(), map[ids.Node][]markerTarget{}
	for _, partition := range slices.SortedFunc(maps.Keys(d.remaining), ids.Partition.Compare) {
		switch state := image.Partition(partition); {
		case state == nil:
			d.guard.Reach(markTopicGone)
			delete(d.remaining, partition)
		case state.Leader != ids.NoNode:
			d.remaining[partition] = state.LeaderEpoch
			byLeader[state.Leader] = append(byLeader[state.Leader], markerTarget{partition, state.LeaderEpoch})
		}
	}
	round := d.attempt
	d.awaiting = countdown.Counter{}
	d.awaiting.Add(len(byLeader))
	for _, leader := range slices.Sorted(maps.Keys(byLeader)) {
		targets := byLeader[leader]
		d.courier.ask(image.Node(leader), &peerRequest{Markers: &markerRequest{Marker: d.marker, Targets: targets}}, markerTimeout, func(r *peerResponse) {
			d.handleResponse(round, targets, r)
		})
	}
	d.clock.Soon(func() { d.handleResponse(round, nil, nil) }) // there may be nobody to ask
}

func (d *pendingMarkers) handleResponse(round int, targets []markerTarget, r *peerResponse) {
	if round != d.attempt {
		return
	}
	for i, t := range targets {
		if r.errorAt(i) == nil {
			delete(d.remaining, t.Partition)
		}
	}
	switch {
	case !d.awaiting.Done():
	case len(d.remaining) > 0:
		d.timer = d.clock.After(min(firstMarkerDelay<<min(d.attempt-1, 10), maxMarkerDelay), d.startAttempt)
	default:
		d.cancel()
		d.done()
	}
}

func (d *pendingMarkers) cancel() {
	d.attempt++
	stopTimer(&d.timer)
	d.pending.Remove(d.element)
}
