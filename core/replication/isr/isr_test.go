package isr

import (
	"testing"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

type nodes map[ids.Node]*image.Node

func (n nodes) Node(id ids.Node) *image.Node            { return n[id] }
func (n nodes) BrokerEpoch(id ids.Node) ids.BrokerEpoch { return n[id].Epoch }

const maxLag = 30 * time.Second

// newState is a partition that node 1 leads, whose three replicas are in sync and have
// ten records. Five are committed. The tables change it, mostly at the follower on node 3.
func newState(t *testing.T, withoutRule string) (s *State, third *Follower) {
	t.Helper()
	s = &State{
		ISR: []ids.Node{1, 2, 3}, MinISR: 2, LogEndOffset: 10, DurableEndOffset: 10, HighWatermark: 5,
		Now: time.Hour, MaxLag: maxLag, Nodes: nodes{2: {Epoch: 7}, 3: {Epoch: 7}},
	}
	for _, node := range []ids.Node{2, 3} {
		f := NewFollower(node, true, s.Now)
		f.DurableEndOffset, f.Fetching, f.BrokerEpoch = 10, true, 7
		s.Followers = append(s.Followers, f)
	}
	if withoutRule != "" {
		var err error
		if s.Guard, err = guard.New([]string{withoutRule}, nil); err != nil {
			t.Fatal(err)
		}
	}
	return s, &s.Followers[1]
}

func TestNextHighWatermark(t *testing.T) {
	two := []ids.Node{1, 2}
	pendingAdd := func(s *State, f *Follower) {
		s.ISR, s.PendingAdds, f.DurableEndOffset, f.Fetching = two, []ids.Node{3}, 7, false
	}
	underMinimum := func(s *State, _ *Follower) { s.ISR = []ids.Node{1} }
	for _, c := range []struct {
		name, without string
		change        func(*State, *Follower)
		want          ids.Offset
	}{
		{"all have all", "", func(*State, *Follower) {}, 10},
		{"the slowest member decides", "", func(_ *State, f *Follower) { f.DurableEndOffset = 7 }, 7},
		{"the leader has not synced", "", func(s *State, _ *Follower) { s.DurableEndOffset = 8 }, 8},
		{"a member has yet to fetch", "", func(_ *State, f *Follower) { f.DurableEndOffset = ids.NoOffset }, 5},
		{"a lagging member counts until it is removed", "", func(s *State, f *Follower) { f.DurableEndOffset, s.Now = 7, s.Now+2*maxLag }, 7},
		{"an outsider that does not fetch", "", func(s *State, f *Follower) { s.ISR, f.DurableEndOffset, f.Fetching = two, 7, false }, 10},
		{"an outsider that lags", "", func(s *State, f *Follower) { s.ISR, f.DurableEndOffset, s.Now = two, 7, s.Now+2*maxLag }, 10},
		{"an outsider that is about to join", "", func(s *State, f *Follower) { s.ISR, f.DurableEndOffset = two, 7 }, 7},
		{"a pending addition", "", pendingAdd, 7},
		{"a pending addition, unsafely", "maximal-isr", pendingAdd, 10},
		{"under the minimum", "", underMinimum, 5},
		{"under the minimum, unsafely", "eligible-leaders", underMinimum, 10},
	} {
		s, f := newState(t, c.without)
		if c.change(s, f); s.NextHighWatermark() != c.want {
			t.Errorf("%s: got %d, want %d", c.name, s.NextHighWatermark(), c.want)
		}
	}
}

func TestWhoStaysInTheISR(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(*State, *Follower)
		want   bool
	}{
		{"silent, with nothing to fetch", func(s *State, f *Follower) { f.Fetching, s.Now = false, s.Now+2*maxLag }, true},
		{"far behind, for the longest time allowed", func(s *State, _ *Follower) { s.LogEndOffset, s.Now = 1e9, s.Now+maxLag }, true},
		{"one record behind, for longer", func(s *State, _ *Follower) { s.LogEndOffset, s.Now = 11, s.Now+maxLag+1 }, false},
		{"behind the first record after a quiet time", func(s *State, f *Follower) {
			s.LogEndOffset, s.Now = 11, s.Now+2*maxLag
			f.RecordLeaderAppend(10, s.Now)
		}, true},
		{"always one response behind", func(s *State, f *Follower) {
			s.LogEndOffset, s.Now = 30, s.Now+2*maxLag
			f.RecordRead(20, s.Now-time.Second)
			f.RecordFetch(20)
		}, true},
		{"a full disk, and caught up", func(_ *State, f *Follower) { f.DiskFull = true }, true},
		{"a full disk, and behind", func(s *State, f *Follower) { f.DiskFull, s.LogEndOffset = true, 11 }, false},
		{"excluded, and behind", func(s *State, f *Follower) { s.LogEndOffset = 11; f.Exclude(7, s.Now, time.Second) }, false},
		{"excluded, and caught up", func(s *State, f *Follower) { f.Exclude(7, s.Now, time.Second) }, true},
		{"excluded, and needed", func(s *State, f *Follower) { s.LogEndOffset, s.MinISR = 11, 3; f.Exclude(7, s.Now, time.Second) }, true},
	} {
		s, f := newState(t, "")
		if c.change(s, f); s.BelongsInISR(f) != c.want {
			t.Errorf("%s: got %v", c.name, !c.want)
		}
	}
}

func TestWhoJoinsTheISR(t *testing.T) {
	shortOfEpoch := func(s *State, f *Follower) { f.DurableEndOffset, s.EpochStartOffset = 7, 8 }
	fenced := func(s *State, _ *Follower) { s.Nodes.Node(3).Fenced = true }
	for _, c := range []struct {
		name, without string
		change        func(*State, *Follower)
		want          bool
	}{
		{"at the high watermark", "", func(_ *State, f *Follower) { f.DurableEndOffset = 5 }, true},
		{"below it", "", func(_ *State, f *Follower) { f.DurableEndOffset = 4 }, false},
		{"short of the epoch's start", "", shortOfEpoch, false},
		{"short of the epoch's start, unsafely", "join-at-epoch-start", shortOfEpoch, true},
		{"with records that were deleted", "", func(s *State, _ *Follower) { s.PromisedLogStartOffset = 3 }, false},
		{"not fetching", "", func(_ *State, f *Follower) { f.Fetching = false }, false},
		{"a full disk", "", func(_ *State, f *Follower) { f.DiskFull = true }, false},
		{"a fetch from before a restart", "", func(_ *State, f *Follower) { f.BrokerEpoch = 6 }, false},
		{"fenced", "", fenced, false},
		{"fenced, unsafely", "fenced-stay-out", fenced, true},
		{"shutting down", "", func(s *State, _ *Follower) { s.Nodes.Node(3).InControlledShutdown = true }, false},
		{"just removed", "", func(_ *State, f *Follower) { f.RecordShrink() }, false},
		{"removed, and fetching again", "", func(_ *State, f *Follower) { f.RecordShrink(); f.RecordFetch(10) }, true},
		{"excluded", "", func(s *State, f *Follower) { f.Exclude(7, s.Now, time.Second) }, false},
		{"excluded, and needed", "", func(s *State, f *Follower) { s.MinISR = 3; f.Exclude(7, s.Now, time.Second) }, true},
		{"excluded before a restart", "", func(s *State, f *Follower) { f.Exclude(6, s.Now, time.Second) }, true},
	} {
		s, f := newState(t, c.without)
		s.ISR = []ids.Node{1, 2}
		if c.change(s, f); s.BelongsInISR(f) != c.want || s.NeedsChange() != c.want {
			t.Errorf("%s: got %v", c.name, !c.want)
		}
	}
}

func TestRepeatedExclusionsDoubleUpToALimitAndAreForgotten(t *testing.T) {
	f, now := NewFollower(2, true, 0), time.Duration(0)
	for i, c := range []struct{ pause, want time.Duration }{{0, 1}, {0, 2}, {0, 4}, {0, 8}, {8, 8}, {9, 1}} {
		now += c.pause
		if got := f.Exclude(7, now, 1); got != c.want {
			t.Errorf("exclusion %d lasts %v, want %v", i, got, c.want)
		}
		now += c.want
	}
}
