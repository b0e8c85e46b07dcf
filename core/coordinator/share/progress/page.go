package progress

import (
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
)

// pageOffsets is how many offsets a page covers. It is part of the stored format.
const pageOffsets = 4096

// Cause says why a record becomes a dead letter. The numbers are stored.
type Cause uint8

// The causes. A record that is not becoming a dead letter has 0.
const (
	Rejected Cause = iota + 1
	// Released, Expired and Closed each ended a record's last delivery.
	Released
	Expired
	Closed
)

// Holder is a member's client, as ACLs know it. It is empty if the node does not authenticate.
type Holder struct {
	Principal string `cbor:"1,keyasint,omitempty"`
	Certified bool   `cbor:"2,keyasint,omitempty"`
	Host      string `cbor:"3,keyasint,omitempty"`
}

// State is the stored state of a record. The zero State is that of one that was never delivered.
type State struct {
	// Settled says that the record is never delivered again. The other fields are then zero.
	Settled bool `cbor:"1,keyasint,omitempty"`
	// Deliveries counts those that have ended. One that is under way is not stored.
	Deliveries uint8 `cbor:"2,keyasint,omitempty"`
	// Cause is set while the record's dead letter is to be written, and Holder is who last held it.
	Cause  Cause  `cbor:"3,keyasint,omitempty"`
	Holder Holder `cbor:"4,keyasint,omitzero"`
}

// Settled is the state of a record that is accepted, archived or gone.
var Settled = State{Settled: true}

// commonStates begin each page's table of states, and are not stored.
var commonStates = []State{Settled, {}}

// page is the states of pageOffsets offsets. It is decoded only while it is being changed.
type page struct {
	number  int64
	encoded []byte
	decoded *runs
}

func (p *page) base() ids.Offset { return ids.Offset(p.number * pageOffsets) }

// runs is a decoded page.
//
// Invariant: the ends rise, the last is pageOffsets, and neighbours differ in state.
type runs struct {
	states []State
	list   []run
}

// run begins where the one before it ends. Its state is an index into the page's table.
type run struct{ end, state int32 }

func allSettled() *runs {
	return &runs{states: slices.Clone(commonStates), list: []run{{end: pageOffsets}}}
}

func (r *runs) isAllSettled() bool { return len(r.list) == 1 && r.list[0].state == 0 }

// find gives the index of the run that holds a place in the page.
func (r *runs) find(at int32) int {
	return sort.Search(len(r.list), func(i int) bool { return r.list[i].end > at })
}

func (r *runs) startOf(i int) int32 {
	if i == 0 {
		return 0
	}
	return r.list[i-1].end
}

// set gives [from, to) a state, and shows replaced each state that it had, with its length.
func (r *runs) set(from, to int32, state State, replaced func(*State, int64)) {
	index := int32(slices.Index(r.states, state))
	if index < 0 {
		index, r.states = int32(len(r.states)), append(r.states, state)
	}
	first, last := r.find(from), r.find(to-1)
	for i := first; i <= last; i++ {
		replaced(&r.states[r.list[i].state], int64(min(r.list[i].end, to)-max(r.startOf(i), from)))
	}
	var room [5]run
	pieces := room[:0]
	add := func(piece run) {
		if n := len(pieces); n > 0 && pieces[n-1].state == piece.state {
			pieces = pieces[:n-1]
		}
		pieces = append(pieces, piece)
	}
	if first > 0 {
		add(r.list[first-1])
	}
	if r.startOf(first) < from {
		add(run{from, r.list[first].state})
	}
	if add(run{to, index}); r.list[last].end > to {
		add(r.list[last])
	}
	if last+1 < len(r.list) {
		add(r.list[last+1])
	}
	r.list = slices.Replace(r.list, max(first-1, 0), min(last+2, len(r.list)), pieces...)
}

// storedPage has one number for each run: its length, above two bits of its state. If
// both are set, the state follows as a number of its own. So most runs take one byte.
type storedPage struct {
	States []State `cbor:"1,keyasint,omitempty"`
	Runs   []byte  `cbor:"2,keyasint"`
}

const stateBits, stateFollows = 2, 3

// encode leaves out the states that no run has any more.
func (r *runs) encode() []byte {
	var stored storedPage
	renumbered := make([]uint64, len(r.states))
	for i, piece := range r.list {
		state := uint64(piece.state)
		if int(state) >= len(commonStates) {
			if renumbered[state] == 0 {
				renumbered[state], stored.States = uint64(len(commonStates)+len(stored.States)), append(stored.States, r.states[state])
			}
			state = renumbered[state]
		}
		stored.Runs = binary.AppendUvarint(stored.Runs, uint64(piece.end-r.startOf(i))<<stateBits|min(state, stateFollows))
		if state >= stateFollows {
			stored.Runs = binary.AppendUvarint(stored.Runs, state)
		}
	}
	return codec.Marshal(stored)
}

var errMalformed = errors.New("a page of a share-partition's state is malformed")

func decode(encoded []byte) (*runs, error) {
	var stored storedPage
	if err := codec.Unmarshal(encoded, &stored); err != nil {
		return nil, err
	}
	r, rest := &runs{states: slices.Concat(commonStates, stored.States)}, stored.Runs
	next := func() uint64 {
		n, size := binary.Uvarint(rest)
		rest = rest[max(size, 0):]
		return n
	}
	for end := uint64(0); end < pageOffsets; {
		number := next()
		length, state := number>>stateBits, number&stateFollows
		if state == stateFollows {
			state = next()
		}
		if length == 0 || length > pageOffsets-end || state >= uint64(len(r.states)) {
			return nil, errMalformed
		}
		end += length
		r.list = append(r.list, run{int32(end), int32(state)})
	}
	if len(rest) > 0 {
		return nil, errMalformed
	}
	return r, nil
}
