package consumer

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/membership"
)

// reconciledPair is a group at epoch 5, in which members a and b own one partition each.
func reconciledPair() (g *Group, a, b *member) {
	g = &Group{metadata: membership.GroupMetadata{Epoch: 5, AssignmentEpoch: 5}, members: map[string]*member{}, owned: map[ids.Partition]struct{}{}}
	for i, id := range []string{"a", "b"} {
		p := ids.Partition{Index: int32(i)}
		g.members[id] = &member{id: id, epoch: 5, assigned: partitionEpochs{p: 5}, target: []ids.Partition{p}, revocationTimer: membership.NewDeadline(nil, nil)}
		g.owned[p] = struct{}{}
	}
	return g, g.members["a"], g.members["b"]
}

func TestABrokenInvariantStopsTheNodeUnlessTheGroupWasLoadedSo(t *testing.T) {
	for name, breakInvariant := range map[string]func(g *Group, a, b *member){
		"member epoch above the assignment epoch": func(_ *Group, a, _ *member) { a.epoch = 6 },
		"assignment epoch above the group epoch":  func(g *Group, _, _ *member) { g.metadata.Epoch = 4 },
		"two owners":                              func(_ *Group, a, b *member) { b.assigned[a.target[0]] = 5 },
	} {
		for _, loaded := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", loaded ", loaded), func(t *testing.T) {
				g, a, b := reconciledPair()
				g.skipChecksIfInconsistent()
				breakInvariant(g, a, b)
				if loaded {
					g.skipChecksIfInconsistent()
				}
				defer func() {
					if got := recover(); loaded && got != nil || !loaded && !strings.HasPrefix(fmt.Sprint(got), "broken invariant") {
						t.Errorf("got %v", got)
					}
				}()
				g.reconcile(a, a.epoch, nil)
				g.releasePartitions(a, &a.assigned)
				g.releasePartitions(b, &b.assigned)
			})
		}
	}
}
