package wal

import (
	"math/rand/v2"
	"testing"

	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
)

func TestReplayDoesNotHideThatASegmentWasCutShort(t *testing.T) {
	disk := simdisk.New(rand.New(rand.NewPCG(1, 1)))
	d := segment.Dir{FS: disk.Mount(nil), Path: "log"}
	for _, f := range []Frame{{Batches: []byte("first")}, {Position: 5, Batches: []byte("second")}, {Position: 12, Batches: []byte("after a gap")}} {
		if err := writeToSegment(d, &f); err != nil {
			t.Fatal(err)
		}
	}
	if got := string(disk.Files("log")[0].Bytes); got != "firstsecond" {
		t.Errorf("the segment holds %q", got)
	}
}
