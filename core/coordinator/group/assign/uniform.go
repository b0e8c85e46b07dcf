package assign

import (
	"cmp"
	"container/heap"
	"slices"

	"quipu/core/base/ids"
)

// Uniform spreads partitions evenly and moves as few as it can. In its result
// no member has a partition that a subscriber with two fewer could take.
//
// Members first keep what they had. What is free goes to whoever has least.
// Then partitions move from the richest to the poorest of each pool until no
// move helps. Each move lowers the sum of the squared loads, so this ends.
func Uniform(members []Member) [][]ids.Partition {
	all := pools(members)
	// Pools with the least choice go first, which leaves less to even out.
	slices.SortStableFunc(all, func(a, b *pool) int { return cmp.Compare(len(a.members), len(b.members)) })

	previous := map[ids.Partition]int{}
	for i, member := range members {
		for _, p := range member.Previous {
			previous[p] = i
		}
	}
	loads := make([]int, len(members))
	tables := make([]*poolAssignment, len(all))
	for i, p := range all {
		tables[i] = newPoolAssignment(p, loads, previous)
	}
	for _, t := range tables {
		t.assignUnassigned()
	}
	for moved := true; moved; {
		moved = false
		for _, t := range tables {
			moved = t.balance() || moved
		}
	}

	shares := make([][]ids.Partition, len(members))
	for _, t := range tables {
		for seat, hand := range t.assigned {
			shares[t.members[seat]] = append(shares[t.members[seat]], hand...)
		}
	}
	return sortEach(shares)
}

// poolAssignment is one pool being dealt. A seat is a place in the pool's members.
type poolAssignment struct {
	members    []int
	assigned   [][]ids.Partition
	unassigned []ids.Partition
	// loads counts each member's partitions in all pools. The tables share it.
	loads []int
}

func newPoolAssignment(p *pool, loads []int, previous map[ids.Partition]int) *poolAssignment {
	t := &poolAssignment{members: p.members, assigned: make([][]ids.Partition, len(p.members)), loads: loads}
	for _, topic := range p.topics {
		for index := range topic.Partitions {
			partition := ids.Partition{Topic: topic.ID, Index: index}
			owner, owned := previous[partition]
			if seat, subscribed := slices.BinarySearch(p.members, owner); owned && subscribed {
				t.add(seat, partition)
			} else {
				t.unassigned = append(t.unassigned, partition)
			}
		}
	}
	// A hand is robbed from its end. In this order that takes a little of each
	// topic, and not all of the last.
	for _, hand := range t.assigned {
		slices.SortStableFunc(hand, func(a, b ids.Partition) int { return cmp.Compare(a.Index, b.Index) })
	}
	return t
}

func (t *poolAssignment) load(seat int) int { return t.loads[t.members[seat]] }

func (t *poolAssignment) add(seat int, p ids.Partition) {
	t.assigned[seat] = append(t.assigned[seat], p)
	t.loads[t.members[seat]]++
}

func (t *poolAssignment) removeLast(seat int) ids.Partition {
	hand := t.assigned[seat]
	t.assigned[seat] = hand[:len(hand)-1]
	t.loads[t.members[seat]]--
	return hand[len(hand)-1]
}

// assignUnassigned gives each free partition to whoever then has least.
func (t *poolAssignment) assignUnassigned() {
	poorest := t.newLoadHeap(1)
	for _, p := range t.unassigned {
		t.add(poorest.top(), p)
		poorest.fixTop()
	}
}

// balance moves partitions from the richest to the poorest while they differ by
// two or more, and reports whether it moved any.
func (t *poolAssignment) balance() (moved bool) {
	poorest, richest := t.newLoadHeap(1), t.newLoadHeap(-1)
	for richest.Len() > 0 {
		from, to := richest.top(), poorest.top()
		switch {
		case t.load(from)-t.load(to) < 2:
			return moved
		case len(t.assigned[from]) == 0: // Its wealth is in other pools.
			heap.Pop(richest)
		default:
			t.add(to, t.removeLast(from))
			poorest.fixTop()
			richest.fixTop()
			moved = true
		}
	}
	return moved
}

// loadHeap is a heap of seats. It holds each seat's load as last seen: a giver
// never becomes the poorest, nor a taker the richest, while moves still help.
type loadHeap struct {
	pool    *poolAssignment
	sign    int
	entries []heapEntry
}

type heapEntry struct{ slot, key int }

// newLoadHeap puts the lowest load first for sign 1, and the highest for -1.
func (t *poolAssignment) newLoadHeap(sign int) *loadHeap {
	r := &loadHeap{pool: t, sign: sign, entries: make([]heapEntry, len(t.members))}
	for seat := range r.entries {
		r.entries[seat] = heapEntry{seat, sign * t.load(seat)}
	}
	heap.Init(r)
	return r
}

func (r *loadHeap) top() int { return r.entries[0].slot }

// fixTop moves the first seat to its place after its load has changed.
func (r *loadHeap) fixTop() {
	r.entries[0].key = r.sign * r.pool.load(r.top())
	heap.Fix(r, 0)
}

func (r *loadHeap) Len() int      { return len(r.entries) }
func (r *loadHeap) Swap(i, j int) { r.entries[i], r.entries[j] = r.entries[j], r.entries[i] }
func (r *loadHeap) Push(x any)    { r.entries = append(r.entries, x.(heapEntry)) }

func (r *loadHeap) Less(i, j int) bool {
	a, b := r.entries[i], r.entries[j]
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.slot, b.slot)) < 0
}

func (r *loadHeap) Pop() any {
	last := r.entries[len(r.entries)-1]
	r.entries = r.entries[:len(r.entries)-1]
	return last
}
