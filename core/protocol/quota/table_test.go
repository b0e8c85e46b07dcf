package quota

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"
)

func TestTheMostSpecificQuotaOfEachKindApplies(t *testing.T) {
	alice, app := Name{Text: "alice"}, Name{Text: "app"}
	order := []Entity{{alice, app}, {alice, Default}, {User: alice}, {Default, app}, {Default, Default}, {User: Default}, {ClientID: app}, {ClientID: Default}}
	others := []Entity{{User: Name{Text: "bob"}}, {alice, Name{Text: "<default>"}}, {ClientID: alice}}
	rapid.Check(t, func(t *rapid.T) {
		var table Table
		model := map[Entity][Kinds]float64{}
		for range 20 {
			entity := rapid.SampledFrom(slices.Concat(order, others)).Draw(t, "entity")
			change := Change{Kind(rapid.IntRange(0, 2).Draw(t, "kind")), float64(rapid.IntRange(0, 3).Draw(t, "value"))}
			if err := table.Alter(entity, []Change{change}); err != nil {
				t.Fatal(err)
			}
			values := model[entity]
			values[change.Kind] = change.Value
			if model[entity] = values; values == [Kinds]float64{} {
				delete(model, entity)
			}
			var want Entity
			if i := slices.IndexFunc(order, func(e Entity) bool { return model[e][change.Kind] > 0 }); i >= 0 {
				want = order[i]
			}
			if got, value := table.Resolve(change.Kind, "alice", "app"); got != want || value != model[want][change.Kind] || len(table.Entries) != len(model) {
				t.Fatalf("of %d entries, %v applies with %v, want %v of %v", len(table.Entries), got, value, want, model)
			}
		}
	})
}

func TestAClientWithoutAnIDHasTheDefaultsQuotaBeforeItsUsers(t *testing.T) {
	var table Table
	alice := Name{Text: "alice"}
	for i, entity := range []Entity{{ClientID: Default}, {User: alice}, {alice, Default}} {
		_ = table.Alter(entity, []Change{{Produce, float64(i + 1)}})
		if got, _ := table.Resolve(Produce, "alice", ""); got != entity {
			t.Errorf("%v applies, want %v", got, entity)
		}
	}
}

func TestAFullTableTakesChangesButNoNewEntity(t *testing.T) {
	var table Table
	entity := func(i int) Entity { return Entity{User: Name{Text: strconv.Itoa(100_000 + i)}} }
	for i := range MaxEntities {
		if err := table.Alter(entity(i), []Change{{Fetch, 1}}); err != nil {
			t.Fatal(err)
		}
	}
	if err := table.Alter(entity(MaxEntities), []Change{{Fetch, 1}}); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("one more gives %v", err)
	}
	for _, err := range []error{table.Alter(entity(0), []Change{{Produce, 2}}), table.Alter(entity(1), []Change{{Kind: Fetch}}), table.Alter(entity(MaxEntities), []Change{{Fetch, 1}})} {
		if err != nil {
			t.Error(err)
		}
	}
}
