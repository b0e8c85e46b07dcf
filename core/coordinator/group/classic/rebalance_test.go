package classic

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/coordinator/group/membership"
)

func TestAnImpossibleTransitionStopsTheNode(t *testing.T) {
	for _, c := range []struct{ from, to, leader string }{
		{stateStable, stateCompletingRebalance, "a"},
		{statePreparingRebalance, stateStable, "a"},
		{statePreparingRebalance, stateEmpty, "a"},
		{statePreparingRebalance, stateCompletingRebalance, "no member"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			g := &Group{metadata: membership.GroupMetadata{State: c.from, Leader: c.leader}, members: newMemberSet()}
			g.members.add(&member{id: "a"})
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "broken invariant") {
					t.Errorf("got %s", got)
				}
			}()
			g.transitionTo(c.to)
		})
	}
}
