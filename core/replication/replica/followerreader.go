package replica

import (
	"container/list"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/storage/log"
)

// A follower copies records before they are committed, and the next leader may lack them. A
// consumer that was shown those would have acted on records that never were.
var followerShowsCommitted = guard.NewRule(79, "follower-shows-committed", "KIP-392")

var markReadersSentBack = guard.NewMark("replica: a follower sends its readers back to the leader")

// ConsumerReader is what a consumer's fetch reads from: a [Leader], which documents the methods, or a follower.
type ConsumerReader interface {
	Bounds() Bounds
	EndOffsetForEpoch(ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset)
	Read(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error))
	ReadNonEmpty(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error))
	CountBytesOut(bytes int)
	Watch(Watcher) *list.Element
	Unwatch(*list.Element)
}

// ConsumerReader is [Manager.Reader] for a consumer that can also read from a follower (KIP-392).
func (m *Manager) ConsumerReader(p ids.Partition, epoch ids.LeaderEpoch) (ConsumerReader, error) {
	leader, err := m.Leader(p, epoch)
	if err == nil {
		return leader, nil
	}
	r := m.replicas[p]
	if !errors.Is(err, kerr.NotLeaderForPartition) || r == nil || r.follower == nil || !r.follower.isReadable() {
		return nil, err
	}
	f := r.follower
	if f.reader == nil {
		f.reader = &followerReader{follower: f, readable: true, published: r.bounds()}
		if m.TrafficOf != nil {
			f.reader.traffic = m.TrafficOf(p.Topic)
		}
	}
	return f.reader, nil
}

// servesFromFollowers reports whether consumers may read from this node's followers.
func (m *Manager) servesFromFollowers() bool {
	return m.Settings.Rack != "" && m.Settings.ReplicaSelector == settings.RackAwareSelector
}

// isReadable reports whether a follower knows that it hears of each commit. One that is in the ISR has every
// committed record. But a node that is cut off, from the controller or the leader, may have left it unawares.
func (f *follower) isReadable() bool {
	r, m := f.replica, f.manager
	return m.servesFromFollowers() && r.follower == f && f.matchesLeader && r.online() && r.inISR(m.Self) && f.fetcher.link.IsUp() && !m.Cluster.CutOff()
}

// readableFrom is for [replicafetch.Request]. It leaves out what the leader knows as well: a change sends a
// new fetch, which the leader takes for a sign of health, so one on leaving the ISR would undo that at once.
func (f *follower) readableFrom() ids.Offset {
	if m := f.manager; !m.servesFromFollowers() || m.Cluster.CutOff() {
		return 0
	}
	return f.replica.log.LogStartOffset() + 1
}

// publishOffsets wakes the consumers that wait at a follower, if there is more to read or they have to leave.
func (f *follower) publishOffsets() {
	c := f.reader
	if c == nil {
		return
	}
	readable, bounds := f.isReadable(), c.published
	if readable {
		bounds = c.Bounds()
		bounds.LogEndOffset = 0 // consumers are not shown what lies above the high watermark
	} else if c.readable {
		f.manager.Guard.Cover(markReadersSentBack)
	}
	if readable != c.readable || bounds != c.published {
		c.readable, c.published = readable, bounds
		notifyWatchers(&c.watchers)
	}
}

// sendReadersBack follows the loss of the link to a leader.
func (f *fetcher) sendReadersBack() {
	if f.manager.servesFromFollowers() {
		for _, p := range slices.SortedFunc(maps.Keys(f.followers), ids.Partition.Compare) {
			f.followers[p].publishOffsets()
		}
	}
}

// followerReader is the view that consumers have of a follower, for one leader epoch. It shows what lies
// below the follower's own high watermark. The log keeps its producers' state as on a leader, so
// the last stable offset and the aborted transactions follow from that in the same way.
type followerReader struct {
	follower *follower
	traffic  *Traffic
	watchers list.List // of Watcher
	// readable and published are what the watchers last heard of.
	readable  bool
	published Bounds
}

func (c *followerReader) Resigned() bool { return !c.follower.isReadable() }

func (c *followerReader) Bounds() Bounds {
	bounds := c.follower.replica.bounds()
	if c.follower.manager.Guard.DisabledBySimulator(followerShowsCommitted) {
		bounds.HighWatermark = bounds.LogEndOffset
	}
	return bounds
}

func (c *followerReader) EndOffsetForEpoch(asked ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	return c.follower.replica.endOffsetForEpoch(c.follower.epoch, asked)
}

func (c *followerReader) Read(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	c.follower.replica.read(c, (*log.Log).Read, from, limit, maxBytes, atLeastOne, done)
}

func (c *followerReader) ReadNonEmpty(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	c.follower.replica.read(c, (*log.Log).ReadNonEmpty, from, limit, maxBytes, atLeastOne, done)
}

func (c *followerReader) CountBytesOut(bytes int) {
	if c.follower.manager.followerBytesOut += int64(bytes); c.traffic != nil {
		c.traffic.BytesOut += int64(bytes)
	}
}

func (c *followerReader) Watch(w Watcher) *list.Element { return c.watchers.PushBack(w) }
func (c *followerReader) Unwatch(watch *list.Element)   { c.watchers.Remove(watch) }

// FollowerBytesOut counts the bytes of records that consumers have read from this node's followers.
func (m *Manager) FollowerBytesOut() int64 { return m.followerBytesOut }
