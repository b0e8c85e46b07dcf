package monitor

import (
	"fmt"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

// offlineCheckInterval is how often partitions without a leader are looked at, while there are any.
const offlineCheckInterval = time.Second

// offlineLog tells the operator what offline partitions are waiting for, whenever the reason changes.
// A node reports on the partitions of which it has a replica, and the controller on all.
type offlineLog struct {
	Config
	// scheduled says that a check is due, because some partition may have no leader.
	scheduled bool
	// logged has the reasons that were last logged.
	logged []string
}

func (l *offlineLog) applyMetadata(change meta.Delta) {
	image := l.Cluster.Image()
	if !l.scheduled && (change.All || slices.ContainsFunc(change.Partitions, func(id ids.Partition) bool { return image.Partition(id).Leader == ids.NoNode })) {
		l.scheduled = true
		l.Replicas.Env.Clock.After(offlineCheckInterval, l.logOfflinePartitions)
	}
}

func (l *offlineLog) logOfflinePartitions() {
	image, self := l.Cluster.Image(), l.Replicas.Self
	var reasons []string
	partitions := map[string][]ids.Partition{}
	l.scheduled = false
	for id, p := range image.Partitions {
		if p.Leader != ids.NoNode {
			continue
		}
		l.scheduled = true
		if wait := image.WhyLeaderless(p); !wait.ElectionUnderWay() && (slices.Contains(p.Replicas, self) || l.Cluster.Controller() == self) {
			reason := wait.Explain("TOPIC")
			if partitions[reason] == nil {
				reasons = append(reasons, reason)
			}
			partitions[reason] = append(partitions[reason], id)
		}
	}
	for _, reason := range reasons {
		if first := partitions[reason][0]; !slices.Contains(l.logged, reason) {
			topic := image.TopicByID(first.Topic).Name
			l.Replicas.Env.Log.Error("partitions are still without a leader", "partitions", len(partitions[reason]),
				"first", fmt.Sprintf("%s-%d", topic, first.Index), "why", image.WhyLeaderless(image.Partition(first)).Explain(topic))
		}
	}
	if l.logged = reasons; l.scheduled {
		l.Replicas.Env.Clock.After(offlineCheckInterval, l.logOfflinePartitions)
	}
}
