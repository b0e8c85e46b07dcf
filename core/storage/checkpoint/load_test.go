package checkpoint

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/sim/segmenttest"
)

func TestOnlyAPointFromAfterTheLastTruncationRaisesTheRecoveryPoint(t *testing.T) {
	for sequence, want := range map[uint64]ids.Offset{2: 10, 3: 20} {
		root := segmenttest.NewDir(t).Parent()
		segmenttest.Must(t, File{Sequence: 3, Logs: []Entry{{RecoveryPoint: 10, PointsFrom: 3}}}.Write(root))
		file, err := OpenPoints(root.Parent())
		segmenttest.Must(t, err)
		w := NewPointWriter(file, 1, Point{Sequence: sequence, RecoveryPoint: 20})
		w.Write()
		file.Release()
		loaded, err := Load(root)
		segmenttest.Must(t, err)
		if got := loaded.Logs[ids.Partition{}].RecoveryPoint; got != want {
			t.Errorf("with a point of checkpoint %d the recovery point is %d, want %d", sequence, got, want)
		}
	}
}

func TestLogsCountAsReplacedOnlyWhenBothInnerCopiesAreGone(t *testing.T) {
	root := segmenttest.NewDir(t).Parent()
	segmenttest.Must(t, File{Sequence: 1, Logs: []Entry{{RecoveryPoint: 10}}}.Write(root))
	for i, name := range []string{MainFile, CopyFile} {
		segmenttest.Must(t, root.Remove(root.Join(name)))
		loaded, err := Load(root)
		segmenttest.Must(t, err)
		if loaded.Replaced != (i == 1) || loaded.Logs[ids.Partition{}].RecoveryPoint != 10 {
			t.Errorf("without %s: %+v", name, loaded)
		}
	}
}
