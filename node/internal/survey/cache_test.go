package survey

import (
	"testing"
	"time"
)

func TestACacheIsBoundedAndForgets(t *testing.T) {
	c, start := newCache[int, int](time.Minute), time.Unix(1, 0)
	for i := range maxCached + 1 {
		c.put(start, i, i)
	}
	if value, found := c.get(start.Add(time.Second), 7); !found || value != 7 || len(c.entries) != maxCached {
		t.Errorf("it has %d entries, and gives %d, %v for 7", len(c.entries), value, found)
	}
	later := start.Add(time.Minute)
	if _, found := c.get(later, 7); found {
		t.Error("an entry outlives its time")
	}
	if c.put(later, -1, -1); len(c.entries) != 1 {
		t.Errorf("after all but one have expired, it has %d entries", len(c.entries))
	}
}
