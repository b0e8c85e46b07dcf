package fault

import (
	"testing"

	"quipu/sim/plan"
)

func TestEveryKindOfFaultCanBeApplied(t *testing.T) {
	for _, info := range plan.Kinds() {
		if applier(info.Kind) == nil {
			t.Errorf("nothing applies %s", info.Kind)
		}
	}
}
