package linearize_test

import (
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"quipu/invariants/linearize"
)

// increment adds one to a counter, and was told the value before.
type increment struct {
	called, returned time.Duration
	before           int
}

func (i increment) Times() (called, returned time.Duration) { return i.called, i.returned }

func (i increment) Apply(counter int) (legal bool, next int) { return counter == i.before, counter + 1 }

func (increment) Label() string { return "<b>increment" }

func TestASearchEndsInOneOfThreeVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		history []increment
		steps   int
		want    porcupine.CheckResult
	}{
		"overlapping, in either order": {[]increment{{0, 10, 1}, {5, 15, 0}}, 10, porcupine.Ok},
		"against the order of time":    {[]increment{{0, 10, 1}, {11, 15, 0}}, 10, porcupine.Illegal},
		"with an unknown outcome":      {[]increment{{0, linearize.Never, 1}, {11, 15, 0}}, 10, porcupine.Ok},
		"out of steps":                 {[]increment{{0, 10, 1}, {5, 15, 0}}, 1, porcupine.Unknown},
	} {
		if got := linearize.Check(0, c.history, c.steps); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestADrawingHasNoMarkupFromItsLabels(t *testing.T) {
	var page strings.Builder
	err := linearize.Draw(&page, 0, []increment{{0, 10, 0}}, func(int) string { return "<b>counter" })
	if err != nil || !strings.Contains(page.String(), "‹b›increment") || !strings.Contains(page.String(), "‹b›counter") {
		t.Errorf("the page lacks the escaped labels (error %v)", err)
	}
}
