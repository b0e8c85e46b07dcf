package replica

import (
	"maps"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/replication/replicafetch"
)

// fetcher is the replica fetcher for one leader's node: the link that all followers of that node
// share. It bundles their fetches and hands out the responses. What to fetch is in follower.go.
type fetcher struct {
	manager   *Manager
	address   string
	link      *peer.Link
	followers map[ids.Partition]*follower
	// waiting finds a follower by the correlation id of its fetch. A response to a fetch
	// that has been replaced, as all of an earlier leader epoch have, finds nobody.
	waiting           map[uint64]*follower
	lastCorrelationID uint64
	unsent            []replicafetch.Request
}

func (m *Manager) fetcherFor(leader ids.Node) *fetcher {
	if m.fetchers[leader] == nil {
		m.fetchers[leader] = &fetcher{manager: m, followers: map[ids.Partition]*follower{}, waiting: map[uint64]*follower{}}
		m.fetchers[leader].connect(m.Cluster.Image().Node(leader))
	}
	return m.fetchers[leader]
}

// updateFetchers reconnects to nodes that have come back at another address, and
// closes the links to those that were removed.
func (m *Manager) updateFetchers() {
	for _, id := range slices.Sorted(maps.Keys(m.fetchers)) {
		if node, fetcher := m.Cluster.Image().Node(id), m.fetchers[id]; node == nil {
			fetcher.link.Close()
			delete(m.fetchers, id)
		} else if node.PeerAddress != fetcher.address {
			fetcher.link.Close()
			fetcher.connect(node)
			fetcher.sendReadersBack()
		}
	}
}

func (f *fetcher) connect(to *meta.Node) {
	f.address, f.link = to.PeerAddress, f.manager.Hub.Connect(peer.Peer{Node: to.ID, Address: to.PeerAddress}, peer.Replication, f)
}

func (f *fetcher) add(follower *follower) { f.followers[follower.replica.id] = follower }

// remove cancels a follower's fetch, so that the leader stops counting it as fetching.
func (f *fetcher) remove(follower *follower) {
	p := follower.replica.id
	f.stopWaiting(follower)
	delete(f.followers, p)
	f.enqueue(replicafetch.Request{Topic: p.Topic, Index: p.Index})
}

// send sends a follower's fetch, in place of any that it has open.
func (f *fetcher) send(follower *follower, request replicafetch.Request) {
	f.stopWaiting(follower)
	f.lastCorrelationID++
	follower.correlationID, request.CorrelationID = f.lastCorrelationID, f.lastCorrelationID
	f.waiting[request.CorrelationID] = follower
	f.enqueue(request)
}

func (f *fetcher) stopWaiting(follower *follower) {
	delete(f.waiting, follower.correlationID)
	follower.correlationID = 0
}

// enqueue adds a request to this turn's message. While the link is down it is dropped, since Up fetches again.
func (f *fetcher) enqueue(request replicafetch.Request) {
	if !f.link.IsUp() {
		return
	}
	if f.unsent = append(f.unsent, request); len(f.unsent) == 1 {
		f.manager.Env.Clock.Soon(f.flush)
	}
}

func (f *fetcher) flush() {
	for requests := range slices.Chunk(f.unsent, replicafetch.MaxPerMessage) {
		f.link.Send(&replicafetch.Requests{BrokerEpoch: f.manager.BrokerEpoch, Partitions: requests})
	}
	f.unsent = f.unsent[:0]
}

// Received hands each response to the follower that waits for it.
func (f *fetcher) Received(_ *peer.Link, message any) {
	responses, ok := message.(*replicafetch.Responses)
	if !ok {
		return
	}
	for i := range responses.Partitions {
		response := &responses.Partitions[i]
		if follower := f.waiting[response.CorrelationID]; follower != nil {
			follower.handleFetchResponse(response, responses)
		}
	}
	responses.Release()
}

// Up has every follower fetch again, since the leader knows nothing of an earlier connection.
func (f *fetcher) Up(*peer.Link) {
	for _, p := range slices.SortedFunc(maps.Keys(f.followers), ids.Partition.Compare) {
		f.stopWaiting(f.followers[p])
		f.followers[p].maybeFetch()
	}
}

func (f *fetcher) Down(*peer.Link, bool) { f.sendReadersBack() }
