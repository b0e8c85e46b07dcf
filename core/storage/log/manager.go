package log

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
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
)

var markReplaced = guard.NewMark("log: the folder of all logs is not the one that the last run left")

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
	// rewriting bounds the logs that rewrite their unconfirmed bytes at a time.
	rewriting limit.Semaphore
	// rootSync makes the names of new logs' folders durable.
	rootSync sharedJob
	cache    *segment.Cache
	space    diskSpace
	tasks    backgroundTasks

	closing bool
	// unclean is why this run's shutdown cannot count as clean.
	unclean error
}

// NewManager returns a manager on which Load is to be called first.
func NewManager(e env.Env, g *guard.Guard, config *settings.Node) *Manager {
	m := &Manager{env: e, guard: g, config: config, logs: map[ids.Partition]*Log{}, dirs: map[ids.Partition]string{}}
	m.checkpointer.sharedJob = sharedJob{manager: m, prepare: m.checkpointer.prepareSave}
	m.checkpointer.entries = map[ids.Partition]*checkpoint.Entry{}
	m.points.sharedJob = sharedJob{manager: m, prepare: m.points.prepareSync}
	m.caching = cachingTopics{manager: m, topics: map[ids.Topic]*cachingTopic{}}
	m.rootSync = sharedJob{manager: m, prepare: func() func(segment.Dir) error { return segment.Dir.Sync }}
	m.rewriting.Capacity, m.Decompressors = maxRewriting, decompress.NewPool(e.Clock)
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

// StoredLog is a log that the disk holds, or is known to have held.
type StoredLog struct {
	Partition ids.Partition
	// Topic is the topic's name, if that is known.
	Topic string
}

// Load lists the logs that the disk holds, in order, and saves a first checkpoint that
// names this run. The run is the node's incarnation id: a random number, by which it will register.
func (m *Manager) Load(run uint64, done func(found []StoredLog, evidence Evidence, err error)) {
	job := loadJob{runID: run}
	m.runJob(job.run, func(err error) {
		if err != nil {
			done(nil, Evidence{}, err)
			return
		}
		m.dirs, m.points.file = job.dirs, job.pointsFile
		m.space.free, m.space.total = job.free, job.total
		m.checkpointer.entries, m.checkpointer.sequence = job.Logs, job.Sequence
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

// loadJob is the input and the result of the job that Load runs.
type loadJob struct {
	runID uint64

	checkpoint.Loaded
	dirs          map[ids.Partition]string
	pointsFile    env.File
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
	job.HasLogs = len(job.dirs) > 0
	setAside, _ := root.FS.List(root.Join(segment.SetAsideFolder)) // only to remind the operator
	job.timesSetAside = len(setAside)
	if job.free, job.total, err = root.FS.Space(); err != nil {
		return segment.WrapError("measuring", "the disk", err)
	}
	if job.pointsFile, err = checkpoint.OpenPoints(root.Parent()); err != nil {
		return err
	}
	// If this run registered before the checkpoint named it, the folder would later look like an older copy.
	if err = job.Save(root, job.RunsWith(job.runID)); err != nil && job.pointsFile != nil {
		job.pointsFile.Release()
	}
	return err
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

// SetRegistered says that the cluster has applied this run's registration, and with it
// the Evidence. Every log that the node is to hold must be opened in the same turn.
func (m *Manager) SetRegistered(epoch ids.BrokerEpoch) {
	c := &m.checkpointer
	c.runs, c.epoch = c.runs[len(c.runs)-1:], epoch
	m.caching.reported = true
	c.saveLater()
}

// Open opens a partition's log, which must not be open. One that has no folder
// yet is ready at once, and costs no I/O before its first append. Any other is
// recovered in a job, after which the watcher hears Changed or Failed.
func (m *Manager) Open(p ids.Partition, topic string, config *settings.Topic, w Watcher) *Log {
	removing := m.logs[p]
	if m.closing || removing != nil && !removing.closed {
		assert.Failf("the log of %s is opened twice, or after the log manager was closed", p)
	}
	l := m.newLog(p, topic)
	l.config, l.watcher = config, w
	m.caching.register(l)
	switch {
	case removing != nil:
		// The folder belongs to the old log until its removal has ended.
		l.inFlight++
		removing.runExclusive(l.endWait)
		l.runExclusive(l.open)
	case m.isOnDisk(l):
		l.runExclusive(l.open)
	default:
		l.installRecovered(recovery.Empty())
		l.serving = true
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
	l.syncer, l.retention, l.cleaner = syncer{log: l, dirIsDurable: hasDir && m.logs[p] == nil}, retention{log: l}, cleaner{log: l}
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
	if m.closing || l != nil && l.closed {
		return
	}
	if l == nil {
		l = m.newLog(p, "")
	}
	l.closed = true
	l.runExclusive(func() {
		l.failure = nil
		l.retention.failWaiters(ErrChanged)
		if m.isOnDisk(l) {
			l.discard(disposal, func() {})
		}
	})
	l.runExclusive(func() {
		m.points.freeSlot(l)
		if l.failure != nil {
			m.env.Log.Warn("could not remove a log, and will try again at the next start", "error", l.failure)
		}
		if m.logs[p] == l {
			delete(m.logs, p)
			m.sorted = nil
			if !l.entry.Discarded {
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
			m.checkpointer.request(func(err error) { m.points.close(func() { done(cmp.Or(m.unclean, err)) }) })
		}
	}
	for _, l := range m.sortedLogs() {
		l.close(closed)
	}
	m.syncUnopenedLogs(closed)
}

func (m *Manager) noteUnclean(err error) { m.unclean = cmp.Or(m.unclean, err) }

// syncUnopenedLogs syncs what an earlier run may have left in logs that this one never opened.
func (m *Manager) syncUnopenedLogs(done func(error)) {
	var dirs []string
	for p, dir := range m.dirs {
		if m.logs[p] == nil {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	m.runJob(func(d segment.Dir) error {
		for _, d.Path = range dirs {
			found, err := d.List()
			if err != nil {
				return err
			}
			if found.Unsettled {
				return fmt.Errorf("%s has not been recovered since a sync failed or a cut was interrupted", d.Path)
			}
			if err := d.SyncUnsealed(found); err != nil {
				return err
			}
		}
		return nil
	}, done)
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
