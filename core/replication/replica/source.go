package replica

import (
	"maps"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
)

// source is the follower's end of a link to one leader node.
type source struct {
	set       *Manager
	address   string
	link      *peer.Link
	followers map[ids.Partition]*follower
	// waiting finds the follower that a reply is for. A reply to a request that
	// has been replaced, as all of an earlier epoch have, finds nobody.
	waiting map[uint64]*follower
	serial  uint64
	outbox  []position
}

func (s *Manager) sourceFor(node ids.Node) *source {
	if s.sources[node] == nil {
		s.sources[node] = &source{set: s, followers: map[ids.Partition]*follower{}, waiting: map[uint64]*follower{}}
		s.sources[node].connect(s.Cluster.Image().Node(node))
	}
	return s.sources[node]
}

// redirectSources follows nodes that have come back at another address, and
// lets go of those that were removed.
func (s *Manager) redirectSources() {
	for _, id := range slices.Sorted(maps.Keys(s.sources)) {
		if node, source := s.Cluster.Image().Node(id), s.sources[id]; node == nil {
			source.link.Close()
			delete(s.sources, id)
		} else if node.PeerAddress != source.address {
			source.link.Close()
			source.connect(node)
		}
	}
}

func (s *source) connect(to *meta.Node) {
	s.address, s.link = to.PeerAddress, s.set.Hub.Connect(peer.Peer{Node: to.ID, Address: to.PeerAddress}, peer.Replication, s)
}

// Up asks again for everything: the leader knows nothing of an earlier connection.
func (s *source) Up(*peer.Link) {
	for _, p := range slices.SortedFunc(maps.Keys(s.followers), ids.Partition.Compare) {
		s.settle(s.followers[p])
		s.followers[p].proceed()
	}
}

func (s *source) Down(*peer.Link, bool) {}

func (s *source) Received(_ *peer.Link, message any) {
	m, ok := message.(*replyMessage)
	if !ok {
		return
	}
	for i := range m.Replies {
		if f := s.waiting[m.Replies[i].Serial]; f != nil {
			f.received(&m.Replies[i], m)
		}
	}
	m.drop()
}

// request sends a follower's position, in place of any that it has out.
func (s *source) request(f *follower, at position) {
	s.settle(f)
	s.serial++
	f.serial, at.Serial, s.waiting[s.serial] = s.serial, s.serial, f
	s.post(at)
}

// settle stops waiting for a reply to the follower's request.
func (s *source) settle(f *follower) {
	delete(s.waiting, f.serial)
	f.serial = 0
}

func (s *source) remove(f *follower) {
	p := f.replica.id
	s.settle(f)
	delete(s.followers, p)
	s.post(position{Topic: p.Topic, Index: p.Index})
}

func (s *source) post(at position) {
	if !s.link.IsUp() {
		return
	}
	if s.outbox = append(s.outbox, at); len(s.outbox) == 1 {
		s.set.Env.Clock.Soon(s.flush)
	}
}

func (s *source) flush() {
	for positions := range slices.Chunk(s.outbox, maxPerMessage) {
		s.link.Send(&fetchMessage{BrokerEpoch: s.set.BrokerEpoch, Positions: positions})
	}
	s.outbox = s.outbox[:0]
}
