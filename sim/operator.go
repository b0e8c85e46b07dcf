package sim

import (
	"time"

	"quipu/sim/cluster"
	"quipu/sim/operator"
)

const (
	// figuresInterval is how often some node's figures are judged while the faults last.
	figuresInterval = 700 * time.Millisecond
	// readings is how many times a run reads records as the console does.
	readings = 4
)

// watchFigures judges the nodes in turn, until the time is up.
func (r *run) watchFigures(turn int) {
	if r.world.Now() < time.Duration(r.plan.Duration) {
		r.world.After(figuresInterval, func() {
			r.checkFigures(r.cluster.Nodes[turn%len(r.cluster.Nodes)])
			r.watchFigures(turn + 1)
		})
	}
}

func (r *run) checkFigures(n *cluster.Node) {
	r.report(operator.CheckFigures(n))
	r.report(r.events.Check(n))
}

// checkOperatorsView judges a healed cluster whose clients have finished.
func (r *run) checkOperatorsView() {
	random := r.world.Rand("operator")
	for i := 0; i < readings && !r.failed(); i++ {
		reading := operator.StartReading(r.cluster, r.checker.LatestMetadata().Partitions, random)
		if !r.await(func() bool { return reading.Done }, StopTime) {
			r.violate(operator.PromiseFigures, "a query between two healed nodes has no result after %v", StopTime)
		}
		r.report(reading.Violation)
	}
	for _, n := range r.cluster.Nodes {
		if r.failed() {
			return
		}
		if !r.await(func() bool { return n.Up() && n.Ready() && n.Broker().Readiness() == nil }, SettleTime) {
			r.violate(operator.PromiseFigures, "node %d is healed and in sync, but not ready: %v", n.ID, n.Broker().Readiness())
		}
		r.checkFigures(n)
		for _, s := range operator.Semaphores(n) {
			if !r.await(func() bool { return s.Held() == 0 || !n.Up() }, StopTime) {
				r.violate(PromiseStops, "node %d has had no client for %v, but its semaphore %s still has %d acquired", n.ID, StopTime, s.Name, s.Held())
			}
		}
	}
}
