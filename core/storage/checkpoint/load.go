package checkpoint

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/compact"
	"quipu/core/storage/datadir"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// evidenceOutsideLogs: what the logs must hold is also kept outside their folder.
// Yesterday's logs/ agrees with its own checkpoint, and a missing one looks like
// that of a node which was never written to. Either would be trusted, and elected.
var evidenceOutsideLogs = guard.NewRule(29, "evidence-outside-logs", "apache/bookkeeper#544")

// maxRuns bounds the startups in a row that never get as far as registering.
const maxRuns = 1000

// Evidence is what a node tells the controller of its data folder when it registers, so that
// the controller can judge whether its replicas may have lost records. Damage to single
// logs is not in it: their recovery finds that, before they are used.
type Evidence struct {
	// Runs are the earlier runs of the node whose logs these are: the last that is known
	// to have registered, and those that may have since. If the cluster's last run of the
	// node is not among them, the folder is new, or an old copy, or another node's.
	Runs []uint64
	// Epoch is the broker epoch of the first of them, or 0.
	Epoch ids.BrokerEpoch
	// Caching are the topics of which records may have been acknowledged without an fsync.
	// ids.AllTopics is among them if the write-ahead log was lost, which comes to the same.
	Caching []ids.Topic
	// Missing says that there was no checkpoint among the logs, or an older one than was
	// saved. A clean-shutdown file then speaks of other logs than these.
	Missing bool
	// HasLogs says that there is at least one partition's folder.
	HasLogs bool
}

// RunsWith is Runs with a new run at the end.
func (e *Evidence) RunsWith(run uint64) []uint64 {
	runs := slices.Clone(e.Runs)
	if len(runs) >= maxRuns {
		runs = slices.Delete(runs, 1, 2)
	}
	return append(runs, run)
}

// Loaded is all that a data folder says of its logs, short of their own files.
type Loaded struct {
	Evidence
	Logs map[ids.Partition]*Entry
	// Sequence is the highest that anything on the disk has.
	Sequence uint64
	// Replaced says that the outer copy is of later logs than these.
	Replaced bool
	// WriteAhead is the checkpoint's, and is synced as far as the recovery points say.
	WriteAhead wal.State
	// LostWriteAhead is as in [File].
	LostWriteAhead wal.State
}

// Load reads the checkpoint's copies and the recovery points, and takes for each log
// the most that any of them says it must hold. root is the folder of all logs.
func Load(root segment.Dir) (l Loaded, err error) {
	l.Logs = map[ids.Partition]*Entry{}
	var copies copyReader
	inner, innerErr := copies.readFirstSound(root, MainFile, CopyFile)
	outer, outerErr := copies.readFirstSound(root.Parent(), OuterFile)
	for _, err := range []error{innerErr, outerErr} {
		if err != nil && !errors.Is(err, codec.ErrDamaged) {
			return l, err
		}
	}
	points, err := readPoints(root.Parent())
	if err != nil {
		return l, err
	}
	l.Sequence = highestSequence(points, inner, outer)
	if inner != nil && inner.Sequence == 0 && datadir.FirstReleaseOpens(root.FS, root.Parent().Path) {
		outer, points = nil, nil // the first release has run here since, and updates neither
	}
	outerIsNewer := outer != nil && (inner == nil || inner.Sequence < outer.Sequence)
	switch {
	case root.Guard.DisabledBySimulator(evidenceOutsideLogs) && (inner == nil || outerIsNewer):
		l.Runs = cmp.Or(outer, new(File)).Runs
		l.merge(cmp.Or(inner, new(File)), nil)
		return l, innerErr
	case outerIsNewer:
		l.Missing, l.Replaced = true, true
		l.merge(outer, points)
		for _, e := range l.Logs {
			e.FirstDirtyOffset, e.Pending = 0, compact.Pending{} // older files may not have been compacted as far
		}
	case inner != nil:
		l.Runs, l.Epoch = inner.Runs, inner.Epoch
		l.merge(inner, points)
	default:
		l.Missing = true
		l.merge(new(File), points)
		return l, innerErr
	}
	return l, nil
}

func highestSequence(points []Point, copies ...*File) (highest uint64) {
	for _, f := range copies {
		if f != nil {
			highest = max(highest, f.Sequence)
		}
	}
	for _, p := range points {
		highest = max(highest, p.Sequence)
	}
	return highest
}

// merge starts from a checkpoint, and raises each log's recovery point by the later fsyncs.
func (l *Loaded) merge(f *File, points []Point) {
	l.Caching, l.WriteAhead, l.LostWriteAhead = f.Caching, f.WriteAhead, f.LostWriteAhead
	for i := range f.Logs {
		l.Logs[f.Logs[i].Partition] = &f.Logs[i]
	}
	for _, p := range points {
		if p.Partition == writeAheadSlot {
			if p.HeaderHash == l.WriteAhead.ID {
				l.WriteAhead.Synced = max(l.WriteAhead.Synced, wal.LSN(p.RecoveryPoint))
			}
			continue
		}
		e := l.Logs[p.Partition]
		if e == nil && p.Sequence >= f.Sequence { // the log began after the checkpoint
			e = &Entry{Partition: p.Partition}
			l.Logs[p.Partition] = e
		}
		if e != nil && !e.Discarded && p.Sequence >= e.PointsFrom && p.RecoveryPoint > e.RecoveryPoint {
			e.RaiseRecoveryPoint(&p)
			e.HighWatermark = max(e.HighWatermark, p.HighWatermark)
		}
	}
}

// Save writes what was loaded as the next checkpoint. The recovery points that were
// read are void from then on, so their slots can be used again.
func (l *Loaded) Save(root segment.Dir, runs []uint64) error {
	l.Sequence++
	f := File{Sequence: l.Sequence, Runs: runs, Epoch: l.Epoch, Caching: l.Caching, WriteAhead: l.WriteAhead, LostWriteAhead: l.LostWriteAhead}
	for _, p := range slices.SortedFunc(maps.Keys(l.Logs), ids.Partition.Compare) {
		l.Logs[p].PointsFrom = l.Sequence
		f.Logs = append(f.Logs, *l.Logs[p])
	}
	return f.Write(root)
}
