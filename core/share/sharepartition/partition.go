package sharepartition

import (
	"container/list"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/settings"
	"quipu/core/coordinator/share"
	"quipu/core/coordinator/share/progress"
	"quipu/core/env"
	"quipu/core/replication/replica"
	"quipu/core/share/inflight"
)

const (
	// idleTime is how long a share-partition stays in memory without a session.
	idleTime = time.Minute
	// tick is how often one with unsettled records looks for compaction, changed settings and jumps of the clock.
	tick = time.Second
)

// ErrFenced ends a share-partition whose state has been loaded again, reset or deleted. Its node may well still lead.
var ErrFenced = apierr.New(kerr.NotLeaderForPartition, "the share-partition's state has been loaded by another leader, reset or deleted")

var markRebuilt = guard.NewMark("share: a share-partition reads its records again under new settings")

// Partition is one share-partition, for one leader epoch at most. It belongs on the loop.
type Partition struct {
	manager *Manager
	key
	leader *replica.Leader
	watch  *list.Element
	log    *slog.Logger
	// err says why it has ended.
	err error

	// settings are the group's, and readWith those under which records was filled.
	settings, readWith *settings.Share

	// progress and records are nil until it is loaded.
	progress *progress.Map
	records  *inflight.Records
	// counted is its part of the manager's count of records.
	counted int
	store   store
	scanner scanner
	letters letterWriter

	// watchers is in the order in which they last got records.
	watchers  list.List
	idleSince time.Duration
	scheduled bool
	timer     env.Timer
	timerAt   time.Duration
}

func start(m *Manager, k key, leader *replica.Leader) *Partition {
	p := &Partition{manager: m, key: k, leader: leader, idleSince: m.env.Clock.Now()}
	p.log = m.env.Log.With("group", k.group, "topic", leader.Topic(), "partition", k.partition.Index)
	p.store.Partition, p.scanner.Partition, p.letters.Partition = p, p, p
	p.watch = leader.Watch(p)
	p.store.load()
	p.schedule()
	return p
}

func (p *Partition) now() inflight.Time {
	return inflight.Time{Wall: p.manager.env.Clock.Wall(), Now: p.manager.env.Clock.Now()}
}

// Err is the API error with which the share-partition has ended, or nil. After it only Unwatch and Holding may be called.
func (p *Partition) Err() error {
	if p.err == nil && p.leader.Resigned() {
		return kerr.NotLeaderForPartition
	}
	return p.err
}

// Watch has w told whenever there may be more to acquire, or the share-partition has ended. It stays in memory while it is watched.
func (p *Partition) Watch(w replica.Watcher) *list.Element { return p.watchers.PushBack(w) }

// Unwatch removes a watcher.
func (p *Partition) Unwatch(watch *list.Element) {
	if p.watchers.Remove(watch); p.watchers.Len() == 0 {
		p.idleSince = p.manager.env.Clock.Now()
		p.schedule()
	}
}

// PartitionChanged implements [replica.Watcher].
func (p *Partition) PartitionChanged() { p.schedule() }

// schedule has advance run at the end of this turn of the loop.
func (p *Partition) schedule() {
	if !p.scheduled && p.err == nil {
		p.scheduled = true
		p.manager.env.Clock.Soon(p.advance)
	}
}

// advance starts all that the events since its last run have made due.
func (p *Partition) advance() {
	p.scheduled = false
	now, idle := p.now(), p.watchers.Len() == 0 && (p.records == nil || !p.hasWork())
	if idle && now.Now >= p.idleSince+idleTime {
		p.close(ErrFenced)
	}
	if err := p.Err(); err != nil {
		p.close(err)
		return
	}
	next := idleTime
	if p.records != nil {
		p.refreshSettings()
		p.maybeRebuild()
		p.records.Advance(now)
		p.scanner.advance(now.Now)
		p.letters.advance(now)
		p.store.advance(now)
		size := p.records.Census().All
		p.manager.records, p.counted = p.manager.records+size-p.counted, size
		if size > 0 || p.scanner.needsTick() {
			next = min(p.records.NextAdvance(now, tick), p.letters.nextAdvance(now.Now))
		}
	}
	if next < idleTime || p.watchers.Len() == 0 {
		p.advanceAfter(next)
	}
	p.notifyWatchers()
}

// hasWork reports whether something would be left undone if the share-partition went now.
func (p *Partition) hasWork() bool {
	c := p.records.Census()
	return c.Acquired+c.Storing+c.Letters > 0 || p.store.writing()
}

// advanceAfter makes sure that advance runs within the time given.
func (p *Partition) advanceAfter(d time.Duration) {
	clock := p.manager.env.Clock
	if p.timer != nil {
		if p.timerAt <= clock.Now()+d {
			return
		}
		p.timer.Stop()
	}
	p.timerAt, p.timer = clock.Now()+d, clock.After(d, func() {
		p.timer = nil
		p.schedule()
	})
}

func (p *Partition) notifyWatchers() {
	for watch := p.watchers.Front(); watch != nil; watch = watch.Next() {
		watch.Value.(replica.Watcher).PartitionChanged()
	}
}

func (p *Partition) refreshSettings() {
	if p.settings = p.manager.Settings(p.group); p.records != nil {
		p.records.Settings = p.settings
	}
}

// outdated reports that the records were read under another ordering or isolation level than the group has now.
func (p *Partition) outdated() bool {
	return p.settings.OrderByKey != p.readWith.OrderByKey || p.settings.ReadCommitted != p.readWith.ReadCommitted
}

// maybeRebuild reads the records of an outdated share-partition again. It waits until no member holds
// any, since a lock would be forgotten. Nothing is delivered meanwhile.
func (p *Partition) maybeRebuild() {
	if c := p.records.Census(); p.outdated() && c.Acquired+c.Storing == 0 && !p.progress.Dirty() && !p.scanner.scanning && !p.letters.trying {
		p.manager.guard.Cover(markRebuilt)
		p.beginReading()
	}
}

// beginReading starts with no records in memory, at the first that is not settled.
func (p *Partition) beginReading() {
	p.refreshSettings()
	p.records, p.readWith = inflight.New(p.settings, p.manager.guard, p.progress, &p.manager.usage.Counts), p.settings
	p.scanner = scanner{Partition: p, seed: p.manager.env.Rand.Uint64(), removed: p.progress.Head().Removed, unlogged: p.scanner.unlogged}
	p.letters = letterWriter{Partition: p}
	p.schedule()
}

// close drops all that is in memory. What was not yet stored is lost, and those who wait for it get the error.
func (p *Partition) close(err error) {
	if p.err != nil {
		return
	}
	if p.err = err; p.manager.partitions[p.key] == p {
		delete(p.manager.partitions, p.key)
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	p.leader.Unwatch(p.watch)
	p.manager.records -= p.counted
	p.scanner.logRemoved()
	p.records, p.progress = nil, nil
	p.notifyWatchers()
	p.store.failWaiters(err)
}

// Acknowledge applies a member's acknowledgements, which have passed [inflight.Validate]. It calls done,
// now or later: with nil once they are committed, or with an API error. Only [inflight.Records.Acknowledge]'s errors mean that nothing changed.
func (p *Partition) Acknowledge(member string, acks []inflight.Acknowledgement, closing bool, done func(error)) {
	if p.records == nil {
		done(ErrNotHeld)
		return
	}
	p.refreshSettings()
	p.schedule()
	if err := p.records.Acknowledge(member, acks, closing, p.now()); err != nil {
		done(err)
		return
	}
	p.store.whenStored(done)
}

// ErrNotHeld answers an acknowledgement in a partition where its member holds nothing.
var ErrNotHeld = apierr.New(kerr.InvalidRecordState, "the member holds no records of this partition on this leader")

// ReleaseAll ends the deliveries of all that a member holds, because its session has closed.
func (p *Partition) ReleaseAll(member string) {
	if p.Holding(member).Records > 0 {
		p.records.ReleaseAll(member)
		p.schedule()
	}
}

// Holding tells what a member holds.
func (p *Partition) Holding(member string) inflight.Holding {
	if p.records == nil {
		return inflight.Holding{}
	}
	return p.records.Holding(member)
}

// Acquirable is how many records could be acquired now, and about how many bytes they have.
func (p *Partition) Acquirable() (records, bytes int) {
	if p.records == nil || p.outdated() || p.store.stored < p.scanner.awaited {
		return 0, 0
	}
	records = p.records.Acquirable()
	return records, records * max(p.scanner.recordBytes, 1)
}

// NextIsIsolated is [inflight.Records.NextIsIsolated].
func (p *Partition) NextIsIsolated() bool {
	records, _ := p.Acquirable()
	return records > 0 && p.records.NextIsIsolated()
}

// Busy reports that the share-partition has yet to find out what there is to deliver.
func (p *Partition) Busy() bool {
	return p.records == nil || p.scanner.scanning || p.scheduled || p.store.stored < p.scanner.awaited
}

// Congested reports that some records wait for others to be acknowledged.
func (p *Partition) Congested() bool {
	if p.records == nil {
		return false
	}
	c := p.records.Census()
	return c.Ready+c.BehindKey > 0
}

func (p *Partition) describe(into *share.Status) {
	if p.records != nil {
		c := p.records.Census()
		into.InFlight, into.Delayed, into.BackingOff, into.BehindKey, into.Letters = c.Acquired, c.Delayed, c.BackingOff, c.BehindKey, c.Letters
		into.LetterProblem, into.Paused = p.letters.problem, p.scanner.paused
	}
}
