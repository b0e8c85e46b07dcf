package controller

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

const (
	// The image is searched for absent replicas this often within the limit, but
	// at least once a minute. A replica may so be marked late, and never early.
	searchesPerLimit  = 16
	maxSearchInterval = time.Minute
)

var markReplicaStale = guard.NewMark("meta: a replica is marked stale")

type replica struct {
	partition ids.Partition
	node      ids.Node
}

// outOfSyncTimers times the replicas that are out of their ISRs.
type outOfSyncTimers struct {
	limit      time.Duration
	since      map[replica]time.Duration
	nextSearch time.Duration
}

// stopForISRMembers stops the clocks of replicas that are back, however briefly.
func (a *outOfSyncTimers) stopForISRMembers(im *image.Image, changed []ids.Partition) {
	if len(a.since) == 0 {
		return
	}
	for _, id := range changed {
		for _, node := range im.Partition(id).ISR {
			delete(a.since, replica{id, node})
		}
	}
}

// overdue lists the replicas to mark stale, if a search is due.
func (a *outOfSyncTimers) overdue(im *image.Image, now time.Duration) []image.StaleReplicas {
	if now < a.nextSearch {
		return nil
	}
	a.nextSearch = now + min(a.limit/searchesPerLimit, maxSearchInterval)
	var overdue []image.StaleReplicas
	earlier := a.since
	a.since = map[replica]time.Duration{}
	for id, p := range im.Partitions {
		absence := image.StaleReplicas{Partition: id, PartitionEpoch: p.PartitionEpoch}
		for _, node := range p.Replicas {
			if slices.Contains(p.ISR, node) {
				continue
			}
			since, known := earlier[replica{id, node}]
			if !known {
				since = now
			}
			a.since[replica{id, node}] = since
			if now-since >= a.limit && slices.Contains(im.StaleCandidates(id), node) {
				absence.Nodes = append(absence.Nodes, node)
			}
		}
		if len(absence.Nodes) > 0 {
			overdue = append(overdue, absence)
		}
	}
	return overdue
}
