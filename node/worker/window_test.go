package worker

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAWindowHoldsJustTheIDsSeenWithinIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const length = 50
		w, latest, now := window{length: length * time.Millisecond, latest: map[digest]int64{}}, map[string]int64{}, int64(1000)
		ids := rapid.SampledFrom([]string{"a", "b", "c", "d"})
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) { now += rapid.Int64Range(0, length).Draw(t, "time") },
			"see": func(t *rapid.T) {
				id, at := ids.Draw(t, "id"), now+rapid.Int64Range(-2*length, length).Draw(t, "skew")
				w.add(digestOf(id), at, now)
				latest[id] = max(latest[id], min(at, now))
			},
			"": func(t *rapid.T) {
				if id := ids.Draw(t, "asked"); w.has(digestOf(id), now) != (now-latest[id] < length) {
					t.Fatalf("at %d the window is wrong about %s, last seen at %d", now, id, latest[id])
				}
			},
		})
		if w.expire(now + length); len(w.latest)+len(w.entries) > 0 {
			t.Fatalf("a whole window later it still holds %v and %v", w.latest, w.entries)
		}
	})
}
