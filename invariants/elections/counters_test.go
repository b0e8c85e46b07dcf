package elections

import "testing"

// A deletion that touched the producer ids would have one given out twice.
func TestACounterMovesOnlyWithinItsStep(t *testing.T) {
	deletion := map[Counter]Step{Deletions: {1, 1}}
	for _, c := range []struct {
		producerIDs, deletions int64
		holds                  bool
	}{{1000, 1, true}, {0, 1, false}, {2000, 1, false}, {1000, 0, false}, {1000, 2, false}} {
		before, after := Counters{Values: [len(AllCounters)]int64{1000}}, Counters{Values: [len(AllCounters)]int64{c.producerIDs, 0, c.deletions}}
		if v := CheckCounters(&before, &after, deletion); (v == nil) != c.holds {
			t.Errorf("%+v gives %v", c, v)
		}
	}
}
