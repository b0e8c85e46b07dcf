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
	// The wait after a failed attempt doubles from the first of these to the second.
	firstMarkerDelay, maxMarkerDelay = 2 * time.Millisecond, 500 * time.Millisecond
)

var (
	markMarkerRetried = guard.NewMark("txn: a marker is sent again")
	markTopicGone     = guard.NewMark("txn: a transaction's topic was deleted before its marker")
)

// markerSender has the markers of prepared transactions written to their partitions, through
// any failover. It is Kafka's TransactionMarkerChannelManager.
type markerSender struct {
	clock   env.Clock
	guard   *guard.Guard
	image   func() *meta.Image
	peers   *endpoint
	pending list.List // of *pendingMarkers
}

// pendingMarkers is one transaction's unwritten markers. Each attempt goes to all their
// leaders at once. Only the latest attempt's responses count: a success from an earlier one
// would let the next transaction begin while this attempt's marker is still on its way.
type pendingMarkers struct {
	*markerSender
	marker marker
	// remaining has the partitions without a marker, each with the leader epoch that it was last sent for.
	remaining map[ids.Partition]ids.LeaderEpoch
	attempt   int
	awaiting  countdown.Counter
	timer     env.Timer
	element   *list.Element
	done      func()
}

// sendMarkers calls done, after it has returned, when every partition has the marker or is deleted.
func (s *markerSender) sendMarkers(m marker, partitions []ids.Partition, done func()) (cancel func()) {
	pm := &pendingMarkers{markerSender: s, marker: m, remaining: make(map[ids.Partition]ids.LeaderEpoch, len(partitions)), done: done}
	for _, partition := range partitions {
		pm.remaining[partition] = ids.NoEpoch
	}
	pm.element = s.pending.PushBack(pm)
	pm.startAttempt()
	return pm.cancel
}

// resendToNewLeaders starts a new attempt wherever a leader has changed, without waiting for the old one's timeout.
func (s *markerSender) resendToNewLeaders() {
	for element := s.pending.Front(); element != nil; element = element.Next() {
		if pm := element.Value.(*pendingMarkers); pm.leadersChanged() {
			pm.startAttempt()
		}
	}
}

func (pm *pendingMarkers) leadersChanged() bool {
	for partition, epoch := range pm.remaining {
		if state := pm.image().Partition(partition); state == nil || state.Leader != ids.NoNode && state.LeaderEpoch != epoch {
			return true
		}
	}
	return false
}

func (pm *pendingMarkers) startAttempt() {
	stopTimer(&pm.timer)
	if pm.attempt++; pm.attempt > 1 {
		pm.guard.Cover(markMarkerRetried)
	}
	image, byLeader := pm.image(), map[ids.Node][]markerTarget{}
	for _, partition := range slices.SortedFunc(maps.Keys(pm.remaining), ids.Partition.Compare) {
		switch state := image.Partition(partition); {
		case state == nil:
			pm.guard.Cover(markTopicGone)
			delete(pm.remaining, partition)
		case state.Leader != ids.NoNode:
			pm.remaining[partition] = state.LeaderEpoch
			byLeader[state.Leader] = append(byLeader[state.Leader], markerTarget{partition, state.LeaderEpoch})
		}
	}
	attempt := pm.attempt
	pm.awaiting = countdown.Counter{}
	pm.awaiting.Add(len(byLeader))
	for _, leader := range slices.Sorted(maps.Keys(byLeader)) {
		targets := byLeader[leader]
		pm.peers.Call(peerOf(image.Node(leader)), &peerRequest{Markers: &markerRequest{Marker: pm.marker, Targets: targets}}, markerTimeout, func(r *peerResponse, _ error) {
			pm.handleResponse(attempt, targets, r)
		})
	}
	pm.clock.Soon(func() { pm.handleResponse(attempt, nil, nil) }) // ends an attempt that found no leader, too
}

func (pm *pendingMarkers) handleResponse(attempt int, targets []markerTarget, r *peerResponse) {
	if attempt != pm.attempt {
		return
	}
	for i, t := range targets {
		if r.errorAt(i) == nil {
			delete(pm.remaining, t.Partition)
		}
	}
	switch {
	case !pm.awaiting.Done():
	case len(pm.remaining) > 0:
		pm.timer = pm.clock.After(min(firstMarkerDelay<<min(pm.attempt-1, 10), maxMarkerDelay), pm.startAttempt)
	default:
		pm.cancel()
		pm.done()
	}
}

func (pm *pendingMarkers) cancel() {
	pm.attempt++
	stopTimer(&pm.timer)
	pm.pending.Remove(pm.element)
}
