package wal

import (
	"errors"
	"math/rand/v2"
	"testing"

	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
)

func TestReplayDoesNotHideThatASegmentWasCutShort(t *testing.T) {
	disk := simdisk.New(rand.New(rand.NewPCG(1, 1)))
	d := segment.Dir{FS: disk.Mount(nil), Path: "log"}
	if err := errors.Join(d.Make(), d.WriteIndex(segment.NewIndex(0), nil)); err != nil {
		t.Fatal(err)
	}
	for _, f := range []Frame{{Batches: []byte("first")}, {Position: 5, Batches: []byte("second")}, {Position: 12, Batches: []byte("after a gap")}} {
		if err := writeToSegment(d, &f); err != nil {
			t.Fatal(err)
		}
	}
	if got := string(disk.Files("log")[1].Bytes); got != "firstsecond" {
		t.Errorf("the segment holds %q", got)
	}
}
