package divergence

import (
	"slices"
	"testing"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// epochs is a log, as the leader epoch of the record at each offset.
type epochs []ids.LeaderEpoch

func (log epochs) EndOffsetForEpoch(asked ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	end, _ := slices.BinarySearch(log, asked+1)
	if end == 0 {
		return ids.NoEpoch, 0
	}
	return log[end-1], ids.Offset(end)
}

func TestAFollowerTruncatesUntilItAgreesWithItsLeader(t *testing.T) {
	for _, c := range []struct {
		name             string
		leader, follower epochs
		without          []string
		want             []ids.Offset // the offset of each truncation
	}{
		{name: "equal logs", leader: epochs{1, 1, 2}, follower: epochs{1, 1, 2}},
		{name: "an empty follower", leader: epochs{1, 1, 2}},
		{name: "a follower that is only behind", leader: epochs{1, 1, 2}, follower: epochs{1}},
		{name: "a tail that the leader never got", leader: epochs{1, 1}, follower: epochs{1, 1, 1}, want: []ids.Offset{2}},
		{name: "a tail that the leader wrote over", leader: epochs{1, 2, 2, 2}, follower: epochs{1, 1, 1}, want: []ids.Offset{1}},
		{name: "an epoch that the leader never saw", leader: epochs{1, 1, 1, 3, 3}, follower: epochs{1, 1, 2, 2}, want: []ids.Offset{2}},
		{name: "leaders that took turns", leader: epochs{1, 3, 3, 5}, follower: epochs{1, 2, 4, 4}, want: []ids.Offset{2, 1}},
		{name: "nothing in common", leader: epochs{2, 2}, follower: epochs{1, 1}, want: []ids.Offset{0}},
		{name: "before KIP-279, offset 2 stays different", leader: epochs{1, 1, 1, 3, 3}, follower: epochs{1, 1, 2, 2}, without: []string{"epoch-lookup"}, want: []ids.Offset{3}},
	} {
		g, err := guard.New(c.without, nil)
		if err != nil {
			t.Fatal(err)
		}
		var got []ids.Offset
		for follower := c.follower; len(got) <= len(c.want); {
			lastEpoch, end := follower.EndOffsetForEpoch(99)
			diverging, diverged := Find(c.leader, EpochEnd{Epoch: lastEpoch, EndOffset: end}, g)
			if !diverged {
				break
			}
			offset := TruncationOffset(follower, diverging)
			follower, got = follower[:offset], append(got, offset)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: truncated to %v, want %v", c.name, got, c.want)
		}
	}
}
