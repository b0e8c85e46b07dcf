package producerstate

import (
	"container/list"
	"slices"

	"quipu/core/base/ids"
)

// Snapshot is a State as plain data. It never changes, so a job may hold it.
type Snapshot struct {
	Producers      []Entry        `cbor:"1,keyasint"`
	HighestExpired ids.Producer   `cbor:"2,keyasint"`
	Unreplicated   []CompletedTxn `cbor:"3,keyasint"`
	Aborted        []CompletedTxn `cbor:"4,keyasint"`
}

// Snapshot returns the state as it is now.
func (s *State) Snapshot() Snapshot {
	// Transactions are only ever added at the end, so those lists can be shared.
	snapshot := Snapshot{HighestExpired: s.highestExpired, Unreplicated: slices.Clip(s.unreplicated), Aborted: slices.Clip(s.aborted)}
	snapshot.Producers = slices.Grow(snapshot.Producers, s.Len())
	for _, entries := range []*list.List{&s.open, &s.idle} {
		for e := entries.Front(); e != nil; e = e.Next() {
			snapshot.Producers = append(snapshot.Producers, entryAt(e).clone())
		}
	}
	return snapshot
}

// Restore returns the state of which the snapshot was taken.
func Restore(snapshot Snapshot) *State {
	s := &State{highestExpired: snapshot.HighestExpired, unreplicated: slices.Clip(snapshot.Unreplicated), aborted: slices.Clip(snapshot.Aborted)}
	for i := range snapshot.Producers {
		p := snapshot.Producers[i].clone()
		s.insert(&p)
	}
	return s
}
