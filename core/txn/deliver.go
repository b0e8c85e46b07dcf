package txn

import (
	"container/list"
	"maps"
	"slices"
	"time"

	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta"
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

// postman sees decided transactions through to their partitions.
type postman struct {
	clock      env.Clock
	guard      *guard.Guard
	image      func() *meta.Image
	courier    *courier
	deliveries list.List // of *delivery
}

// delivery is one transaction's markers. They go in rounds, each to all leaders
// at once. Only the latest round's replies count: a success from an earlier one
// would let the next transaction begin while this round is still on its way.
type delivery struct {
	*postman
	marker marker
	// remaining holds the leader epoch that each partition was last sent for.
	remaining       map[ids.Partition]ids.LeaderEpoch
	round, awaiting int
	timer           env.Timer
	place           *list.Element
	done            func()
}

func (p *postman) deliver(m marker, partitions []ids.Partition, done func()) (stop func()) {
	d := &delivery{postman: p, marker: m, remaining: make(map[ids.Partition]ids.LeaderEpoch, len(partitions)), done: done}
	for _, partition := range partitions {
		d.remaining[partition] = ids.NoEpoch
	}
	d.place = p.deliveries.PushBack(d)
	d.send()
	return d.stop
}

// follow starts a new round for each delivery whose leaders have changed.
func (p *postman) follow() {
	for place := p.deliveries.Front(); place != nil; place = place.Next() {
		if d := place.Value.(*delivery); d.outdated() {
			d.send()
		}
	}
}

func (d *delivery) outdated() bool {
	for partition, epoch := range d.remaining {
		if state := d.image().Partition(partition); state == nil || state.Leader != ids.NoNode && state.LeaderEpoch != epoch {
			return true
		}
	}
	return false
}

func (d *delivery) send() {
	stop(&d.timer)
	if d.round++; d.round > 1 {
		d.guard.Reach(markMarkerRetried)
	}
	image, byLeader := d.image(), map[ids.Node][]target{}
	for _, partition := range slices.SortedFunc(maps.Keys(d.remaining), ids.Partition.Compare) {
		switch state := image.Partition(partition); {
		case state == nil:
			d.guard.Reach(markTopicGone)
			delete(d.remaining, partition)
		case state.Leader != ids.NoNode:
			d.remaining[partition] = state.LeaderEpoch
			byLeader[state.Leader] = append(byLeader[state.Leader], target{partition, state.LeaderEpoch})
		}
	}
	round := d.round
	d.awaiting = len(byLeader) + 1
	for _, leader := range slices.Sorted(maps.Keys(byLeader)) {
		targets := byLeader[leader]
		d.courier.ask(image.Node(leader), &question{Markers: &markers{Marker: d.marker, Targets: targets}}, markerTimeout, func(r *reply) {
			d.replied(round, targets, r)
		})
	}
	d.clock.Soon(func() { d.replied(round, nil, nil) }) // there may be nobody to ask
}

func (d *delivery) replied(round int, targets []target, r *reply) {
	if round != d.round {
		return
	}
	for i, t := range targets {
		if r.outcome(i) == nil {
			delete(d.remaining, t.Partition)
		}
	}
	switch d.awaiting--; {
	case d.awaiting > 0:
	case len(d.remaining) > 0:
		d.timer = d.clock.After(min(firstMarkerDelay<<min(d.round-1, 10), maxMarkerDelay), d.send)
	default:
		d.stop()
		d.done()
	}
}

func (d *delivery) stop() {
	d.round++
	stop(&d.timer)
	d.deliveries.Remove(d.place)
}
