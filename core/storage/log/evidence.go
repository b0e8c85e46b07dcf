package log

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	datadir "quipu/core/storage/datadir"
)

// evidenceOutsideLogs: what the logs must hold is also kept outside their folder.
// Yesterday's logs/ agrees with its own checkpoint, and a missing one looks like
// that of a node which was never written to. Either would be trusted, and elected.
var evidenceOutsideLogs = guard.NewRule(29, "evidence-outside-logs", "apache/bookkeeper#544")

var markReplaced = guard.NewMark("log: the folder of all logs is not the one that the last run left")

// maxRuns bounds the starts in a row that never get as far as registering.
const maxRuns = 1000

// Evidence is what a data folder can show of itself when its node registers. Damage
// to single logs is not in it: their recovery finds that, before they are used.
type Evidence struct {
	// Runs are the earlier runs of the node whose logs these are: the last that is known
	// to have registered, and those that may have since. If the cluster's last run of the
	// node is not among them, the folder is new, or an old copy, or another node's.
	Runs []uint64
	// Epoch is the broker epoch of the first of them, or 0.
	Epoch ids.BrokerEpoch
	// Caching are the topics of which records may have been acknowledged without a sync.
	Caching []ids.Topic
	// Missing says that there was no checkpoint among the logs, or an older one than was
	// saved. A clean-shutdown marker then speaks of other logs than these.
	Missing bool
	// HasLogs says that there is at least one partition's folder.
	HasLogs bool
}

// saved is all that a data folder says of its logs, short of their own files.
type saved struct {
	Evidence
	logs map[ids.Partition]*progress
	// sequence is the highest that anything on the disk has.
	sequence uint64
	// replaced says that the outer checkpoint is of later logs than these.
	replaced bool
}

// readSaved reads the copies of the checkpoint and the recovery points, and takes for
// each log the most that any of them says it must hold. root is the folder of all logs.
func readSaved(root folder) (s saved, err error) {
	s.logs = map[ids.Partition]*progress{}
	inner, innerErr := root.readCheckpoint(checkpointFiles...)
	outer, outerErr := root.parent().readCheckpoint(OuterCheckpoint)
	for _, err := range []error{innerErr, outerErr} {
		if err != nil && !errors.Is(err, codec.ErrDamaged) {
			return s, err
		}
	}
	points, err := root.parent().readPoints()
	if err != nil {
		return s, err
	}
	s.sequence = highestSequence(points, inner, outer)
	if inner != nil && inner.Sequence == 0 && datadir.FirstReleaseOpens(root.fs, root.parent().path) {
		outer, points = nil, nil // that release has run here since, and kept neither up
	}
	if !root.guard.Holds(evidenceOutsideLogs) && (inner == nil || outer != nil && inner.Sequence < outer.Sequence) {
		s.Runs = cmp.Or(outer, new(checkpointFile)).Runs
		s.take(cmp.Or(inner, new(checkpointFile)), nil)
		return s, innerErr
	}
	switch {
	case outer != nil && (inner == nil || inner.Sequence < outer.Sequence):
		s.Missing, s.replaced = true, true
		s.take(outer, points)
		for _, p := range s.logs {
			p.FirstDirtyOffset, p.Pending = 0, pending{} // older files may not have been compacted as far
		}
	case inner != nil:
		s.Runs, s.Epoch = inner.Runs, inner.Epoch
		s.take(inner, points)
	default:
		s.Missing = true
		s.take(new(checkpointFile), points)
		return s, innerErr
	}
	return s, nil
}

func highestSequence(points []point, copies ...*checkpointFile) (highest uint64) {
	for _, c := range copies {
		if c != nil {
			highest = max(highest, c.Sequence)
		}
	}
	for _, p := range points {
		highest = max(highest, p.Sequence)
	}
	return highest
}

// take starts from a checkpoint, and raises each log's recovery point by the later syncs.
func (s *saved) take(c *checkpointFile, points []point) {
	s.Caching = c.Caching
	for i := range c.Logs {
		s.logs[c.Logs[i].Partition] = &c.Logs[i]
	}
	for _, later := range points {
		p := s.logs[later.Partition]
		if p == nil && later.Sequence >= c.Sequence { // the log began after the checkpoint
			p = &progress{Partition: later.Partition}
			s.logs[p.Partition] = p
		}
		if p != nil && !p.Discarded && later.Sequence >= p.PointsFrom && later.Synced > p.RecoveryPoint {
			p.RecoveryPoint, p.Chain, p.NextEpoch = later.Synced, later.Chain, later.NextEpoch
			p.HighWatermark = max(p.HighWatermark, later.Committed)
		}
	}
}

// write saves it all as the next checkpoint, which ends the use of the recovery points that were read.
func (s *saved) write(root folder, runs []uint64) error {
	s.sequence++
	file := checkpointFile{Sequence: s.sequence, Runs: runs, Epoch: s.Epoch, Caching: s.Caching}
	for _, id := range slices.SortedFunc(maps.Keys(s.logs), ids.Partition.Compare) {
		s.logs[id].PointsFrom = s.sequence
		file.Logs = append(file.Logs, *s.logs[id])
	}
	return root.writeCheckpoint(file)
}

// withRun adds this run to those that may be the cluster's last of the node.
func withRun(runs []uint64, run uint64) []uint64 {
	if runs = slices.Clone(runs); len(runs) >= maxRuns {
		runs = slices.Delete(runs, 1, 2)
	}
	return append(runs, run)
}

// SetRegistered says that the cluster has applied this run's registration, and with it
// the Evidence. Every log that the node is to hold must be opened in the same turn.
func (s *Manager) SetRegistered(epoch ids.BrokerEpoch) {
	s.checkpoint.runs, s.checkpoint.epoch = s.checkpoint.runs[len(s.checkpoint.runs)-1:], epoch
	s.caching.reported = true
	s.checkpoint.touch()
}

// Contents is how much a log holds, or held before it was damaged.
type Contents struct {
	LogStartOffset, HighWatermark, LogEndOffset ids.Offset
	// Epochs are the leader epochs of the batches from the last committed one on.
	Epochs []EpochEntry
}

// Contents describes the log. Of one that is out of service it gives what it was known to hold.
func (l *Log) Contents() Contents {
	p := l.progress
	if !l.serving {
		return Contents{LogStartOffset: p.LogStartOffset, HighWatermark: p.HighWatermark, LogEndOffset: p.RecoveryPoint, Epochs: []EpochEntry{{p.NextEpoch - 1, p.RecoveryPoint - 1}}}
	}
	first := len(l.epochs)
	for first > 0 && (first == len(l.epochs) || l.epochs[first].StartOffset >= p.HighWatermark) {
		first--
	}
	return Contents{LogStartOffset: l.start, HighWatermark: p.HighWatermark, LogEndOffset: l.end, Epochs: l.epochs[first:]}
}

// Repaired reports that Repair has given up some of the log's records. That holds
// until the log starts over, or Accept is called.
func (l *Log) Repaired() bool { return l.progress.Repaired }

// AcceptRepair says that no replica has a better log than this repaired one.
func (l *Log) AcceptRepair() {
	l.progress.Repaired = false
	l.store.checkpoint.touch()
}
