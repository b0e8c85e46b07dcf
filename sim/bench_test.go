package sim_test

import (
	"testing"

	"quipu/sim"
	"quipu/sim/plan"
)

// BenchmarkSeed runs the seeds from 1 up, one for each iteration.
func BenchmarkSeed(b *testing.B) {
	var seed uint64
	var events int64
	for b.Loop() {
		seed++
		result, err := sim.Run(plan.Generate(seed), sim.Options{})
		if err != nil {
			b.Fatal(err)
		}
		events += result.Events
	}
	b.ReportMetric(float64(events)/float64(seed), "events/op")
}
