package recovery

import (
	"bytes"
	"strings"
	"testing"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/segment"
	"quipu/sim/segmenttest"
)

func TestExactlyOneCaseFitsWhateverIsObserved(t *testing.T) {
	for i := range 16 {
		o, fitting := observed{i&1 != 0, i&2 != 0, i&4 != 0, i&8 != 0}, 0
		for _, c := range cases {
			if c.badBatch.accepts(o.badBatch) && c.endsEarly.accepts(o.endsEarly) && c.truncating.accepts(o.truncating) && c.wrongEpoch.accepts(o.wrongEpoch) {
				fitting++
			}
		}
		if fitting != 1 {
			t.Errorf("%d cases fit %+v", fitting, o)
		}
	}
}

func TestEachCaseOnRealFiles(t *testing.T) {
	whole := segmenttest.Batches(0, 3, "a=1", "b=1", "c=1")
	torn := whole[:len(whole)-1]
	const never = segment.MaxOffset
	for _, c := range []struct {
		name                      string
		content                   []byte
		recoveryPoint, truncateTo ids.Offset
		syncedEpoch               ids.LeaderEpoch
		// Either the records that are left, or part of the damage's cause.
		records, cause string
	}{
		{"a whole log", whole, 2, never, 3, "0:a=1 1:b=1 2:c=1", ""},
		{"a torn tail", torn, 2, never, 3, "0:a=1 1:b=1", ""},
		{"the same bytes, synced", torn, 3, never, 3, "", "cut off"},
		{"a short log", whole, 4, never, 3, "", "was synced up to offset 4"},
		{"an older copy", whole, 2, never, 4, "", "leader epoch 4 was synced here"},
		{"a truncation", whole, 3, 1, 3, "0:a=1", ""},
		{"a truncation that keeps a bad batch", torn, 0, 3, 3, "", "cut off"},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := segmenttest.NewDir(t)
			segmenttest.WriteSegment(t, d, 0, c.content)
			r, err := Run(d, Input{Checkpoint: checkpoint.Entry{RecoveryPoint: c.recoveryPoint, SyncedEpochPlusOne: c.syncedEpoch + 1}, TruncateTo: c.truncateTo, SetAsideTail: true})
			if c.cause != "" {
				after, _ := codec.ReadAll(d.FS, d.File(0, segment.LogSuffix))
				if !segment.IsDamage(err) || !strings.Contains(err.Error(), c.cause) || !bytes.Equal(after, c.content) {
					t.Fatalf("recovery gave %v, and left %d of %d bytes", err, len(after), len(c.content))
				}
				return
			}
			segmenttest.Must(t, err)
			if got := segmenttest.Records(t, d, 0); got != c.records || (r.SetAsideIn != "") != (r.State.NextOffset() < 3) {
				t.Errorf("the log holds %q, and set aside is %q", got, r.SetAsideIn)
			}
		})
	}
}
