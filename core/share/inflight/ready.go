package inflight

import (
	"container/heap"
	"slices"
)

// readyQueue gives the ready records in order of offset. Nearly all become ready in that
// order, and go through a plain queue. A heap takes the others.
type readyQueue struct {
	inOrder []ref
	others  refHeap
}

func (q *readyQueue) push(r ref) {
	if n := len(q.inOrder); n == 0 || q.others.table.offset(q.inOrder[n-1]) < q.others.table.offset(r) {
		q.inOrder = append(q.inOrder, r)
		return
	}
	q.others.refs = append(q.others.refs, r)
	heap.Fix(&q.others, len(q.others.refs)-1)
}

func (q *readyQueue) firstIsInOrder() bool {
	t := q.others.table
	return len(q.others.refs) == 0 || len(q.inOrder) > 0 && t.offset(q.inOrder[0]) < t.offset(q.others.refs[0])
}

// first gives the lowest record of a queue that is not empty, and pop removes it.
func (q *readyQueue) first() ref {
	if q.firstIsInOrder() {
		return q.inOrder[0]
	}
	return q.others.refs[0]
}

func (q *readyQueue) pop() {
	if q.firstIsInOrder() {
		q.inOrder = q.inOrder[1:]
	} else {
		heap.Pop(&q.others)
	}
}

func (q *readyQueue) deleteFunc(unwanted func(ref) bool) {
	q.inOrder, q.others.refs = slices.DeleteFunc(q.inOrder, unwanted), slices.DeleteFunc(q.others.refs, unwanted)
	heap.Init(&q.others)
}

// refHeap implements [heap.Interface]. It passes no record through an interface value, which would allocate.
type refHeap struct {
	table *table
	refs  []ref
}

func (h *refHeap) Len() int           { return len(h.refs) }
func (h *refHeap) Less(i, j int) bool { return h.table.offset(h.refs[i]) < h.table.offset(h.refs[j]) }
func (h *refHeap) Swap(i, j int)      { h.refs[i], h.refs[j] = h.refs[j], h.refs[i] }
func (h *refHeap) Push(r any)         { h.refs = append(h.refs, r.(ref)) }
func (h *refHeap) Pop() any {
	h.refs = h.refs[:len(h.refs)-1]
	return nil
}
