package workload

import (
	"math/rand/v2"
	"testing"
)

func TestWorkerFuzzerFindsNothing(t *testing.T) {
	for seed := range uint64(300) {
		if v := fuzzWorker(rand.New(rand.NewPCG(seed, 0))); v != nil {
			t.Errorf("seed %d: %v", seed, v)
		}
	}
}
