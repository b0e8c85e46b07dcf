package expiry

import (
	"time"

	"quipu/invariants"
)

// The promises about what expires.
const (
	PromiseNotEarly  = "nothing expires before its time"
	PromiseInTime    = "what has outlived its time is removed"
	PromiseStaysGone = "what has expired does not come back"
)

// Never is a time that no run reaches. Adding a setting's time to it cannot overflow.
const Never = 100 * 365 * 24 * time.Hour

// Item is one thing that expires. Times count from the start of the run.
type Item struct {
	// Name says what it is, and Rule what decides its lifetime.
	Name, Rule string
	// KeptUntil gives the time before which it must not go, and Due the time from which it should.
	// They are functions, since a later commit, write or restart moves them.
	KeptUntil, Due func() time.Duration

	// absences counts the latest looks in a row that found it nowhere, and goneAt is the end of the first.
	absences int
	goneAt   time.Duration
}

// Sighting is what one look found. An item with several copies may be both present and missing.
type Sighting struct{ Present, Missing bool }

// Found is the sighting of an item that has one copy.
func Found(present bool) Sighting { return Sighting{Present: present, Missing: !present} }

// Observe judges a look that ended at the given time. Clocks may be off by as much as skew.
//
// A coordinator may show a removal that it has yet to commit, and then lose its place. So
// an item has come back only if it was absent at two looks.
func (i *Item) Observe(seen Sighting, now, skew time.Duration) *invariants.Violation {
	switch kept := i.KeptUntil(); {
	case seen.Missing && kept >= Never:
		return invariants.Broken(PromiseNotEarly, "%s is gone at %v, and must be kept (%s)", i.Name, round(now), i.Rule)
	case seen.Missing && now < kept-skew:
		return invariants.Broken(PromiseNotEarly, "%s is gone at %v, and must be kept until %v (%s)", i.Name, round(now), round(kept), i.Rule)
	case seen.Present && i.absences > 1:
		return invariants.Broken(PromiseStaysGone, "%s was gone at %v, and is there at %v (%s)", i.Name, round(i.goneAt), round(now), i.Rule)
	case seen.Present:
		i.absences = 0
	default:
		if i.absences++; i.absences == 1 {
			i.goneAt = now
		}
	}
	return nil
}

// Gone reports whether the latest look found the item nowhere.
func (i *Item) Gone() bool { return i.absences > 0 }

// GoneAt is a time by which the item had gone, or [Never].
func (i *Item) GoneAt() time.Duration {
	if !i.Gone() {
		return Never
	}
	return i.goneAt
}

// Overdue reports whether the item is still there, more than grace after it was due.
func (i *Item) Overdue(now, grace time.Duration) bool { return !i.Gone() && now > i.Due()+grace }

// Late is the violation of an item that is overdue, though the cluster has had its periodic checks.
func (i *Item) Late(now time.Duration) *invariants.Violation {
	return invariants.Broken(PromiseInTime, "%s is still there at %v, and was due to go at %v (%s)", i.Name, round(now), round(i.Due()), i.Rule)
}

func round(d time.Duration) time.Duration { return d.Round(time.Second) }
