package assign

import (
	"cmp"
	"container/heap"
	"slices"

	"quipu/core/base/ids"
)

// Uniform is a sticky assignor: it spreads partitions evenly and moves as few as it can. In its
// result no member has a partition that a subscriber with two fewer could take.
//
// Members first keep what they had. Each unassigned partition goes to the least loaded member. Then
// partitions move from the most to the least loaded member of each pool until no move helps. Each
// move lowers the sum of the squared loads, so this ends.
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
	assignments := make([]*poolAssignment, len(all))
	for i, p := range all {
		assignments[i] = newPoolAssignment(p, loads, previous)
	}
	for _, pa := range assignments {
		pa.assignUnassigned()
	}
	for moved := true; moved; {
		moved = false
		for _, pa := range assignments {
			moved = pa.balance() || moved
		}
	}

	targets := make([][]ids.Partition, len(members))
	for _, pa := range assignments {
		for slot, partitions := range pa.assigned {
			targets[pa.members[slot]] = append(targets[pa.members[slot]], partitions...)
		}
	}
	return sortEach(targets)
}

// poolAssignment is the assignment of one pool while it is computed. A slot is an index into
// members and assigned.
type poolAssignment struct {
	members    []int
	assigned   [][]ids.Partition
	unassigned []ids.Partition
	// loads counts each member's partitions in all pools. All pools share the slice.
	loads []int
}

func newPoolAssignment(p *pool, loads []int, previous map[ids.Partition]int) *poolAssignment {
	pa := &poolAssignment{members: p.members, assigned: make([][]ids.Partition, len(p.members)), loads: loads}
	for _, topic := range p.topics {
		for index := range topic.Partitions {
			partition := ids.Partition{Topic: topic.ID, Index: index}
			owner, owned := previous[partition]
			if slot, subscribed := slices.BinarySearch(p.members, owner); owned && subscribed {
				pa.add(slot, partition)
			} else {
				pa.unassigned = append(pa.unassigned, partition)
			}
		}
	}
	// balance takes partitions from the end. In this order that takes a few of each topic, and not all
	// of the last.
	for _, partitions := range pa.assigned {
		slices.SortStableFunc(partitions, func(a, b ids.Partition) int { return cmp.Compare(a.Index, b.Index) })
	}
	return pa
}

func (pa *poolAssignment) load(slot int) int { return pa.loads[pa.members[slot]] }

func (pa *poolAssignment) add(slot int, p ids.Partition) {
	pa.assigned[slot] = append(pa.assigned[slot], p)
	pa.loads[pa.members[slot]]++
}

func (pa *poolAssignment) removeLast(slot int) ids.Partition {
	partitions := pa.assigned[slot]
	pa.assigned[slot] = partitions[:len(partitions)-1]
	pa.loads[pa.members[slot]]--
	return partitions[len(partitions)-1]
}

// assignUnassigned gives each unassigned partition to the member that is then least loaded.
func (pa *poolAssignment) assignUnassigned() {
	leastLoaded := pa.newLoadHeap(1)
	for _, p := range pa.unassigned {
		pa.add(leastLoaded.top(), p)
		leastLoaded.fixTop()
	}
}

// balance moves partitions from the most to the least loaded member while they differ by two or
// more, and reports whether it moved any.
func (pa *poolAssignment) balance() (moved bool) {
	leastLoaded, mostLoaded := pa.newLoadHeap(1), pa.newLoadHeap(-1)
	for mostLoaded.Len() > 0 {
		from, to := mostLoaded.top(), leastLoaded.top()
		switch {
		case pa.load(from)-pa.load(to) < 2:
			return moved
		case len(pa.assigned[from]) == 0: // All its partitions are in other pools.
			heap.Pop(mostLoaded)
		default:
			pa.add(to, pa.removeLast(from))
			leastLoaded.fixTop()
			mostLoaded.fixTop()
			moved = true
		}
	}
	return moved
}

// loadHeap orders a pool's slots by load. Only the top's key is ever updated. Other keys may go
// stale, but while moves still help, a member that gave never becomes the least loaded, nor one
// that took the most.
type loadHeap struct {
	pool    *poolAssignment
	sign    int
	entries []heapEntry
}

type heapEntry struct{ slot, key int }

// newLoadHeap puts the lowest load first for sign 1, and the highest for -1.
func (pa *poolAssignment) newLoadHeap(sign int) *loadHeap {
	h := &loadHeap{pool: pa, sign: sign, entries: make([]heapEntry, len(pa.members))}
	for slot := range h.entries {
		h.entries[slot] = heapEntry{slot, sign * pa.load(slot)}
	}
	heap.Init(h)
	return h
}

func (h *loadHeap) top() int { return h.entries[0].slot }

// fixTop restores the heap after the top's load has changed.
func (h *loadHeap) fixTop() {
	h.entries[0].key = h.sign * h.pool.load(h.top())
	heap.Fix(h, 0)
}

func (h *loadHeap) Len() int      { return len(h.entries) }
func (h *loadHeap) Swap(i, j int) { h.entries[i], h.entries[j] = h.entries[j], h.entries[i] }
func (h *loadHeap) Push(x any)    { h.entries = append(h.entries, x.(heapEntry)) }

func (h *loadHeap) Less(i, j int) bool {
	a, b := h.entries[i], h.entries[j]
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.slot, b.slot)) < 0
}

func (h *loadHeap) Pop() any {
	last := h.entries[len(h.entries)-1]
	h.entries = h.entries[:len(h.entries)-1]
	return last
}
