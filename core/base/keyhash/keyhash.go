// Package keyhash hashes records' keys, for tables in memory. Go's own keyed hash takes its
// key from a global random source, which core may not use.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package keyhash

import (
	"encoding/binary"
	"math/bits"
)

// golden is 2^64 over the golden ratio: an odd number whose bits have no pattern.
const golden = 0x9e3779b97f4a7c15

// Sum hashes a key. A client that could guess the seed could choose keys that collide.
func Sum(seed uint64, key []byte) uint64 {
	seed = fold(seed^golden, golden) | 1
	state := fold(seed+uint64(len(key)), golden)
	for len(key) > 0 {
		var word [8]byte
		key = key[copy(word[:], key):]
		state = fold(state^binary.LittleEndian.Uint64(word[:]), seed)
	}
	return fold(state, golden)
}

func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}
