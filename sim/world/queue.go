package world

import "time"

type event struct {
	at time.Duration
	// order breaks ties: of two events at one time, the first pushed runs first.
	order uint64
	run   func()
}

func (e event) before(other event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// eventQueue is a binary heap of events. It is the simulator's hottest code, and
// container/heap would allocate for every push and pop.
type eventQueue struct {
	events []event
	pushed uint64
}

func (q *eventQueue) push(at time.Duration, run func()) {
	q.pushed++
	e := event{at, q.pushed, run}
	q.events = append(q.events, e)
	i := len(q.events) - 1
	for ; i > 0 && e.before(q.events[(i-1)/2]); i = (i - 1) / 2 {
		q.events[i] = q.events[(i-1)/2]
	}
	q.events[i] = e
}

func (q *eventQueue) pop() event {
	size := len(q.events) - 1
	first, last := q.events[0], q.events[size]
	i := 0
	for child := 1; child < size; child = 2*i + 1 {
		if child+1 < size && q.events[child+1].before(q.events[child]) {
			child++
		}
		if !q.events[child].before(last) {
			break
		}
		q.events[i], i = q.events[child], child
	}
	q.events[i] = last
	q.events[size] = event{}
	q.events = q.events[:size]
	return first
}
