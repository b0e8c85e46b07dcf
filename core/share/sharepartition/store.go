package sharepartition

import (
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/share"
	"quipu/core/coordinator/share/progress"
	"quipu/core/delivery"
	"quipu/core/share/inflight"
	"quipu/core/storage/log"
)

const (
	// callTimeout is how long the coordinator has to answer, before it is asked again.
	callTimeout = 3 * time.Second
	// The wait after a failed call doubles from the first of these to the second.
	firstRetryDelay, maxRetryDelay = 5 * time.Millisecond, 500 * time.Millisecond
	// confirmInterval is how often a share-partition that is fetched from, and has nothing to deliver, asks whether it has been reset.
	confirmInterval = 5 * time.Second
)

// An acknowledgement that is answered before it is committed is lost in a failover, and finished work is delivered again.
var storeEveryAccept = guard.NewRule(65, "store-every-accept", "apache/pulsar#25540")

var (
	markLoaded    = guard.NewMark("share: a leader loads the state of an earlier one")
	markFenced    = guard.NewMark("share: a share-partition finds that it has been fenced")
	markRetried   = guard.NewMark("share: a write of a share-partition's state is sent again")
	markTruncated = guard.NewMark("share: the state goes past the leader's log, and is cut")
)

// Ticket stands for a moment. See the package's description.
type Ticket uint64

// store is a share-partition's link to its group's coordinator. One write is in flight at a time, and what
// changes meanwhile forms the next. A write that fails is sent again, for as long as the share-partition lasts.
type store struct {
	*Partition
	token, sequence uint64
	// sent is the ticket of the last request, and confirmed the highest that has succeeded, at confirmedAt.
	sent, confirmed Ticket
	confirmedAt     time.Duration
	// confirming is the ticket of the Confirm in flight, or 0, and wanted the highest that was asked for.
	confirming, wanted Ticket

	// updates are those of the last flush that are not yet stored, and flushed those who wait for them.
	updates []progress.Update
	flushed []func(error)
	// waiters wait for the next flush.
	waiters []func(error)
	// stored is the ticket of the last flush that was committed, at storedAt.
	stored   Ticket
	storedAt time.Duration
	// full says that the coordinator is short of memory.
	full bool
}

// Ticket gives a ticket for the present moment.
func (p *Partition) Ticket() Ticket { return p.store.sent + 1 }

// Confirmed reports whether the state was still this share-partition's at some time after the ticket was taken.
func (p *Partition) Confirmed(t Ticket) bool { return p.store.confirmed >= t }

// Confirm sees to it that a ticket is confirmed, or the share-partition ends. The watchers hear of either.
func (p *Partition) Confirm(t Ticket) {
	if t > max(p.store.wanted, p.store.confirmed) {
		p.store.wanted = t
		p.schedule()
	}
}

// ConfirmSometimes is Confirm, unless that was done lately.
func (p *Partition) ConfirmSometimes(t Ticket) {
	if p.manager.env.Clock.Now()-p.store.confirmedAt > confirmInterval {
		p.Confirm(t)
	}
}

// call sends a request until it succeeds or the share-partition ends. It calls done only for success.
func (s *store) call(request share.Request, done func(*share.Response)) {
	request.Group, request.Partition, request.Token = s.group, s.partition, s.token
	delay := firstRetryDelay
	var try func()
	try = func() {
		if s.Err() != nil {
			return
		}
		s.manager.peers.CallCoordinator(request, callTimeout, func(response *share.Response, err error) {
			switch {
			case s.Err() != nil:
			case err == nil:
				s.full = response.Full
				done(response)
				s.schedule()
			case errors.Is(err, kerr.FencedStateEpoch):
				s.manager.guard.Cover(markFenced)
				s.close(ErrFenced)
			case errors.Is(err, kerr.FencedLeaderEpoch):
				s.close(kerr.NotLeaderForPartition)
			case errors.Is(err, kerr.GroupIDNotFound): // the codes of these two are ones that clients go on after
				s.close(apierr.New(kerr.UnknownTopicOrPartition, "%v", err))
			case errors.Is(err, kerr.PolicyViolation):
				s.close(apierr.New(kerr.KafkaStorageError, "%v", err))
			default:
				if request.Kind == share.Write {
					s.manager.guard.Cover(markRetried)
				}
				s.manager.env.Clock.After(delay, try)
				delay = min(2*delay, maxRetryDelay)
			}
		})
	}
	try()
}

func (s *store) confirm(t Ticket) {
	s.confirmed, s.confirmedAt = max(s.confirmed, t), s.manager.env.Clock.Now()
}

// load gets the state from the coordinator, which fences whoever had it before.
func (s *store) load() {
	s.sent++
	s.call(share.Request{Kind: share.Load, LeaderEpoch: s.leader.Epoch()}, func(response *share.Response) {
		if s.token = response.Token; response.State == nil || response.State.Head.End < 0 {
			s.initialize()
			return
		}
		stored, err := progress.Restore(*response.State)
		if err != nil {
			s.log.Error("a share group's state cannot be read: reset the group's offset in this partition", "error", err)
			s.close(apierr.New(kerr.KafkaStorageError, "%v", err))
			return
		}
		s.manager.guard.Cover(markLoaded)
		s.progress = stored
		s.truncateToLog(response.WrittenEpoch)
		s.confirm(s.sent)
		s.beginReading()
	})
}

// truncateToLog forgets the offsets at which an election with loss has put, or will put, other records (KIP-320).
// Those would otherwise count as accepted.
func (s *store) truncateToLog(written ids.LeaderEpoch) {
	end := s.leader.Log().NextOffset()
	if _, epochEnd := s.leader.EndOffsetForEpoch(written); epochEnd != ids.NoOffset {
		end = min(end, epochEnd)
	}
	if end < s.progress.End() {
		s.manager.guard.Cover(markTruncated)
		s.log.Warn("a share group had got further than this leader's log goes, and goes on from its end", "offset", end, "was", s.progress.End())
		s.progress.Truncate(end)
	}
}

// initialize starts a group that is new to the partition, by its share.auto.offset.reset. It first catches up with the
// metadata, or a setting that was made just before the group's first fetch could be missed, and records skipped.
func (s *store) initialize() {
	again := func() { s.manager.env.Clock.After(maxRetryDelay/10, s.initialize) }
	if s.Err() != nil {
		return
	}
	s.leader.ConfirmLeadership(func(err error) {
		if s.Err() != nil {
			return
		}
		if err != nil || !s.leader.HighWatermarkIsCurrent() {
			again()
			return
		}
		s.refreshSettings()
		switch bounds, reset := s.leader.Bounds(), s.settings.OffsetReset; {
		// A replay topic is written before the group first fetches from it, so any later start would lose replays.
		case reset.Earliest, strings.HasPrefix(s.leader.Topic(), delivery.ReplayPrefix(s.group)):
			s.startAt(bounds.LogStartOffset)
		case !reset.ByDuration:
			s.startAt(bounds.HighWatermark)
		default:
			s.leader.Log().OffsetForTimestamp(max(s.now().Wall-reset.Duration.Milliseconds(), 0), bounds.HighWatermark, func(found log.TimestampAndOffset, err error) {
				switch {
				case err != nil || s.Err() != nil:
					again()
				case found.Offset == ids.NoOffset:
					s.startAt(bounds.HighWatermark)
				default:
					s.startAt(found.Offset)
				}
			})
		}
	})
}

// startAt stores the first offset before any record is delivered, so that the next leader does not choose a later one.
func (s *store) startAt(offset ids.Offset) {
	first := progress.Update{Head: progress.StartingAt(offset)}
	s.write([]progress.Update{first}, func() {
		s.progress, _ = progress.Restore(first) // it has no pages to be wrong
		s.beginReading()
	})
}

// write stores updates, one after another.
func (s *store) write(updates []progress.Update, done func()) {
	s.sent++
	s.updates = updates
	ticket := s.sent
	var next func()
	next = func() {
		if len(s.updates) == 0 {
			s.updates, s.stored, s.storedAt = nil, ticket, s.manager.env.Clock.Now()
			s.confirm(ticket)
			done()
			return
		}
		s.sequence++
		s.call(share.Request{Kind: share.Write, Sequence: s.sequence, Update: &s.updates[0]}, func(*share.Response) {
			s.updates = s.updates[1:]
			next()
		})
	}
	next()
}

func (s *store) writing() bool { return len(s.updates) > 0 }

// whenStored calls done once all changes so far are committed. It takes a write even if there are
// none, as after a renewal, since only that shows that the share-partition has not been fenced.
func (s *store) whenStored(done func(error)) {
	if s.manager.guard.DisabledBySimulator(storeEveryAccept) {
		done(nil)
		return
	}
	s.waiters = append(s.waiters, done)
}

// advance sends the next write and the next Confirm, if they are needed and the last have been answered.
func (s *store) advance(now inflight.Time) {
	covered := s.confirmed
	if !s.writing() && (s.progress.Dirty() || len(s.waiters) > 0) {
		s.flush(now)
		covered = s.sent
	}
	if s.confirming == 0 && s.wanted > covered {
		s.sent++
		s.confirming = s.sent
		s.call(share.Request{Kind: share.Confirm}, func(*share.Response) {
			s.confirm(s.confirming)
			s.confirming = 0
		})
	}
}

func (s *store) flush(now inflight.Time) {
	updates, records := s.progress.Flush(), s.records
	s.flushed, s.waiters = s.waiters, nil
	s.scanner.noteRemoved(updates[0].Head.Removed)
	changes := records.TakeChanges(now)
	s.write(updates, func() {
		records.Stored(changes, s.now())
		flushed := s.flushed
		s.flushed = nil
		for _, done := range flushed {
			done(nil)
		}
	})
}

func (s *store) failWaiters(err error) {
	waiters := append(s.flushed, s.waiters...)
	s.flushed, s.waiters = nil, nil
	for _, done := range waiters {
		done(err)
	}
}
