package controller

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

const (
	// The image is searched for out-of-sync replicas this many times within replica.stale.time.ms, but at least
	// once a minute. A replica may therefore become stale late, but never early.
	searchesPerLimit  = 16
	maxSearchInterval = time.Minute
)

var markReplicaStale = guard.NewMark("meta: a replica is marked stale")

type replica struct {
	partition ids.Partition
	node      ids.Node
}

// outOfSyncTimers measures how long each replica has been out of its ISR.
type outOfSyncTimers struct {
	limit      time.Duration
	since      map[replica]time.Duration
	nextSearch time.Duration
}

// stopForISRMembers forgets the replicas that have rejoined. A search alone would miss one that rejoined and
// left again since the last.
func (t *outOfSyncTimers) stopForISRMembers(im *image.Image, changed []ids.Partition) {
	if len(t.since) == 0 {
		return
	}
	for _, id := range changed {
		for _, node := range im.Partition(id).ISR {
			delete(t.since, replica{id, node})
		}
	}
}

// overdue lists the replicas to make stale, if a search is due.
func (t *outOfSyncTimers) overdue(im *image.Image, now time.Duration) []image.StaleReplicas {
	if now < t.nextSearch {
		return nil
	}
	t.nextSearch = now + min(t.limit/searchesPerLimit, maxSearchInterval)
	var overdue []image.StaleReplicas
	earlier := t.since
	t.since = map[replica]time.Duration{}
	for id, p := range im.Partitions {
		stale := image.StaleReplicas{Partition: id, PartitionEpoch: p.PartitionEpoch}
		for _, node := range p.Replicas {
			if slices.Contains(p.ISR, node) {
				continue
			}
			since, known := earlier[replica{id, node}]
			if !known {
				since = now
			}
			t.since[replica{id, node}] = since
			if now-since >= t.limit && slices.Contains(im.StaleCandidates(id), node) {
				stale.Nodes = append(stale.Nodes, node)
			}
		}
		if len(stale.Nodes) > 0 {
			overdue = append(overdue, stale)
		}
	}
	return overdue
}
