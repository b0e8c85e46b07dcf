package replica

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

func TestALeadersOffsetsMustBeInOrderAndItsHighWatermarkMustNotFall(t *testing.T) {
	for _, c := range []struct {
		start, stable, highWatermark, end, earlier ids.Offset
		valid                                      bool
	}{
		{0, 0, 0, 0, 0, true},
		{1, 2, 3, 4, 3, true},
		{3, 2, 3, 4, 3, false},
		{1, 4, 3, 4, 3, false},
		{1, 2, 5, 4, 3, false},
		{1, 2, 3, 4, 4, false},
	} {
		bounds := Bounds{LogStartOffset: c.start, LastStableOffset: c.stable, HighWatermark: c.highWatermark, LogEndOffset: c.end}
		if err := checkBounds(bounds, c.earlier); (err == nil) != c.valid {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestImpossibleMetadataStopsTheNode(t *testing.T) {
	for want, state := range map[string]*meta.Partition{
		"the leader epoch falls from 5 to 4": {Leader: 2, LeaderEpoch: 4, ISR: []ids.Node{1, 2}},
		"leader 1 is not in the ISR [2]":     {Leader: 1, LeaderEpoch: 6, ISR: []ids.Node{2}},
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := recover(); got != "broken invariant: orders-0: "+want {
					t.Errorf("got %v", got)
				}
			}()
			r := &Replica{manager: NewManager(Config{Self: 1}), topic: "orders", state: &meta.Partition{LeaderEpoch: 5}}
			r.applyMetadata(state, nil, 1)
		})
	}
}
