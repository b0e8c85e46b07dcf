package sim_test

import (
	"maps"
	"slices"
	"testing"

	"quipu/sim"
	"quipu/sim/plan"
)

func TestAnyFewHundredSeedsHaveOldLargeAndUpgradedClusters(t *testing.T) {
	for first := uint64(1); first < 3000; first += 300 {
		var old, counters, large, released int
		for seed := first; seed < first+300; seed++ {
			p := plan.Generate(seed)
			for count, has := range map[*int]bool{&old: p.Old, &counters: p.Counters, &large: p.Large > 0, &released: p.Released != ""} {
				if has {
					*count++
				}
			}
		}
		if old <= 300/20 || min(counters, large, released) < 3 {
			t.Errorf("of 300 seeds from %d, %d grow old, %d reach the ends of counters, %d grow large and %d upgrade", first, old, counters, large, released)
		}
	}
}

// A phase that found nothing to do would pass in silence.
func TestEverythingThatExpiresIsSeenToGo(t *testing.T) {
	t.Parallel()
	unseen := map[string]bool{}
	for _, count := range []string{
		"expired_offsets", "expired_groups", "expired_transactional_ids", "expired_transactions", "expired_producers", "expired_records",
		"compacted_records", "expired_tombstones", "expired_markers", "expired_topics", "expired_fetch_sessions", "stale_replicas",
		"offsets_past_int32", "sequences_wrapped", "producer_epochs_exhausted", "large_clusters", "huge_topics", "released_folders_upgraded",
	} {
		unseen[count] = true
	}
	for seed := uint64(1); seed <= 400 && len(unseen) > 0; seed++ {
		p := plan.Generate(seed)
		if !p.Old && !p.Counters && p.Large == 0 && p.Released == "" {
			continue
		}
		p.Faults, p.Workload.Clients, p.Duration = nil, nil, 0
		result, err := sim.Run(p, sim.Options{})
		if err != nil || !result.OK {
			t.Fatalf("seed %d: %v %v", seed, err, result.Violation)
		}
		if p.Old && result.SimulatedSeconds < 24*60*60 {
			t.Errorf("seed %d grows old in %v seconds", seed, result.SimulatedSeconds)
		}
		maps.DeleteFunc(unseen, func(count string, _ bool) bool { return result.Counts[count] > 0 })
	}
	if len(unseen) > 0 {
		t.Errorf("no run counts %v", slices.Sorted(maps.Keys(unseen)))
	}
}
