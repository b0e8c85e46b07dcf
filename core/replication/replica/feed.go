package replica

import (
	"maps"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/env"
	"quipu/core/storage/log"
)

const (
	// maxFeedReads bounds the disk reads in progress for one follower node.
	maxFeedReads = 16
	// reminderDelay is how long a new watermark waits for records to travel with.
	// Followers serve no readers, so they are in no hurry for it.
	reminderDelay = 50 * time.Millisecond
	// retryDelay is the pause before work that met a bad or full disk is tried again.
	retryDelay = 200 * time.Millisecond
)

// feed is the leader's end of a link from one follower node.
type feed struct {
	set         *Manager
	link        *peer.Link
	node        ids.Node
	brokerEpoch ids.BrokerEpoch
	fetches     map[ids.Partition]*fetch

	ready     []*fetch // have records waiting, in order of arrival
	reads     int
	reminders []*fetch
	flushDue  bool

	// The message being filled.
	replies  []reply
	sections []env.Section
	bytes    int
}

// Accept takes a link from a follower node. It replaces any earlier one, which
// may be from a run that has crashed.
func (s *Manager) Accept(link *peer.Link) peer.Receiver {
	if s.stopped {
		return nil
	}
	node := link.Remote().Node
	if old := s.feeds[node]; old != nil {
		old.close()
	}
	s.feeds[node] = &feed{set: s, link: link, node: node, fetches: map[ids.Partition]*fetch{}}
	return s.feeds[node]
}

func (f *feed) Up(*peer.Link)         {}
func (f *feed) Down(*peer.Link, bool) { f.close() }
func (f *feed) Drained(*peer.Link)    { f.flushSoon() }

func (f *feed) close() {
	f.link.Close()
	delete(f.set.feeds, f.node)
	for _, p := range slices.SortedFunc(maps.Keys(f.fetches), ids.Partition.Compare) {
		leader := f.fetches[p].leader
		f.fetches[p].withdraw()
		if leader != nil {
			leader.cleaning.lost(f.node)
			leader.review() // the watermark may have been waiting for it to join
		}
	}
	clear(f.fetches)
}

func (f *feed) Received(_ *peer.Link, message any) {
	m, ok := message.(*fetchMessage)
	if !ok {
		return
	}
	f.brokerEpoch = m.BrokerEpoch
	for _, at := range m.Positions {
		p := at.partition()
		if old := f.fetches[p]; old != nil {
			old.withdraw()
		}
		r := f.set.replicas[p]
		if at.Serial == 0 {
			if delete(f.fetches, p); r != nil && r.leader != nil {
				r.leader.review()
			}
			continue
		}
		fetch := &fetch{position: at, feed: f}
		if f.fetches[p] = fetch; r != nil && r.leader != nil {
			r.leader.handleFetch(fetch)
		}
	}
}

func (f *feed) queue(fetch *fetch) {
	f.ready = append(f.ready, fetch)
	f.flushSoon()
}

func (f *feed) remind(fetch *fetch) {
	if f.reminders = append(f.reminders, fetch); len(f.reminders) == 1 {
		f.set.Env.Clock.After(reminderDelay, f.sendReminders)
	}
}

func (f *feed) sendReminders() {
	for _, fetch := range f.reminders {
		fetch.reminded = false
		if fetch.leader != nil && !fetch.busy {
			f.send(fetch.bounds())
		}
	}
	f.reminders = nil
}

// send adds a reply, and its records if it has any, to the next message.
func (f *feed) send(r reply, records ...env.Section) {
	f.replies, f.sections, f.bytes = append(f.replies, r), append(f.sections, records...), f.bytes+r.RecordBytes
	if r.StartOver != nil {
		f.bytes += len(r.StartOver.Snapshot)
	}
	if f.bytes >= fullMessageBytes || len(f.replies) >= maxPerMessage {
		f.sendMessage()
	}
	f.flushSoon()
}

func (f *feed) sendMessage() {
	if len(f.replies) > 0 {
		f.link.Send(&replyMessage{Replies: f.replies}, f.sections...)
		clear(f.sections)
		f.replies, f.sections, f.bytes = f.replies[:0], f.sections[:0], 0
	}
}

func (f *feed) flushSoon() {
	if !f.flushDue {
		f.flushDue = true
		f.set.Env.Clock.Soon(f.flush)
	}
}

// flush answers the fetches that have records, as fast as the link takes them.
func (f *feed) flush() {
	for len(f.ready) > 0 && f.reads < maxFeedReads && !f.link.Congested() {
		fetch := f.ready[0]
		f.ready[0] = nil
		f.ready = f.ready[1:]
		if fetch.leader != nil {
			f.read(fetch)
		}
	}
	f.sendMessage()
	f.flushDue = false
}

func (f *feed) read(fetch *fetch) {
	l := fetch.leader
	offered, now := l.end, f.set.Env.Clock.Now()
	if fetch.End < l.replica.log.OldestBaseOffset() {
		fetch.withdraw()
		l.cleaning.sendOrigin(fetch)
		return
	}
	maxBytes, booked := fetch.allowance()
	if maxBytes == 0 {
		return
	}
	f.reads++
	l.Read(fetch.End, offered, maxBytes, true, func(slice log.Slice, err error) {
		f.reads--
		if booked > 0 {
			f.set.sending.spend(slice.Section.Length - booked)
		}
		f.flushSoon()
		switch {
		case fetch.leader != l:
			slice.Discard()
		case err != nil || slice.Section.Length == 0:
			f.set.Env.Clock.After(retryDelay, func() { f.queue(fetch) })
		default:
			fetch.progress.offered, fetch.progress.offeredAt = offered, now
			f.send(fetch.records(slice), slice.Section)
		}
	})
}
