package segment_test

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/sim/segmenttest"
)

func TestTheScannerChecksWhatNoCRCCovers(t *testing.T) {
	for name, c := range map[string]struct {
		second    []byte
		gapsBelow ids.Offset
		damaged   bool
	}{
		"the next offset":          {segmenttest.Batches(1, 2, "b=1"), 0, false},
		"an offset that goes back": {segmenttest.Batches(0, 2, "b=1"), 0, true},
		"an epoch that goes back":  {segmenttest.Batches(1, 1, "b=1"), 0, true},
		"a gap":                    {segmenttest.Batches(5, 2, "b=1"), 4, true},
		"a gap from compaction":    {segmenttest.Batches(5, 2, "b=1"), 5, false},
	} {
		d, content := segmenttest.NewDir(t), append(segmenttest.Batches(0, 2, "a=1"), c.second...)
		segmenttest.WriteSegment(t, d, 0, content)
		err := d.WithSegment(0, func(file env.File) error {
			return d.NewScanner(file, 0, segment.FirstEntry(0), int64(len(content)), c.gapsBelow).SkipWhile(func(record.Header) bool { return true })
		})
		if segment.IsDamage(err) != c.damaged {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestAMissingIndexIsRebuiltAndAWrittenOneIsRead(t *testing.T) {
	d, content := segmenttest.NewDir(t), segmenttest.Batches(7, 0, "a=1", "b=1", "c=1", "d=1")
	segmenttest.WriteSegment(t, d, 7, content)
	end := segment.IndexEntry{Offset: 11, Position: int64(len(content))}
	for _, wantRebuilt := range []bool{true, false} {
		segmenttest.Must(t, d.WithSegment(7, func(file env.File) error {
			x, rebuilt, err := d.LoadIndex(file, 7, end, 0, len(content)/2, 0)
			segmenttest.Must(t, err)
			if floor := x.Floor(10); rebuilt != wantRebuilt || floor.Offset != 9 || floor.Position != end.Position/2 {
				t.Errorf("rebuilt is %t, and the floor of offset 10 is %+v", rebuilt, floor)
			}
			return d.WriteIndex(x, nil)
		}))
	}
}

func TestASealedSegmentTakesNoAppend(t *testing.T) {
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "sealed segment") {
			t.Errorf("the append ended with %s", got)
		}
	}()
	s := segment.New(0)
	s.Seal()
	s.Append(&record.Header{}, 0, 0)
}
