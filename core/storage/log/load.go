package log

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/datadir"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

var markReplaced = guard.NewMark("log: the folder of all logs is not the one that the last run left")

// StoredLog is a log that the disk holds, or is known to have held.
type StoredLog struct {
	Partition ids.Partition
	// Topic is the topic's name, if that is known.
	Topic string
}

// Load lists the logs that the disk holds, in order, and saves a first checkpoint that
// names this run. The run is the node's incarnation id: a random number, by which it will register.
func (m *Manager) Load(run uint64, done func(found []StoredLog, evidence Evidence, err error)) {
	job := loadJob{runID: run, now: m.env.Clock.Wall()}
	if m.writeAhead.enabled {
		job.writeAheadBytes = m.config.WriteAheadBytes
	}
	m.runJob(job.run, func(err error) {
		if err != nil {
			done(nil, Evidence{}, err)
			return
		}
		m.dirs, m.loaded = job.dirs, true
		m.points.open(job.pointsFile)
		m.writeAhead.Use(job.writeAhead.Contents)
		m.writeAhead.Saved(job.WriteAhead)
		m.writeAhead.create()
		m.reportWriteAhead(job.writeAhead)
		m.space.free, m.space.total = job.free, job.total
		m.checkpointer.entries, m.checkpointer.sequence = job.Logs, job.Sequence
		m.checkpointer.lostWriteAhead = job.LostWriteAhead
		m.checkpointer.runs, m.checkpointer.epoch = job.RunsWith(run), job.Epoch
		for _, e := range job.Logs {
			e.LastScrub = cmp.Or(e.LastScrub, m.env.Clock.Wall()) // a log that began after the last checkpoint
		}
		for _, topic := range job.Caching {
			m.caching.topics[topic] = &cachingTopic{saved: true}
		}
		if job.Replaced {
			m.guard.Cover(markReplaced)
			m.env.Log.Error("the logs are not those that this node last had: they, or their checkpoint, were removed or replaced by an older copy. "+
				"None is trusted until it is in sync again", "folder", datadir.LogsFolder)
		}
		if job.timesSetAside > 0 {
			m.env.Log.Warn("records were set aside earlier, and take up room until their folders are deleted",
				"folder", datadir.LogsFolder+"/"+segment.SetAsideFolder, "times", job.timesSetAside)
		}
		m.tasks.start()
		done(m.listStoredLogs(), job.Evidence, nil)
	})
}

func (m *Manager) reportWriteAhead(w *recovery.WriteAhead) {
	if w.PutBack {
		m.env.Log.Info("replayed the write-ahead log that was put back into the logs that awaited it, and set it aside", "folder", w.SetAsideIn)
	}
	switch {
	case w.Lost != "":
		m.env.Log.Error("the write-ahead log has lost data, so any of this node's logs may lack acknowledged records. None is trusted until it is in sync again",
			"file", wal.Path, "cause", w.Lost, "set_aside_in", w.SetAsideIn)
	case w.Torn != nil:
		m.env.Log.Warn("cut the unsynced end of the write-ahead log, which a crash or a failed write had torn", "file", wal.Path, "set_aside_in", w.SetAsideIn)
	case w.SetAsideIn != "" && !w.PutBack:
		m.env.Log.Warn("set the write-ahead log aside, since no checkpoint says what to replay of it", "folder", w.SetAsideIn)
	}
}

// loadJob is the input and the result of the job that Load runs.
type loadJob struct {
	runID uint64
	now   int64
	// writeAheadBytes is 0 unless a write-ahead log may be created.
	writeAheadBytes int64

	checkpoint.Loaded
	dirs          map[ids.Partition]string
	pointsFile    env.File
	writeAhead    *recovery.WriteAhead
	timesSetAside int
	free, total   int64
}

func (job *loadJob) run(root segment.Dir) (err error) {
	// An earlier run may have died before it synced what this one now sees.
	if err := errors.Join(root.Make(), root.Sync()); err != nil {
		return err
	}
	if job.dirs, err = root.ListPartitions(); err != nil {
		return err
	}
	if job.Loaded, err = checkpoint.Load(root); err != nil {
		return err
	}
	setAside, _ := root.FS.List(root.Join(segment.SetAsideFolder)) // only to remind the operator
	job.timesSetAside = len(setAside)
	if job.free, job.total, err = root.FS.Space(); err != nil {
		return segment.WrapError("measuring", "the disk", err)
	}
	if job.writeAhead, err = recovery.ReadWriteAhead(root, &job.Loaded, job.dirs, nil); err != nil {
		return err
	}
	job.HasLogs = len(job.dirs) > 0
	if err = job.beginRun(root); err != nil {
		if job.writeAhead.Close(); job.pointsFile != nil {
			job.pointsFile.Release()
		}
	}
	return err
}

// beginRun readies the write-ahead log and the recovery points, and saves the run's first checkpoint.
func (job *loadJob) beginRun(root segment.Dir) (err error) {
	w := job.writeAhead
	if err = w.Settle(job.now); err != nil {
		return err
	}
	if !w.InUse() && job.writeAheadBytes > 0 {
		// If this fails, the node starts without one, and tries again.
		var setAsideIn string
		w.Contents, setAsideIn, _ = recovery.CreateWriteAhead(root, job.runID, wal.Capacity(job.writeAheadBytes, job.total), job.now)
		job.WriteAhead, w.SetAsideIn = w.State(), cmp.Or(w.SetAsideIn, setAsideIn)
	}
	if job.pointsFile, err = checkpoint.OpenPoints(root.Parent()); err != nil {
		return err
	}
	// If this run registered before the checkpoint named it, the folder would later look like an older copy.
	return job.Save(root, job.RunsWith(job.runID))
}

// listStoredLogs lists the logs that were found, and finishes the deletions that a crash interrupted.
func (m *Manager) listStoredLogs() (found []StoredLog) {
	known := slices.AppendSeq(slices.Collect(maps.Keys(m.dirs)), maps.Keys(m.checkpointer.entries))
	slices.SortFunc(known, ids.Partition.Compare)
	for _, p := range slices.Compact(known) {
		_, topic, _ := segment.ParseDirName(path.Base(m.dirs[p]))
		switch e := m.checkpointer.entries[p]; {
		case e == nil:
			found = append(found, StoredLog{p, topic})
		case e.Discarded:
			m.Remove(p, Delete)
		default:
			found = append(found, StoredLog{p, cmp.Or(e.Topic, topic)})
		}
	}
	return found
}
