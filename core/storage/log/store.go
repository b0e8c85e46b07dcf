package log

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/base/settings"
	"quipu/core/env"
)

// Manager is all of a node's logs, and what they share: the checkpoint, the open
// files, the disk's free space and the timers for background work.
type Manager struct {
	env    env.Env
	guard  *guard.Guard
	config *settings.Node

	// logs are those that are open, or being removed.
	logs map[ids.Partition]*Log
	// ordered is the same logs in order, or nil if they have changed since.
	ordered []*Log
	// folders are the paths of those that have a folder, open or not.
	folders map[ids.Partition]string

	checkpoint checkpoint
	points     points
	caching    caching
	// Decompressors are the node's, for all who decompress at a client's request.
	Decompressors *limit.Decompressors
	// rewriting rations the logs that have doubts to dispel.
	rewriting limit.Semaphore
	// rootSync makes the names of new logs' folders durable.
	rootSync sharedJob
	cache    cache
	space    space
	chores   chores

	closing bool
	// unclean is why this run's stop cannot count as clean.
	unclean error
}

// NewManager returns a store on which Load is to be called first.
func NewManager(e env.Env, g *guard.Guard, config *settings.Node) *Manager {
	s := &Manager{env: e, guard: g, config: config, logs: map[ids.Partition]*Log{}, folders: map[ids.Partition]string{}}
	s.checkpoint.sharedJob = sharedJob{store: s, prepare: s.checkpoint.copyForJob}
	s.checkpoint.logs = map[ids.Partition]*progress{}
	s.points.sharedJob = sharedJob{store: s, prepare: s.points.syncJob}
	s.caching = caching{store: s, topics: map[ids.Topic]*cachingTopic{}}
	s.rootSync = sharedJob{store: s, prepare: func() func(folder) error { return folder.sync }}
	s.rewriting.Capacity, s.Decompressors = maxRewriting, limit.NewDecompressors(e.Clock)
	s.cache.clock, s.space.store, s.chores.store = e.Clock, s, s
	return s
}

// Configure changes the node's settings.
func (s *Manager) Configure(config *settings.Node) {
	changed := config.CleanerBackoff != s.config.CleanerBackoff
	s.config = config
	if changed && s.chores.cleanTimer != nil {
		s.chores.restCleaner()
	}
}

// run runs a job on the folder of all logs.
func (s *Manager) run(job func(folder) error, done func(error)) {
	var err error
	s.env.Disk.Run(func(fs env.FS) { err = job(folder{fs, s.guard, Root}) }, func() { done(err) })
}

// Open opens a partition's log, which must not be open. One that has no folder
// yet is ready at once, and costs no I/O before its first append. Any other is
// recovered in a job, after which the watcher hears Changed or Failed.
func (s *Manager) Open(p ids.Partition, topic string, config *settings.Topic, w Watcher) *Log {
	removing := s.logs[p]
	if s.closing || removing != nil && !removing.closed {
		panic(fmt.Sprintf("log: %s is opened twice, or after the store was closed", p))
	}
	l := s.newLog(p, topic)
	l.config, l.watcher = config, w
	s.caching.follow(l)
	r := rebuilder{l}
	_, hasFolder := s.folders[p]
	switch {
	case removing != nil:
		l.busy++
		removing.plan(l.finished)
		l.plan(r.open)
	case hasFolder || l.progress.RecoveryPoint > 0 || l.progress.Discarded:
		l.plan(r.open)
	default:
		r.install(emptyRecovery())
		l.serving = true
	}
	return l
}

func (s *Manager) newLog(p ids.Partition, topic string) *Log {
	l := &Log{store: s, partition: p, topic: topic, path: cmp.Or(s.folders[p], Root+"/"+folderName(p, topic))}
	l.scheduler, l.syncer, l.reader, l.retention, l.cleaner = scheduler{log: l}, syncer{log: l}, reader{l}, retention{log: l}, cleaner{log: l}
	l.writer.init(l)
	_, l.syncer.rooted = s.folders[p]
	l.syncer.rooted = l.syncer.rooted && s.logs[p] == nil
	if l.progress = s.checkpoint.logs[p]; l.progress == nil {
		fresh := s.checkpoint.newProgress(p, topic)
		l.progress, s.checkpoint.logs[p] = &fresh, &fresh
	}
	l.progress.Topic = cmp.Or(topic, l.progress.Topic) // a recovery point does not name it
	s.logs[p], s.ordered = l, nil
	return l
}

// Remove closes a partition's log if it is open, and deletes it or sets it aside. Its
// watcher hears no more. It may be opened again at once, and is then empty.
func (s *Manager) Remove(p ids.Partition, disposal Disposal) {
	l := s.logs[p]
	if s.closing || l != nil && l.closed {
		return
	}
	if l == nil {
		l = s.newLog(p, "")
	}
	l.closed = true
	l.plan(func() {
		l.failure = nil
		l.retention.abandon(ErrStale)
		if _, hasFolder := s.folders[p]; hasFolder || l.progress.RecoveryPoint > 0 || l.progress.Discarded {
			rebuilder{l}.discard(disposal, func() {})
		}
	})
	l.plan(func() {
		s.points.giveBack(l)
		if l.failure != nil {
			s.env.Log.Warn("could not remove a log, and will try again at the next start", "error", l.failure)
		}
		if s.logs[p] == l {
			delete(s.logs, p)
			s.ordered = nil
			if !l.progress.Discarded {
				delete(s.checkpoint.logs, p)
			}
		}
	})
}

// openLogs lists the logs in a fixed order.
func (s *Manager) openLogs() []*Log {
	if s.ordered == nil {
		s.ordered = slices.SortedFunc(maps.Values(s.logs), func(a, b *Log) int { return a.partition.Compare(b.partition) })
	}
	return s.ordered
}

// Close waits for all work, syncs every log, and saves the checkpoint. Its error
// is nil only if all that any run has written is synced.
func (s *Manager) Close(done func(err error)) {
	s.closing = true
	s.chores.stop()
	stop(&s.checkpoint.timer)
	stop(&s.space.timer)

	var open countdown.Counter
	open.Add(len(s.logs))
	closed := func(err error) {
		s.unclean = cmp.Or(s.unclean, err)
		if open.Done() {
			stop(&s.cache.timer)
			s.checkpoint.request(func(err error) { s.points.close(func() { done(cmp.Or(s.unclean, err)) }) })
		}
	}
	for _, l := range s.openLogs() {
		removed := l.closed
		l.closed = true
		l.plan(func() {
			if l.failure == nil && !removed && len(l.syncer.doubts) > 0 {
				l.syncer.dispelDoubts()
			}
		})
		l.plan(func() {
			if l.failure == nil && !removed {
				l.syncer.finish()
			}
		})
		l.plan(func() {
			if l.progress.Damage != (Damage{}) && !removed {
				l.syncDamaged()
			}
		})
		l.plan(func() {
			if l.failure == nil && !removed {
				l.measureSealed()
			}
			rebuilder{l}.release()
			l.retention.abandon(ErrStale)
			if l.progress.Damage != (Damage{}) {
				// It will not serve again, so it says nothing about the other logs.
				l.failure = nil
			}
			closed(l.failure)
		})
	}
	s.syncUnopened(closed)
}

// syncUnopened syncs what an earlier run may have left in logs that this one
// never opened.
func (s *Manager) syncUnopened(done func(error)) {
	var paths []string
	for p, path := range s.folders {
		if s.logs[p] == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	s.run(func(root folder) error {
		for _, path := range paths {
			if err := (folder{root.fs, root.guard, path}).syncUnsealed(); err != nil {
				return err
			}
		}
		return nil
	}, done)
}

func (f folder) syncUnsealed() error {
	found, err := f.list()
	if err != nil {
		return err
	}
	if found.unsettled {
		return fmt.Errorf("%s has not been recovered since a sync failed or a cut was interrupted", f.path)
	}
	return f.syncLatest(found)
}

// syncLatest syncs the segments that follow the newest snapshot, and the folder.
func (f folder) syncLatest(found listing) error {
	for _, s := range slices.Backward(found.segments) {
		if s.hasLog {
			if err := f.syncSegment(s.base, nil); err != nil {
				return err
			}
		}
		if s.hasSnapshot {
			break
		}
	}
	return f.sync()
}
