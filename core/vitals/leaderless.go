package vitals

import (
	"fmt"
	"slices"
	"time"

	"quipu/core/ids"
	"quipu/core/meta"
)

// leaderlessInterval is how often partitions without a leader are looked at, while there are any.
const leaderlessInterval = time.Second

// leaderlessLog tells the operator what partitions without a leader are waiting for.
// A node speaks of its own replicas, and the controller of all. It does so when that changes.
type leaderlessLog struct {
	Config
	looking bool
	// said has the reasons that were last logged.
	said []string
}

func (l *leaderlessLog) follow(change meta.Change) {
	image := l.Cluster.Image()
	if !l.looking && (change.All || slices.ContainsFunc(change.Partitions, func(id ids.Partition) bool { return image.Partition(id).Leader == ids.NoNode })) {
		l.looking = true
		l.Replicas.Env.Clock.After(leaderlessInterval, l.look)
	}
}

func (l *leaderlessLog) look() {
	image, self := l.Cluster.Image(), l.Replicas.Self
	var reasons []string
	partitions := map[string][]ids.Partition{}
	l.looking = false
	for id, p := range image.Partitions {
		if p.Leader != ids.NoNode {
			continue
		}
		l.looking = true
		if wait := image.Wait(p); !wait.UnderWay() && (slices.Contains(p.Replicas, self) || l.Cluster.Controller() == self) {
			reason := wait.Explain("TOPIC")
			if partitions[reason] == nil {
				reasons = append(reasons, reason)
			}
			partitions[reason] = append(partitions[reason], id)
		}
	}
	for _, reason := range reasons {
		if first := partitions[reason][0]; !slices.Contains(l.said, reason) {
			topic := image.TopicByID(first.Topic).Name
			l.Replicas.Env.Log.Error("partitions are still without a leader", "partitions", len(partitions[reason]),
				"first", fmt.Sprintf("%s-%d", topic, first.Index), "why", image.Wait(image.Partition(first)).Explain(topic))
		}
	}
	if l.said = reasons; l.looking {
		l.Replicas.Env.Clock.After(leaderlessInterval, l.look)
	}
}
