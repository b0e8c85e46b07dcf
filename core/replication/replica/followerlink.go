package replica

import (
	"maps"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/env"
	"quipu/core/replication/replicafetch"
)

const (
	// maxReadsPerLink bounds the disk reads in progress for one follower's node.
	maxReadsPerLink = 16
	// offsetUpdateDelay is how long a new high watermark waits for records to travel with.
	// A follower that has no consumers is in no hurry for it.
	offsetUpdateDelay = 50 * time.Millisecond
	// retryDelay is the pause before work that met a bad or full disk is tried again.
	retryDelay = 200 * time.Millisecond
)

// followerLink is the leader's end of the link from one follower's node. It keeps that node's latest
// fetch of each partition, and bundles the responses. What to respond is in followerfetch.go.
type followerLink struct {
	manager     *Manager
	link        *peer.Link
	node        ids.Node
	brokerEpoch ids.BrokerEpoch
	// fetches includes those of partitions that this node does not lead yet.
	fetches map[ids.Partition]*followerFetch

	readQueue       []*followerFetch // have records waiting, in order of arrival
	readsInProgress int
	offsetUpdates   []*followerFetch // are due the leader's offsets
	promptUpdates   []*followerFetch // are due them in this turn
	flushScheduled  bool

	// The message being filled.
	responses []replicafetch.Response
	sections  []env.Section
	bytes     int
}

// Accept takes a link from a follower's node. It replaces any earlier one, which
// may be from a process that has crashed.
func (m *Manager) Accept(link *peer.Link) peer.Receiver {
	if m.stopped {
		return nil
	}
	node := link.Remote().Node
	if old := m.followerLinks[node]; old != nil {
		old.close()
	}
	m.followerLinks[node] = &followerLink{manager: m, link: link, node: node, fetches: map[ids.Partition]*followerFetch{}}
	return m.followerLinks[node]
}

func (s *followerLink) Up(*peer.Link)         {}
func (s *followerLink) Down(*peer.Link, bool) { s.close() }
func (s *followerLink) Drained(*peer.Link)    { s.scheduleFlush() }

// Received passes each fetch to its partition's leader, in place of the one before.
func (s *followerLink) Received(_ *peer.Link, message any) {
	requests, ok := message.(*replicafetch.Requests)
	if !ok {
		return
	}
	s.brokerEpoch = requests.BrokerEpoch
	for _, request := range requests.Partitions {
		p := request.Partition()
		s.fetches[p].detach()
		r := s.manager.replicas[p]
		leadsHere := r != nil && r.leader != nil
		if request.CorrelationID == 0 {
			if delete(s.fetches, p); leadsHere {
				r.leader.reevaluate()
			}
			continue
		}
		fetch := &followerFetch{Request: request, link: s}
		if s.fetches[p] = fetch; leadsHere {
			r.leader.handleFetch(fetch)
		}
	}
}

func (s *followerLink) close() {
	s.link.Close()
	delete(s.manager.followerLinks, s.node)
	for _, p := range slices.SortedFunc(maps.Keys(s.fetches), ids.Partition.Compare) {
		fetch := s.fetches[p]
		if leader := fetch.leader; leader != nil {
			fetch.detach()
			leader.cleanup.recordDisconnect(fetch.index)
			leader.reevaluate() // the high watermark may have been waiting for the follower to join
		}
	}
	clear(s.fetches)
}

func (s *followerLink) queueRead(fetch *followerFetch) {
	s.readQueue = append(s.readQueue, fetch)
	s.scheduleFlush()
}

func (s *followerLink) beginRead() { s.readsInProgress++ }

func (s *followerLink) endRead() {
	s.readsInProgress--
	s.scheduleFlush()
}

func (s *followerLink) queueOffsetUpdate(fetch *followerFetch) {
	if s.offsetUpdates = append(s.offsetUpdates, fetch); len(s.offsetUpdates) == 1 {
		s.manager.Env.Clock.After(offsetUpdateDelay, s.sendOffsetUpdates)
	}
}

func (s *followerLink) sendOffsetUpdates() {
	for _, fetch := range s.offsetUpdates {
		fetch.offsetUpdateDue = false
		if fetch.leader != nil && !fetch.answering {
			s.respond(fetch.offsetsResponse())
		}
	}
	s.offsetUpdates = nil
}

// respond adds a response, and its records if it has any, to the next message.
func (s *followerLink) respond(response replicafetch.Response, records ...env.Section) {
	s.responses, s.sections = append(s.responses, response), append(s.sections, records...)
	s.bytes += response.RecordBytes
	if response.Reset != nil {
		s.bytes += len(response.Reset.Snapshot)
	}
	if s.bytes >= replicafetch.FullMessageBytes || len(s.responses) >= replicafetch.MaxPerMessage {
		s.sendMessage()
	}
	s.scheduleFlush()
}

func (s *followerLink) scheduleFlush() {
	if !s.flushScheduled {
		s.flushScheduled = true
		s.manager.Env.Clock.Soon(s.flush)
	}
}

// flush answers the fetches that have records, as fast as the disk and the link allow.
func (s *followerLink) flush() {
	for len(s.readQueue) > 0 && s.readsInProgress < maxReadsPerLink && !s.link.Congested() {
		fetch := s.readQueue[0]
		s.readQueue[0] = nil
		s.readQueue = s.readQueue[1:]
		if fetch.leader != nil {
			fetch.readAndRespond()
		}
	}
	s.sendPromptUpdates()
	s.sendMessage()
	s.flushScheduled = false
}

func (s *followerLink) sendMessage() {
	if len(s.responses) > 0 {
		s.link.Send(&replicafetch.Responses{Partitions: s.responses}, s.sections...)
		clear(s.sections)
		s.responses, s.sections, s.bytes = s.responses[:0], s.sections[:0], 0
	}
}
