package compact

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

func TestOffsetMapTellsApartKeysWhoseHashesCollide(t *testing.T) {
	// Among this many keys, some thirty pairs share their 32-bit hash.
	const count = 500_000
	keys := NewOffsetMap(1<<30, 1)
	key := func(i int) []byte { return fmt.Append(nil, i) }
	for i := range count {
		if !keys.put(key(i), ids.Offset(i)) {
			t.Fatalf("key %d did not fit", i)
		}
	}
	for i := range count {
		if got, absent := keys.latest(key(i)), keys.latest(key(count+i)); got != ids.Offset(i) || absent != ids.NoOffset {
			t.Fatalf("key %d has offset %d, and key %d, which was never put, has %d", i, got, count+i, absent)
		}
	}
}

func TestOffsetMapStaysWithinItsBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		budget, length := rapid.IntRange(1, 1<<20).Draw(t, "budget"), rapid.IntRange(0, 3*chunkSize).Draw(t, "length")
		keys := NewOffsetMap(int64(budget), 1)
		key := func(i int) []byte { return fmt.Append(make([]byte, length), i) }
		n := 0
		for keys.put(key(n), ids.Offset(n)) {
			n++
		}
		held := len(keys.slots) * slotBytes
		for _, chunk := range keys.chunks {
			held += cap(chunk)
		}
		if n == 0 || n > 1 && held > budget+chunkSize || keys.latest(key(n-1)) != ids.Offset(n-1) {
			t.Fatalf("%d keys take %d bytes, and the last has offset %d", n, held, keys.latest(key(n-1)))
		}
	})
}
