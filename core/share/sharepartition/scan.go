package sharepartition

import (
	"fmt"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/share/progress"
	"quipu/core/replication/replica"
	"quipu/core/share/inflight"
)

const (
	// The log is read ahead until twice the limit on locks are ready, or maxReadyBytes.
	maxReadyBytes = 16 << 20
	// With manyBehindKeys waiting for their keys, it is read on only if fewer than busyKeys are being worked on, or
	// none has been settled for a tick. Workers that have enough to do would otherwise pull a whole backlog into memory.
	manyBehindKeys, busyKeys = 32 << 10, 256
	// MaxPages bounds the stored records of one share-partition.
	MaxPages = 65_536
	// A share-partition with fewer than fewRecords in memory reads on, whatever the others take.
	fewRecords = 1024
	// removedLogInterval keeps steady removals from filling the node's log.
	removedLogInterval = 10 * time.Second
)

// A record that waits can be removed by retention or compaction. Nobody would ever acknowledge it, so its key would wait for ever.
var vanishedRecordsSettle = guard.NewRule(66, "vanished-records-settle", "apache/kafka#19010")

var (
	markRetained  = guard.NewMark("share: retention removed unsettled records")
	markCompacted = guard.NewMark("share: compaction removed records that were waiting")
	markPaused    = guard.NewMark("share: a share-partition has too many waiting records to read on")
)

// scanner feeds a share-partition with the records of its log, and notices those that leave it. One job runs at a time.
type scanner struct {
	*Partition
	seed uint64
	// next is the offset up to which every unsettled record is in memory.
	next     ids.Offset
	scanning bool
	retryAt  time.Duration
	// recordBytes is the mean size of the records last read.
	recordBytes int
	// paused says why the log is not read on, if a limit is the reason.
	paused     string
	pauseLogAt time.Duration

	// awaited is the ticket of a flush that deliveries wait for.
	awaited Ticket
	// logStart is the log start offset that was last acted on.
	logStart ids.Offset
	// compacted is the first dirty offset at the last look for compacted records. That look has got to
	// recheckFrom, of recheckTo. incomplete says that it had to pass over some.
	compacted, recheckFrom, recheckTo ids.Offset
	incomplete                        bool
	recheckAt                         time.Duration

	// removed is the count of removed offsets at the last flush, and unlogged how many the log has yet to tell of.
	removed, unlogged int64
	logAt             time.Duration
}

func (s *scanner) needsTick() bool {
	return s.unlogged > 0 || s.paused != "" || s.retryAt > s.now().Now
}

func (s *scanner) advance(now time.Duration) {
	if now >= s.logAt {
		s.logRemoved()
	}
	bounds := s.leader.Bounds()
	if bounds.LogStartOffset > s.logStart {
		s.removeBelow(bounds.LogStartOffset)
	}
	if s.scanning || now < s.retryAt || s.outdated() || s.maybeRecheck(now) {
		return
	}
	limit := bounds.ReadLimit(replica.ReadUncommitted)
	if s.readWith.ReadCommitted {
		limit = bounds.ReadLimit(replica.ReadCommitted)
	}
	if s.next >= limit {
		s.paused = ""
	} else if s.wantsMore(now) && s.hasRoom() {
		if s.next = s.progress.Next(s.next); s.next < limit {
			s.scan(s.next, limit, s.addFound)
		}
	}
}

func (s *scanner) wantsMore(now time.Duration) bool {
	c := s.records.Census()
	if s.next < s.progress.End() && s.progress.Head().Letters > int64(c.Letters+c.Storing) {
		return true // an earlier leader has left dead letters to write
	}
	busy := c.BehindKey >= manyBehindKeys && c.Ready+c.Acquired+c.Storing >= busyKeys && now-s.store.storedAt < tick
	return !busy && c.Ready < 2*s.settings.MaxRecordLocks && c.Ready*s.recordBytes < maxReadyBytes
}

// hasRoom reports whether more records may wait. If not, the partition does: nothing is forgotten to make room.
func (s *scanner) hasRoom() bool {
	node, size, grows := s.manager.node, s.records.Census().All, s.next >= s.progress.End()
	was := s.paused
	switch s.paused = ""; {
	case size >= node.SharePartitionMaxWaiting:
		s.paused = fmt.Sprintf("the records that wait have reached group.share.partition.max.waiting.records, %d", node.SharePartitionMaxWaiting)
	case size >= fewRecords && s.manager.records >= node.ShareMaxWaiting:
		s.paused = fmt.Sprintf("the records that wait on this node have reached group.share.max.waiting.records, %d", node.ShareMaxWaiting)
	case grows && s.progress.Pages() >= MaxPages:
		s.paused = fmt.Sprintf("the records that wait lie in %d stretches of the log, which is the limit", MaxPages)
	case grows && s.store.full && size >= fewRecords:
		s.paused = "the group's coordinator has reached group.coordinator.max.bytes"
	}
	if s.paused != "" && was == "" {
		s.manager.guard.Cover(markPaused)
		if now := s.now().Now; now >= s.pauseLogAt {
			s.pauseLogAt = now + time.Minute
			s.log.Warn("a share group reads no further in a partition until some of its records are settled", "cause", s.paused)
		}
	}
	return s.paused == ""
}

// scan runs one job, and gives what it has found in [from, next) to use.
func (s *scanner) scan(from, limit ids.Offset, use func(found []inflight.Record, from, next ids.Offset)) {
	s.scanning = true
	s.findRecords(from, limit, func(found []inflight.Record, next ids.Offset, err error) {
		s.scanning = false
		switch s.schedule(); {
		case s.Err() != nil:
		case err == nil:
			use(found, from, next)
		case from >= s.leader.Bounds().LogStartOffset:
			s.log.Warn("a share group cannot read its partition, and will try again", "offset", from, "error", err)
			s.retryAt = s.now().Now + tick
		}
	})
}

// compare goes through the unsettled offsets of [from, next) in order. It shows present each entry
// of found among them, with the range that it stands for, and absent the rest. Both may change the progress.
func (s *scanner) compare(found []inflight.Record, from, next ids.Offset, present func(inflight.Record, ids.Offset, progress.State), absent func(from, to ids.Offset)) {
	type part struct {
		progress.Range
		state progress.State
	}
	var parts []part
	for unsettled, state := range s.progress.Unsettled(from, next) {
		parts = append(parts, part{unsettled, state})
	}
	for _, p := range parts {
		for at := p.From; at < p.To; {
			for len(found) > 0 && endOf(found[0]) <= at {
				found = found[1:]
			}
			end := p.To
			if len(found) > 0 && found[0].Offset <= at {
				entry := found[0]
				end, entry.Offset = min(endOf(entry), end), at
				present(entry, end, p.state)
			} else {
				if len(found) > 0 {
					end = min(found[0].Offset, end)
				}
				absent(at, end)
			}
			at = end
		}
	}
}

func (s *scanner) addFound(found []inflight.Record, _, next ids.Offset) {
	now := s.now()
	s.compare(found, s.next, next, func(r inflight.Record, end ids.Offset, state progress.State) {
		if r.Key == notDelivered {
			s.progress.Set(r.Offset, end, progress.Settled)
		} else {
			s.records.Add(r, state, now)
		}
	}, s.settleAbsent)
	s.next = max(s.next, next) // retention may have passed it during the job
}

// settleAbsent settles offsets for which a scan has found no records. Where no compaction has been, an
// import has left them out, as the places of its source's markers and aborted records: nothing was removed.
func (s *scanner) settleAbsent(from, to ids.Offset) {
	if topic := s.leader.Settings(); topic.ImportSource != "" && !topic.Compact && from >= s.leader.Log().FirstDirtyOffset() {
		s.progress.Set(from, to, progress.Settled)
	} else {
		s.removeUnread(from, to)
	}
}

// removeUnread settles offsets whose records had left the log before they were read, so that their keys are unknown. Under
// order by key nothing is delivered until that is stored: the next leader may still have them, and deliver them out of order.
func (s *scanner) removeUnread(from, to ids.Offset) {
	if s.progress.Remove(from, to); s.readWith.OrderByKey {
		s.awaited = s.Ticket()
	}
}

// removeBelow settles what retention has removed, whether or not it had been read.
func (s *scanner) removeBelow(logStart ids.Offset) {
	if s.logStart = logStart; s.progress.Next(0) < logStart {
		s.manager.guard.Cover(markRetained)
		if s.manager.guard.Enabled(vanishedRecordsSettle) {
			s.records.RemoveBelow(logStart)
		}
		s.compare(nil, s.next, logStart, nil, s.removeUnread)
	}
	s.next = max(s.next, logStart)
}

// maybeRecheck reads the records in memory again after a compaction, to settle those that it has
// removed. Nothing else would find them before their time. It reports whether it has started a job.
func (s *scanner) maybeRecheck(now time.Duration) bool {
	if dirty := s.leader.Log().FirstDirtyOffset(); s.recheckFrom >= s.recheckTo && (dirty != s.compacted || s.incomplete) && now >= s.recheckAt {
		s.compacted, s.incomplete, s.recheckAt = dirty, false, now+tick
		s.recheckFrom, s.recheckTo = 0, min(dirty, s.next)
	}
	if s.recheckFrom >= s.recheckTo || s.manager.guard.DisabledBySimulator(vanishedRecordsSettle) {
		return false
	}
	if s.recheckFrom = s.progress.Next(max(s.recheckFrom, s.logStart)); s.recheckFrom >= s.recheckTo {
		return false
	}
	s.scan(s.recheckFrom, s.leader.HighWatermark(), func(found []inflight.Record, from, next ids.Offset) {
		var gone []progress.Range
		s.compare(found, from, min(next, s.recheckTo), func(inflight.Record, ids.Offset, progress.State) {}, func(from, to ids.Offset) {
			gone = append(gone, progress.Range{From: from, To: to})
		})
		if s.recheckFrom = next; len(gone) > 0 {
			s.manager.guard.Cover(markCompacted)
			s.incomplete = !s.records.Remove(gone) || s.incomplete
		}
	})
	return true
}

// noteRemoved takes the count of removed offsets that is about to be stored.
func (s *scanner) noteRemoved(total int64) {
	s.manager.usage.Removed += total - s.removed
	s.removed, s.unlogged = total, s.unlogged+total-s.removed
}

func (s *scanner) logRemoved() {
	if s.unlogged > 0 {
		s.log.Warn("retention or compaction removed records that a share group had not settled", "offsets", s.unlogged)
		s.unlogged, s.logAt = 0, s.now().Now+removedLogInterval
	}
}
