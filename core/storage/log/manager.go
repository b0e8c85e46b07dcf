package log

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"quipu/core/base/assert"
	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/datadir"
	"quipu/core/storage/decompress"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// maxOpening is how many jobs of one kind open files at a time. Each job has a stack,
// and one request or one startup may have work for ten thousand logs.
const maxOpening = 64

// Manager is Kafka's LogManager: all of a node's logs, and what they share, which is the
// checkpoint, the open files, the disk's free space and the timers for background work.
type Manager struct {
	// Decompressors are the node's, for all who decompress at a client's request.
	Decompressors *decompress.Pool

	env    env.Env
	guard  *guard.Guard
	config *settings.Node

	// logs are those that are open, or being removed.
	logs map[ids.Partition]*Log
	// sorted is the same logs in order, or nil if they have changed since.
	sorted []*Log
	// dirs are the paths of the partitions that have a folder, open or not.
	dirs map[ids.Partition]string

	checkpointer checkpointer
	points       recoveryPoints
	caching      cachingTopics
	writeAhead   writeAhead
	// rewriting bounds the logs that rewrite their unconfirmed bytes at a time.
	rewriting limit.Semaphore
	// opening bounds the writes that have to open their file, and recovering the recoveries.
	opening, recovering limit.Semaphore
	// rootSync makes the names of new logs' folders durable.
	rootSync sharedJob
	cache    *segment.Cache
	space    diskSpace
	tasks    backgroundTasks

	loaded, closing bool
	// unclean is why this run's shutdown cannot count as clean.
	unclean error
}

// NewManager returns a manager on which Load is to be called first.
func NewManager(e env.Env, g *guard.Guard, config *settings.Node) *Manager {
	m := &Manager{env: e, guard: g, config: config, logs: map[ids.Partition]*Log{}, dirs: map[ids.Partition]string{}}
	m.checkpointer.sharedJob = sharedJob{manager: m, prepare: m.checkpointer.prepareSave, succeeded: m.checkpointer.completeSave}
	m.writeAhead = writeAhead{Log: wal.NewLog(e, g, &m.writeAhead), manager: m}
	m.checkpointer.entries = map[ids.Partition]*checkpoint.Entry{}
	m.points.sharedJob = sharedJob{manager: m, prepare: m.points.prepareSync}
	m.caching = cachingTopics{manager: m, topics: map[ids.Topic]*cachingTopic{}}
	m.rootSync = sharedJob{manager: m, prepare: func() func(segment.Dir) error { return segment.Dir.Sync }}
	m.rewriting.Capacity, m.Decompressors = maxRewriting, decompress.NewPool(e.Clock)
	m.opening.Capacity, m.recovering.Capacity = maxOpening, maxOpening
	m.cache, m.space.manager, m.tasks.manager = segment.NewCache(e.Clock), m, m
	return m
}

// Configure changes the node's settings.
func (m *Manager) Configure(config *settings.Node) {
	changed := config.CleanerBackoff != m.config.CleanerBackoff
	m.config = config
	if changed && m.tasks.cleanerTimer != nil {
		m.tasks.scheduleCleaner()
	}
}

// SetRegistered says that the cluster has applied this run's registration, and with it
// the Evidence. Every log that the node is to hold must be opened in the same turn.
func (m *Manager) SetRegistered(epoch ids.BrokerEpoch) {
	c := &m.checkpointer
	c.runs, c.epoch = c.runs[len(c.runs)-1:], epoch
	m.caching.reported = true
	m.env.Clock.Soon(m.writeAhead.maybeBeginRound)
	c.saveLater()
	if m.caching.topics[ids.AllTopics] != nil {
		// The loss of the write-ahead log has been reported. While the checkpoint still lists it, a mere
		// crash would report it again, and cost every replica its place among the eligible ones.
		m.env.Clock.Soon(func() { c.request(func(error) {}) })
	}
}

// Open opens a partition's log, which must not be open. One that has no folder
// yet is ready at once, and costs no I/O before its first append. Any other is
// recovered in a job, after which the watcher hears Changed or Failed.
func (m *Manager) Open(p ids.Partition, topic string, config *settings.Topic, w Watcher) *Log {
	removing := m.logs[p]
	if m.closing || removing != nil && !removing.lifecycle.closed {
		assert.Failf("the log of %s is opened twice, or after the log manager was closed", p)
	}
	l := m.newLog(p, topic)
	l.config, l.watcher = config, w
	m.caching.register(l)
	switch {
	case removing != nil:
		// The folder belongs to the old log until its removal has ended.
		l.lifecycle.inFlight++
		removing.lifecycle.runExclusive(l.lifecycle.endWait)
		l.lifecycle.runExclusive(l.loader.open)
	case m.isOnDisk(l):
		l.lifecycle.runExclusive(l.loader.open)
	default:
		l.loader.installRecovered(recovery.Empty())
		l.lifecycle.serving = true
	}
	return l
}

// isOnDisk reports whether a log has a folder, or the checkpoint says that it had one.
func (m *Manager) isOnDisk(l *Log) bool {
	_, hasDir := m.dirs[l.partition]
	return hasDir || l.entry.RecoveryPoint > 0 || l.entry.Discarded
}

func (m *Manager) newLog(p ids.Partition, topic string) *Log {
	dir, hasDir := m.dirs[p]
	l := &Log{manager: m, partition: p, topic: topic, path: cmp.Or(dir, datadir.LogsFolder+"/"+segment.DirName(p, topic))}
	l.lifecycle, l.loader, l.reader = lifecycle{log: l}, loader{log: l}, reader{log: l}
	l.frames, l.retention, l.cleaner = frames{log: l}, retention{log: l}, cleaner{log: l}
	// Load has synced the names that it found, but replay may make a folder.
	l.syncer = syncer{log: l, dirIsDurable: hasDir && m.logs[p] == nil && len(l.frames.live()) == 0}
	l.writer.init(l)
	if l.entry = m.checkpointer.entries[p]; l.entry == nil {
		l.entry = new(m.checkpointer.newEntry(p, topic))
		m.checkpointer.entries[p] = l.entry
	}
	l.entry.Topic = cmp.Or(topic, l.entry.Topic) // an entry made from a recovery point has no name
	m.logs[p], m.sorted = l, nil
	return l
}

// Remove closes a partition's log if it is open, and deletes it or sets it aside. Its
// watcher hears no more. It may be opened again at once, and is then empty.
func (m *Manager) Remove(p ids.Partition, disposal Disposal) {
	l := m.logs[p]
	if m.closing || l != nil && l.lifecycle.closed {
		return
	}
	if l == nil {
		l = m.newLog(p, "")
	}
	l.lifecycle.closed = true
	l.lifecycle.runExclusive(func() {
		l.lifecycle.failure = nil
		l.retention.failWaiters(ErrChanged)
		if m.isOnDisk(l) {
			l.loader.discard(disposal, func() {})
		}
	})
	l.lifecycle.runExclusive(func() {
		m.points.freeSlot(l)
		if l.lifecycle.failure != nil {
			m.env.Log.Warn("could not remove a log, and will try again at the next start", "error", l.lifecycle.failure)
		}
		if m.logs[p] == l {
			delete(m.logs, p)
			m.sorted = nil
			if !l.entry.Discarded && len(l.frames.live()) == 0 {
				delete(m.checkpointer.entries, p)
			}
		}
	})
}

// Close waits for all work, syncs every log, and saves the checkpoint. Its error
// is nil only if all that any run has written is synced.
func (m *Manager) Close(done func(err error)) {
	m.closing = true
	m.tasks.stop()
	stopTimer(&m.checkpointer.timer)
	stopTimer(&m.space.timer)

	var open countdown.Counter
	open.Add(len(m.logs))
	closed := func(err error) {
		m.noteUnclean(err)
		if open.Done() {
			m.cache.Stop()
			m.writeAhead.close(func(err error) { m.points.close(func() { done(cmp.Or(m.unclean, err)) }) })
		}
	}
	for _, l := range m.sortedLogs() {
		l.lifecycle.close(closed)
	}
	m.syncUnopenedLogs(closed)
}

func (m *Manager) noteUnclean(err error) { m.unclean = cmp.Or(m.unclean, err) }

// syncUnopenedLogs syncs what an earlier run may have left in logs that this one never opened. That
// includes their frames, since an operator may take the folder for whole without them after any clean stop.
func (m *Manager) syncUnopenedLogs(done func(error)) {
	var unopened []ids.Partition
	var dirs []string
	file, refs := m.writeAhead.File, map[string][]wal.Ref{}
	for _, p := range slices.SortedFunc(maps.Keys(m.dirs), ids.Partition.Compare) {
		if dir := m.dirs[p]; m.logs[p] == nil {
			unopened, dirs, refs[dir] = append(unopened, p), append(dirs, dir), m.writeAhead.Refs(p)
		}
	}
	m.runJob(func(d segment.Dir) error {
		for _, d.Path = range dirs {
			if err := file.ReplayAndSync(d, refs[d.Path]); err != nil {
				return err
			}
			found, err := d.List()
			if err != nil {
				return err
			}
			if found.Unsettled {
				return fmt.Errorf("%s has not been recovered since a sync failed or a cut was interrupted", d.Path)
			}
			if len(found.Segments) == 0 {
				continue
			}
			if err := d.SyncUnsealed(found); err != nil {
				return err
			}
		}
		return nil
	}, func(err error) {
		if err == nil {
			for _, p := range unopened {
				m.writeAhead.Release(p, MaxOffset)
			}
		}
		done(err)
	})
}

// sortedLogs lists the logs in a fixed order, so that map order reaches no effect.
func (m *Manager) sortedLogs() []*Log {
	if m.sorted == nil {
		m.sorted = slices.SortedFunc(maps.Values(m.logs), func(a, b *Log) int { return a.partition.Compare(b.partition) })
	}
	return m.sorted
}

// runJob runs a job on the folder of all logs, and then done on the loop.
func (m *Manager) runJob(job func(root segment.Dir) error, done func(error)) {
	var err error
	m.env.Disk.Run(func(fs env.FS) { err = job(segment.Dir{FS: fs, Guard: m.guard, Path: datadir.LogsFolder}) }, func() { done(err) })
}
