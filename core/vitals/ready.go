package vitals

import (
	"errors"
	"fmt"
	"slices"

	"quipu/core/ids"
)

// Readiness is nil if the node is in touch with its cluster, and has caught up
// with it at some time in this run. A replica that falls behind later does not
// count: turning clients away would not help it.
func (v *Vitals) Readiness() error {
	image, self := v.Cluster.Image(), v.Replicas.Self
	if v.Cluster.Controller() == ids.NoNode {
		return errors.New("the node knows no controller")
	} else if !image.Node(self).Available() {
		return errors.New("the controller has fenced the node")
	} else if v.caughtUp {
		return nil
	}
	behind := 0
	for _, p := range image.Partitions {
		if p.Leader != ids.NoNode && slices.Contains(p.Replicas, self) && !slices.Contains(p.ISR, self) && !slices.Contains(p.Adding(), self) {
			behind++
		}
	}
	if v.caughtUp = behind == 0; !v.caughtUp {
		return fmt.Errorf("%d of the node's replicas have yet to catch up", behind)
	}
	return nil
}
