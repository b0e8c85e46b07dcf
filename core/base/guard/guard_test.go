package guard

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

var (
	first  = NewRule(1, "first", "")
	second = NewRule(2, "second", "")
	rare   = NewMark("rare")
)

func TestOnlyTheNamedRulesAreOff(t *testing.T) {
	var reached []string
	g, err := New([]string{"second"}, func(m *Mark) { reached = append(reached, m.Name) })
	if err != nil {
		t.Fatal(err)
	}
	g.Cover(rare)
	if diff := cmp.Diff([]any{true, false, []string{"rare"}}, []any{g.Enabled(first), g.Enabled(second), reached}); diff != "" {
		t.Error(diff)
	}
}

func TestEveryRuleHoldsOnAServingNode(t *testing.T) {
	var serving *Guard
	serving.Cover(rare)
	for _, rule := range Rules() {
		if !serving.Enabled(rule) {
			t.Errorf("%s is off", rule.Name)
		}
	}
}

func TestAnUnknownRuleIsRefused(t *testing.T) {
	if _, err := New([]string{"third"}, nil); err == nil {
		t.Error("no error")
	}
}
