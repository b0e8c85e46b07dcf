package inflight

import "math/bits"

// keyIndex finds the last unsettled record of each key. It is a hash table with linear probing whose
// slots hold only a record's place, since the record has the hash. A Go map would take five times the memory.
//
// Keys are known by a 64-bit hash alone. Two that collide are kept in order with each other, which breaks no promise.
type keyIndex struct {
	table *table
	// slots has a record's place plus one, or 0.
	slots []ref
	size  int
}

const minKeySlots = 16

func (k *keyIndex) home(hash uint64) int {
	slot, _ := bits.Mul64(hash, uint64(len(k.slots)))
	return int(slot)
}

func (k *keyIndex) after(slot int) int {
	if slot+1 == len(k.slots) {
		return 0
	}
	return slot + 1
}

// find gives the slot of a key, or the empty one where it belongs.
func (k *keyIndex) find(hash uint64) int {
	slot := k.home(hash)
	for k.slots[slot] != 0 && *k.table.link(k.slots[slot] - 1) != hash {
		slot = k.after(slot)
	}
	return slot
}

// put makes a record the last of its key, and gives the one that was. The record's link must be the hash.
func (k *keyIndex) put(r ref) (previous ref, found bool) {
	if 4*(k.size+1) > 3*len(k.slots) {
		k.resize()
	}
	slot := k.find(*k.table.link(r))
	previous, k.slots[slot] = k.slots[slot]-1, r+1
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
			k.slots[gap], gap = k.slots[slot], slot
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
	for _, entry := range old {
		if entry != 0 {
			k.slots[k.find(*k.table.link(entry - 1))] = entry
		}
	}
}
