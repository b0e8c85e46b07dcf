package main

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/cmd/internal/load"
)

func TestTheTableGivesMediansRangesAndTheirRatio(t *testing.T) {
	var results table
	for system, amounts := range map[string][]float64{quipuName: {2_469_134, 100_000, 160_000}, kafkaName: {90_000, 70_000}} {
		for _, amount := range amounts {
			results.add(system, 3, []load.Result{
				{Figure: "small", Amount: amount, Unit: load.Requests, Elapsed: 2 * time.Second, BrokerTime: time.Second},
			})
		}
	}
	want := `| Workload | Nodes | Unit | Quipu, a second | Quipu, µs each | Kafka, a second | Kafka, µs each | Quipu ÷ Kafka |
| --- | --- | --- | --- | --- | --- | --- | --- |
| small | 3 | requests | 80,000 (50,000 to 1,230,000) | 6.25 | 40,000 (35,000 to 45,000) | 12.7 | 2.00 |
`
	if diff := cmp.Diff(want, results.format([]string{quipuName, kafkaName})); diff != "" {
		t.Error(diff)
	}
}
