package inflight

import (
	"math/bits"
	"slices"
)

// keyIndex finds the last unsettled record of each key. It is a hash table with linear probing whose
// slots hold only a record's place, since the record has the hash. A Go map would take five times the memory.
//
// Keys are known by a 64-bit hash alone. Two that collide are kept in order with each other, which breaks no promise.
type keyIndex struct {
	table *table
	// slots has a record's place plus one, or 0.
	slots []ref
	// tags has a byte of each slot's hash. Without it, every probe would be a look at a record somewhere else in memory.
	tags []uint8
	size int
}

const minKeySlots = 16

func (k *keyIndex) home(hash uint64) int {
	slot, _ := bits.Mul64(hash, uint64(len(k.slots)))
	return int(slot)
}

// tagOf leaves out the hash's lowest bit, which is always set, and its highest, which choose the slot.
func tagOf(hash uint64) uint8 { return uint8(hash >> 1) }

func (k *keyIndex) after(slot int) int {
	if slot+1 == len(k.slots) {
		return 0
	}
	return slot + 1
}

// find gives the slot of a key, or the empty one where it belongs.
func (k *keyIndex) find(hash uint64) int {
	slot, tag := k.home(hash), tagOf(hash)
	for k.slots[slot] != 0 && (k.tags[slot] != tag || *k.table.link(k.slots[slot] - 1) != hash) {
		slot = k.after(slot)
	}
	return slot
}

// put makes a record the last of its key, and gives the one that was. The record's link must be the hash.
func (k *keyIndex) put(r ref) (previous ref, found bool) {
	if 4*(k.size+1) > 3*len(k.slots) {
		k.resize()
	}
	hash := *k.table.link(r)
	slot := k.find(hash)
	previous, k.slots[slot], k.tags[slot] = k.slots[slot]-1, r+1, tagOf(hash)
	if previous < 0 {
		k.size++
	}
	return previous, previous >= 0
}

// remove forgets a key, and closes the gap so that later searches do not stop there.
func (k *keyIndex) remove(hash uint64) {
	gap := k.find(hash)
	distance := func(from, to int) int { return (to - from + len(k.slots)) % len(k.slots) }
	for slot := k.after(gap); k.slots[slot] != 0; slot = k.after(slot) {
		if home := k.home(*k.table.link(k.slots[slot] - 1)); distance(home, slot) >= distance(gap, slot) {
			k.slots[gap], k.tags[gap], gap = k.slots[slot], k.tags[slot], slot
		}
	}
	k.slots[gap] = 0
	const shrinksFrom = 1 << 14
	if k.size--; len(k.slots) > shrinksFrom && 8*k.size < len(k.slots) {
		k.resize()
	}
}

func (k *keyIndex) resize() {
	old := k.slots
	k.slots = make([]ref, max(2*k.size, minKeySlots))
	k.tags = make([]uint8, len(k.slots))
	var hashes [256]uint64
	for entries := range slices.Chunk(slices.DeleteFunc(old, func(entry ref) bool { return entry == 0 }), len(hashes)) {
		for i, entry := range entries { // a loop of its own lets the processor wait for many of these at once
			hashes[i] = *k.table.link(entry - 1)
		}
		for i, entry := range entries {
			slot := k.find(hashes[i])
			k.slots[slot], k.tags[slot] = entry, tagOf(hashes[i])
		}
	}
}
