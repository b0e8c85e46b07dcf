package meta

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/core/env"
	"quipu/core/ids"
	"quipu/core/meta/image"
)

// gatheringTime is how long after its own start a node expects the other voters
// to be starting too, and holds back new topics so that they get their share.
const gatheringTime = 2 * time.Second

// session is this run's standing with the cluster.
type session struct {
	m     *Member
	epoch ids.BrokerEpoch
	// registeredAt is when the epoch was learnt.
	registeredAt time.Duration
	// replaces is the epoch named in the last registration sent, idle ticks ago.
	replaces ids.BrokerEpoch
	idle     int

	unfencing bool
	// gathering has the calls that wait for the voters.
	gathering []*gatherer
	// left is the callers of Leave that are still waiting.
	left []func()
}

type gatherer struct {
	timer env.Timer
	then  func()
}

func (s *session) registered() bool { return s.epoch != ids.NoBrokerEpoch }

// announce tells the controller that this run is here.
func (s *session) announce() {
	m, config := s.m, s.m.config
	if s.registered() {
		m.tell(nil)
		return
	}
	s.replaces, s.idle = m.image.EpochOf(config.Node), 0
	m.tell(&image.Record{Register: &image.Register{
		Node:     Node{ID: config.Node, Run: config.Run, ClientAddress: config.ClientAddress, PeerAddress: config.PeerAddress, Rack: config.Settings.Rack},
		Replaces: s.replaces, CleanEpoch: config.CleanEpoch, Level: config.level(),
		Runs: config.Holdings.Runs, Caching: config.Caching, HasLogs: config.Holdings.Logs,
	}})
}

func (s *session) tick() {
	if s.idle++; !s.registered() && s.idle >= firstRetryTicks {
		s.announce()
	}
	s.tryToLeave()
}

func (s *session) beat() {
	if !s.m.stopped {
		s.m.tell(nil)
		s.m.env.Clock.After(s.m.config.Settings.BrokerHeartbeatInterval, s.beat)
	}
}

// follow acts on a change among the nodes.
func (s *session) follow() error {
	m := s.m
	node := m.image.Node(m.config.Node)
	if node == nil && s.registered() {
		return ErrRemoved
	}
	if node == nil || node.Run != m.config.Run {
		if s.registered() {
			return fmt.Errorf("another process has registered as node %d, at %q: give each node its own --id and --data", node.ID, node.PeerAddress)
		}
		s.catchUp()
		return nil
	}
	if !s.registered() {
		s.epoch, s.registeredAt = node.Epoch, m.env.Clock.Now()
		m.quorum.Registered(s.epoch)
		s.beat()
		if own := m.image.Shared(m.config.Settings); !maps.Equal(own, m.image.Started) {
			m.env.Log.Warn("the controller was started with other values than this node, and its values count", "controller", m.image.Started, "here", own)
		}
	}
	if node.Fenced && !node.Stopping && !s.unfencing {
		m.env.Log.Warn("the controller lost touch with this node and fenced it; asking to come back")
		s.unfence()
	}
	if s.votersAreUp() {
		for _, g := range s.gathering {
			m.env.Clock.Soon(g.release)
		}
		s.gathering = nil
	}
	s.tryToLeave()
	return nil
}

// catchUp registers again if the last try named an epoch that is now known to
// be old. It waits for the end of the turn, since more may be replayed in it.
func (s *session) catchUp() {
	s.m.env.Clock.Soon(func() {
		if !s.registered() && s.replaces != s.m.image.EpochOf(s.m.config.Node) {
			s.announce()
		}
	})
}

func (s *session) unfence() {
	s.unfencing = true
	s.m.requests.submit(&image.Record{Unfence: &image.Unfence{}}, forever, func(_ image.Result, err error) {
		s.unfencing = false
		// A snapshot can bring the answer and a second fencing together.
		if node := s.m.image.Node(s.m.config.Node); err == nil && node.Fenced {
			s.unfence()
		}
	})
}

func (s *session) votersAreUp() bool {
	return !slices.ContainsFunc(s.m.image.Voters, func(id ids.Node) bool { return !s.m.image.Node(id).Available() })
}

// gather calls then when all voters are up, or can no longer be thought to be
// starting, or at the latest after limit.
func (s *session) gather(limit time.Duration, then func()) {
	wait := min(limit, s.registeredAt+gatheringTime-s.m.env.Clock.Now())
	if wait <= 0 || s.votersAreUp() {
		then()
		return
	}
	g := &gatherer{then: then}
	g.timer = s.m.env.Clock.After(wait, g.release)
	s.gathering = append(s.gathering, g)
}

func (g *gatherer) release() {
	g.timer.Stop()
	if then := g.then; then != nil {
		g.then = nil
		then()
	}
}

func (s *session) leave(done func()) {
	m := s.m
	others := slices.ContainsFunc(m.image.Nodes(), func(n *Node) bool { return n.ID != m.config.Node && !n.Fenced })
	if !s.registered() || !others || m.stopped {
		m.env.Clock.Soon(done)
		return
	}
	s.left = append(s.left, done)
	m.requests.submit(&image.Record{Stop: &image.Stop{}}, forever, func(image.Result, error) { s.tryToLeave() })
	s.tryToLeave()
}

// tryToLeave takes the next step of leaving: first the partitions go, then Raft's lead.
func (s *session) tryToLeave() {
	m := s.m
	if len(s.left) == 0 {
		return
	}
	if !m.stopped && !m.quorum.Stranded() {
		// Its vote may be needed until there is a new leader.
		if !m.image.Node(m.config.Node).Stopping || m.Controller() == ids.NoNode {
			return
		}
		if m.controller != nil && m.quorum.HandOver(func(id ids.Node) bool { return m.image.Node(id).Available() }) {
			return
		}
	}
	for _, done := range s.left {
		m.env.Clock.Soon(done)
	}
	s.left = nil
}
