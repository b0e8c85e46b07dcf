package monitor

import (
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/ids"
)

// Readiness is nil if the node is in touch with its cluster, has caught up with it at
// some time in this run, and has no partition that waits for an election of last resort.
// A replica that falls behind later does not count: turning clients away would not help it.
// Anyone may read the error, so it names no topic.
func (m *Monitor) Readiness() error {
	image, self := m.Cluster.Image(), m.Replicas.Self
	if err := m.Replicas.DiskError(); err != nil {
		return err
	} else if m.Cluster.Controller() == ids.NoNode {
		return errors.New("the node knows no controller")
	} else if m.Cluster.CutOff() {
		return errors.New("the node cannot keep up with the controller's metadata")
	} else if !image.Node(self).Available() {
		return errors.New("the controller has fenced the node")
	} else if m.caughtUp && !m.offline.scheduled {
		return nil
	}
	behind := 0
	for _, p := range image.Partitions {
		if !slices.Contains(p.Replicas, self) {
			continue
		}
		if p.Leader != ids.NoNode {
			if !slices.Contains(p.ISR, self) && !slices.Contains(p.AddingReplicas(), self) {
				behind++
			}
		} else if wait := image.WhyLeaderless(p); wait.LastResort {
			return fmt.Errorf("a partition has no leader, and the node's log names it: %s", wait.Explain("TOPIC"))
		} else if wait.ElectionUnderWay() {
			behind++
		}
	}
	if m.caughtUp = m.caughtUp || behind == 0; !m.caughtUp {
		return fmt.Errorf("%d of the node's replicas have yet to catch up", behind)
	}
	return nil
}
