package replica

import (
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
)

// PreferredReadReplica names a follower in a consumer's rack that can serve it from an offset, or gives ids.NoNode
// if the leader should (KIP-392). It asks of a follower all that the follower will ask of itself, or the two would
// send the consumer back and forth. Of several it takes the first in the assignment, which spreads partitions evenly.
func (l *Leader) PreferredReadReplica(rack string, offset ids.Offset, reachable func(*meta.Node) bool) ids.Node {
	m := l.manager
	if rack == "" || rack == m.Settings.Rack || m.Settings.ReplicaSelector != settings.RackAwareSelector {
		return ids.NoNode
	}
	state := l.isrState()
	for i, fetch := range l.fetches {
		f := &l.followers[i]
		if fetch == nil || fetch.ReadableFrom == 0 || offset < fetch.ReadableFrom-1 || offset > f.DurableEndOffset || !state.InISR(f.Node) || !state.BelongsInISR(f) {
			continue
		}
		if node := m.Cluster.Image().Node(f.Node); node.Available() && node.Rack == rack && node.Epoch == f.BrokerEpoch && reachable(node) {
			fetch.sendHighWatermarkSoon() // to be there before the consumer is
			return f.Node
		}
	}
	return ids.NoNode
}

// sendHighWatermarkSoon has the follower told of a new high watermark in this turn of the loop. Its consumers
// wait for that, so a read from a follower lags one from the leader by a single message.
func (f *followerFetch) sendHighWatermarkSoon() {
	if link := f.link; !f.answering && f.leader.sentHighWatermarks[f.index] != f.leader.HighWatermark() {
		link.promptUpdates = append(link.promptUpdates, f)
		f.leader.sentHighWatermarks[f.index] = f.leader.HighWatermark()
		link.scheduleFlush()
	}
}

func (s *followerLink) sendPromptUpdates() {
	for _, fetch := range s.promptUpdates {
		switch l := fetch.leader; {
		case l == nil:
		case fetch.answering: // the records may be long in coming, or have left without it
			l.sentHighWatermarks[fetch.index] = ids.NoOffset
		default:
			s.respond(fetch.offsetsResponse())
		}
	}
	clear(s.promptUpdates)
	s.promptUpdates = s.promptUpdates[:0]
}
