package quota

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
)

// Entry is the quotas of one entity.
type Entry struct {
	Entity Entity `cbor:"1,keyasint"`
	// Values has 0 for a kind that is not set.
	Values [Kinds]float64 `cbor:"2,keyasint"`
}

// Table is a cluster's quotas.
type Table struct {
	// Entries is sorted by entity, and each has some value. One is replaced, never changed in place.
	Entries []*Entry `cbor:"1,keyasint,omitempty"`
	// Version rises with each change, so that a reader can keep what it has looked up.
	Version uint64 `cbor:"2,keyasint,omitempty"`
}

// Change sets one quota of an entity, or with a value of 0 removes it.
type Change struct {
	Kind  Kind    `cbor:"1,keyasint"`
	Value float64 `cbor:"2,keyasint,omitempty"`
}

func (t *Table) find(entity Entity) (int, bool) {
	return slices.BinarySearchFunc(t.Entries, entity, func(e *Entry, wanted Entity) int { return e.Entity.Compare(wanted) })
}

// Value is the quota that is set for just that entity, or 0.
func (t *Table) Value(entity Entity, kind Kind) float64 {
	if i, found := t.find(entity); found {
		return t.Entries[i].Values[kind]
	}
	return 0
}

// CheckRoom returns an API error if the changes would add an entity too many.
func (t *Table) CheckRoom(entity Entity, changes []Change) error {
	sets := slices.ContainsFunc(changes, func(c Change) bool { return c.Value > 0 })
	if _, found := t.find(entity); sets && !found && len(t.Entries) >= MaxEntities {
		return apierr.New(kerr.PolicyViolation, "a cluster can have quotas for at most %d entities", MaxEntities)
	}
	return nil
}

// Alter makes all of the changes or, with an API error, none.
func (t *Table) Alter(entity Entity, changes []Change) error {
	if err := t.CheckRoom(entity, changes); err != nil {
		return err
	}
	entry := &Entry{Entity: entity}
	at, found := t.find(entity)
	if found {
		entry.Values = t.Entries[at].Values
	}
	for _, change := range changes {
		entry.Values[change.Kind] = change.Value
	}
	switch empty := entry.Values == [Kinds]float64{}; {
	case found && empty:
		t.Entries = slices.Delete(t.Entries, at, at+1)
	case found:
		t.Entries[at] = entry
	case !empty:
		t.Entries = slices.Insert(t.Entries, at, entry)
	}
	t.Version++
	return nil
}

// Resolve finds a client's quota of one kind by Kafka's order of precedence, and the entity that has it. The value
// is 0 if there is none. A client that gives no client id has the default's quota, and cannot slip past it that way.
func (t *Table) Resolve(kind Kind, user, clientID string) (Entity, float64) {
	for _, u := range candidates(user) {
		for _, c := range candidates(clientID) {
			entity := Entity{User: u, ClientID: c}
			if value := t.Value(entity, kind); value > 0 {
				return entity, value
			}
		}
	}
	return Entity{}, 0
}

// candidates lists the parts that can stand for a name, the most specific first.
func candidates(name string) [3]Name {
	if name == "" {
		return [...]Name{Default, Default, {}}
	}
	return [...]Name{{Text: name}, Default, {}}
}
