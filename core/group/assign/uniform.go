package assign

import (
	"cmp"
	"container/heap"
	"slices"

	"quipu/core/ids"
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
	tables := make([]*table, len(all))
	for i, p := range all {
		tables[i] = newTable(p, loads, previous)
	}
	for _, t := range tables {
		t.deal()
	}
	for moved := true; moved; {
		moved = false
		for _, t := range tables {
			moved = t.level() || moved
		}
	}

	shares := make([][]ids.Partition, len(members))
	for _, t := range tables {
		for seat, hand := range t.hands {
			shares[t.members[seat]] = append(shares[t.members[seat]], hand...)
		}
	}
	return sortEach(shares)
}

// table is one pool being dealt. A seat is a place in the pool's members.
type table struct {
	members []int
	hands   [][]ids.Partition
	free    []ids.Partition
	// loads counts each member's partitions in all pools. The tables share it.
	loads []int
}

func newTable(p *pool, loads []int, previous map[ids.Partition]int) *table {
	t := &table{members: p.members, hands: make([][]ids.Partition, len(p.members)), loads: loads}
	for _, topic := range p.topics {
		for index := range topic.Partitions {
			partition := ids.Partition{Topic: topic.ID, Index: index}
			owner, owned := previous[partition]
			if seat, subscribed := slices.BinarySearch(p.members, owner); owned && subscribed {
				t.give(seat, partition)
			} else {
				t.free = append(t.free, partition)
			}
		}
	}
	// A hand is robbed from its end. In this order that takes a little of each
	// topic, and not all of the last.
	for _, hand := range t.hands {
		slices.SortStableFunc(hand, func(a, b ids.Partition) int { return cmp.Compare(a.Index, b.Index) })
	}
	return t
}

func (t *table) load(seat int) int { return t.loads[t.members[seat]] }

func (t *table) give(seat int, p ids.Partition) {
	t.hands[seat] = append(t.hands[seat], p)
	t.loads[t.members[seat]]++
}

func (t *table) take(seat int) ids.Partition {
	hand := t.hands[seat]
	t.hands[seat] = hand[:len(hand)-1]
	t.loads[t.members[seat]]--
	return hand[len(hand)-1]
}

// deal gives each free partition to whoever then has least.
func (t *table) deal() {
	poorest := t.rank(1)
	for _, p := range t.free {
		t.give(poorest.first(), p)
		poorest.settle()
	}
}

// level moves partitions from the richest to the poorest while they differ by
// two or more, and reports whether it moved any.
func (t *table) level() (moved bool) {
	poorest, richest := t.rank(1), t.rank(-1)
	for richest.Len() > 0 {
		from, to := richest.first(), poorest.first()
		switch {
		case t.load(from)-t.load(to) < 2:
			return moved
		case len(t.hands[from]) == 0: // Its wealth is in other pools.
			heap.Pop(richest)
		default:
			t.give(to, t.take(from))
			poorest.settle()
			richest.settle()
			moved = true
		}
	}
	return moved
}

// ranking is a heap of seats. It holds each seat's load as last seen: a giver
// never becomes the poorest, nor a taker the richest, while moves still help.
type ranking struct {
	table *table
	sign  int
	seats []rankedSeat
}

type rankedSeat struct{ seat, key int }

// rank puts the lowest load first for sign 1, and the highest for -1.
func (t *table) rank(sign int) *ranking {
	r := &ranking{table: t, sign: sign, seats: make([]rankedSeat, len(t.members))}
	for seat := range r.seats {
		r.seats[seat] = rankedSeat{seat, sign * t.load(seat)}
	}
	heap.Init(r)
	return r
}

func (r *ranking) first() int { return r.seats[0].seat }

// settle moves the first seat to its place after its load has changed.
func (r *ranking) settle() {
	r.seats[0].key = r.sign * r.table.load(r.first())
	heap.Fix(r, 0)
}

func (r *ranking) Len() int      { return len(r.seats) }
func (r *ranking) Swap(i, j int) { r.seats[i], r.seats[j] = r.seats[j], r.seats[i] }
func (r *ranking) Push(x any)    { r.seats = append(r.seats, x.(rankedSeat)) }

func (r *ranking) Less(i, j int) bool {
	a, b := r.seats[i], r.seats[j]
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.seat, b.seat)) < 0
}

func (r *ranking) Pop() any {
	last := r.seats[len(r.seats)-1]
	r.seats = r.seats[:len(r.seats)-1]
	return last
}
