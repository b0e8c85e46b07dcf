package log

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/env"
)

// StoredLog is a log that the disk holds, or is known to have held.
type StoredLog struct {
	Partition ids.Partition
	// Topic is the topic's name, if that is known.
	Topic string
}

// Load lists the logs that the disk holds, in order, and saves a first checkpoint that
// names this run. The run is a random number, by which the node will register.
func (s *Manager) Load(run uint64, done func(found []StoredLog, evidence Evidence, err error)) {
	job := inventory{run: run}
	s.run(job.perform, func(err error) {
		if err != nil {
			done(nil, Evidence{}, err)
			return
		}
		s.folders, s.points.file = job.folders, job.points
		s.space.free, s.space.total = job.free, job.total
		s.checkpoint.logs, s.checkpoint.sequence = job.logs, job.sequence
		s.checkpoint.runs, s.checkpoint.epoch = withRun(job.Runs, run), job.Epoch
		for _, p := range job.logs {
			p.Scrubbed = cmp.Or(p.Scrubbed, s.env.Clock.Wall()) // a log that began after the last checkpoint
		}
		for _, topic := range job.Caching {
			s.caching.topics[topic] = &cachingTopic{saved: true}
		}
		job.report(s)
		s.chores.start()
		done(s.stored(), job.Evidence, nil)
	})
}

// stored lists the logs that were found, and finishes the deletions that a crash interrupted.
func (s *Manager) stored() (found []StoredLog) {
	known := slices.AppendSeq(slices.Collect(maps.Keys(s.folders)), maps.Keys(s.checkpoint.logs))
	slices.SortFunc(known, ids.Partition.Compare)
	for _, p := range slices.Compact(known) {
		saved := s.checkpoint.logs[p]
		switch {
		case saved == nil:
			found = append(found, StoredLog{p, topicOf(s.folders[p])})
		case saved.Discarded:
			s.Remove(p, Delete)
		default:
			found = append(found, StoredLog{p, cmp.Or(saved.Topic, topicOf(s.folders[p]))})
		}
	}
	return found
}

func topicOf(folderPath string) string {
	_, topic, _ := parseFolderName(path.Base(folderPath))
	return topic
}

// inventory is the input and the result of the job that Load runs.
type inventory struct {
	run uint64

	saved
	folders     map[ids.Partition]string
	points      env.File
	aside       int
	free, total int64
}

func (job *inventory) perform(root folder) (err error) {
	// An earlier run may have died before it synced what this one now sees.
	if err := errors.Join(root.make(), root.sync()); err != nil {
		return err
	}
	if job.folders, err = root.listLogs(); err != nil {
		return err
	}
	if job.saved, err = readSaved(root); err != nil {
		return err
	}
	job.HasLogs = len(job.folders) > 0
	aside, _ := root.fs.List(root.join(AsideFolder)) // only to remind the operator
	job.aside = len(aside)
	if job.free, job.total, err = root.fs.Space(); err != nil {
		return describe("measuring", "the disk", err)
	}
	if job.points, err = root.parent().openPoints(); err != nil {
		return err
	}
	// A run that registered without this would make the folder look like an older copy.
	if err = job.write(root, withRun(job.Runs, job.run)); err != nil && job.points != nil {
		job.points.Release()
	}
	return err
}

func (job *inventory) report(s *Manager) {
	if job.replaced {
		s.guard.Reach(markReplaced)
		s.env.Log.Error("the logs are not those that this node last had: they, or their checkpoint, were removed or replaced by an older copy. "+
			"None is trusted until it is in sync again", "folder", Root)
	}
	if job.aside > 0 {
		s.env.Log.Warn("records were set aside earlier, and take up room until their folders are deleted", "folder", Root+"/"+AsideFolder, "times", job.aside)
	}
}

// listLogs gives the path of each log's folder within this one.
func (f folder) listLogs() (map[ids.Partition]string, error) {
	entries, err := f.fs.List(f.path)
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return nil, describe("listing", f.path, err)
	}
	folders := map[ids.Partition]string{}
	for _, entry := range entries {
		if p, _, ok := parseFolderName(entry.Name); ok && entry.Folder {
			folders[p] = f.join(entry.Name)
		}
	}
	return folders, nil
}
