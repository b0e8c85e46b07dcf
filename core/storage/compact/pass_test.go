package compact

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/segment"
	"quipu/sim/segmenttest"
)

func TestATombstoneGoesOnlyAfterItsHorizonAndEveryReplicasCleaning(t *testing.T) {
	d := segmenttest.NewDir(t)
	segmenttest.WriteSegment(t, d, 0, segmenttest.Batches(0, 0, "a=1", "b=1", "a=2", "b=", "c=1"))
	config := settings.Default().Topic(nil, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "100"})
	var firstDirty ids.Offset
	for _, c := range []struct {
		now            int64
		removableBelow ids.Offset
		records        string
		pending        Pending
	}{
		{1000, 5, "2:a=2 3:b= 4:c=1", Pending{DeleteHorizon: 1100}},
		{1099, 5, "2:a=2 3:b= 4:c=1", Pending{DeleteHorizon: 1100}},
		{1100, 3, "2:a=2 3:b= 4:c=1", Pending{HeldBack: 4}},
		{1100, 4, "2:a=2 4:c=1", Pending{}},
	} {
		found, err := d.List()
		segmenttest.Must(t, err)
		var index segment.Index
		segmenttest.Must(t, d.WithSegment(0, func(file env.File) (err error) {
			index, _, err = d.LoadIndex(file, 0, segment.IndexEntry{Offset: 5, Position: found.Segments[0].Size}, 5, 0, 0)
			return err
		}))
		p := NewPass(Input{
			Config: config, Sources: []Source{{0, index.Summary}}, OffsetMap: NewOffsetMap(1<<20, 1),
			FirstDirtyOffset: firstDirty, RemovableBelow: c.removableBelow, GapsBelow: 5, Now: c.now,
		})
		for !p.Finished() {
			segmenttest.Must(t, p.Step(d))
			if r := p.TakeReplacement(); r != nil {
				segmenttest.Must(t, r.Install(d))
			}
		}
		var pending Pending
		firstDirty, pending = p.Result()
		if got := segmenttest.Records(t, d, 0); got != c.records || pending != c.pending || firstDirty != 5 {
			t.Fatalf("%+v left %q and %+v, clean up to %d", c, got, pending, firstDirty)
		}
	}
}
