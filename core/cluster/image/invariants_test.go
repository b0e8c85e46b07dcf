package image

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
)

func TestABrokenInvariantStopsTheNodeBeforeTheImageChanges(t *testing.T) {
	change := func(breakIt func(*partitionChange)) func(*fixture) {
		return func(f *fixture) {
			(&transition{image: f.Image}).changePartition(f.partitionID, func(pc *partitionChange) {
				pc.bumpPartitionEpoch = true
				breakIt(pc)
			})
		}
	}
	for want, breakIt := range map[string]func(*fixture){
		"leader 1 is not in the ISR":       change(func(pc *partitionChange) { pc.ISR = nodes{2, 3} }),
		"node 9 is not among the replicas": change(func(pc *partitionChange) { pc.ELR = nodes{9} }),
		"are not disjoint":                 change(func(pc *partitionChange) { pc.ELR = nodes{2} }),
		"follows leader 1 in leader epoch": change(func(pc *partitionChange) { pc.LeaderEpoch-- }),
		"partition epoch does not rise":    change(func(pc *partitionChange) { pc.PartitionEpoch -= 2 }),
		"node 3: broker epoch 1":           func(f *fixture) { f.putNode(Node{ID: 3, Epoch: 1}) },
		"the feature level falls":          func(*fixture) { assertLevelRises(feature.Durability, feature.Initial) },
	} {
		t.Run(want, func(t *testing.T) {
			f := scenario(t, 3, nil)
			before := string(f.Snapshot())
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("the panic is %q", got)
				}
				if string(f.Snapshot()) != before {
					t.Error("the image changed")
				}
			}()
			breakIt(f)
		})
	}
}

// A safeguard that is switched off must be found by the simulator's checkers, and not by a panic here.
func TestRandomRecordsBreakNoInvariantAtAnyLevelWhicheverSafeguardIsOff(t *testing.T) {
	for _, rule := range guard.Rules() {
		t.Run(rule.Name, func(t *testing.T) {
			r := newRecorder(t, rule.Name)
			for range 1500 {
				r.step()
			}
			r.add(r.raiseLevelRecord(feature.Highest))
			for range 1500 {
				r.step()
			}
		})
	}
}
