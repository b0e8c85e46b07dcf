package offline

import (
	"testing"

	"quipu/core/storage/logstate"
	"quipu/sim/segmenttest"
)

func TestRepairKeepsEverySoundBatchAtItsOffset(t *testing.T) {
	d, content := segmenttest.NewDir(t), segmenttest.Batches(0, 0, "a=1", "b=1", "c=1")
	content[2*len(content)/3-2] ^= 1 // in the second batch's record
	segmenttest.WriteSegment(t, d, 0, content)
	segmenttest.Must(t, d.WriteSnapshot(logstate.EmptySnapshot(3)))
	for _, wantFindings := range []int{1, 0} {
		v, err := Inspect(d.FS, ".")
		segmenttest.Must(t, err)
		findings, copies, err := v.Repair(v.Logs[0], 0)
		segmenttest.Must(t, err)
		if got := segmenttest.Records(t, d, 0); got != "0:a=1 2:c=1" || len(findings) != wantFindings || len(copies) != wantFindings {
			t.Fatalf("repair left %q, found %+v and copied %v", got, findings, copies)
		}
	}
}

func TestRepairKeepsTheBatchThatADamagedLengthLeadsPast(t *testing.T) {
	d, content := segmenttest.NewDir(t), segmenttest.Batches(0, 0, "a=1", "b=1", "c=1", "d=1")
	size := len(content) / 4
	content[size+11] += byte(size) // the second batch now seems to end where the fourth begins
	segmenttest.WriteSegment(t, d, 0, content)
	segmenttest.Must(t, d.WriteSnapshot(logstate.EmptySnapshot(4)))
	v, err := Inspect(d.FS, ".")
	segmenttest.Must(t, err)
	v.Logs[0].saved.GapsBelow = 0 // as a checkpoint says of a log that was never compacted
	_, _, err = v.Repair(v.Logs[0], 0)
	segmenttest.Must(t, err)
	if got := segmenttest.Records(t, d, 0); got != "0:a=1 2:c=1 3:d=1" {
		t.Fatalf("repair left %q", got)
	}
}
