package logstate

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

func appendBatch(s *State, offset ids.Offset, epoch ids.LeaderEpoch) {
	b := record.Build(record.PlainHeader(), []record.Record{{}})
	b.Assign(offset, epoch)
	s.Append(&b, 0)
}

// newState has epoch 2 at offsets 0 and 1, and epoch 5 at offset 2.
func newState() *State {
	s := EmptySnapshot(0).Restore()
	for offset, epoch := range []ids.LeaderEpoch{2, 2, 5} {
		appendBatch(&s, ids.Offset(offset), epoch)
	}
	return &s
}

func TestEndOffsetForEpochSurvivesASnapshot(t *testing.T) {
	s := newState().Snapshot().Restore()
	for _, c := range []struct {
		asked, found ids.LeaderEpoch
		end          ids.Offset
	}{{1, ids.NoEpoch, 0}, {2, 2, 2}, {4, 2, 2}, {5, 5, 3}, {9, 5, 3}} {
		if found, end := s.EndOffsetForEpoch(c.asked); found != c.found || end != c.end {
			t.Errorf("got epoch %d and offset %d, want %+v", found, end, c)
		}
	}
}

func TestAnAppendThatGoesBackBreaksTheInvariant(t *testing.T) {
	for want, at := range map[string]EpochEntry{"follows one of epoch 5": {4, 3}, "below the log's next offset": {5, 2}} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("the append ended with %s", got)
				}
			}()
			appendBatch(newState(), at.StartOffset, at.Epoch)
		})
	}
}
