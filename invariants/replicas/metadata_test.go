package replicas_test

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/invariants/replicas"
)

func TestAReassignmentThatDropsAGoodReplicaTooSoonIsCaught(t *testing.T) {
	for _, isr := range [][]ids.Node{{1, 2}, {1}} {
		c := newCluster(plain)
		c.state.Replicas = []ids.Node{1, 2}
		c.setISR(isr...)
		if caught := c.first != nil && c.first.Promise == replicas.PromiseReassignmentKeepsCopies; caught != (len(isr) == 1) {
			t.Errorf("with the ISR %v the verdict is %v", isr, c.first)
		}
	}
}
