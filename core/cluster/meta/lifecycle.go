package meta

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/core/env"
)

// voterStartupTime is how long after its own start a node expects the other voters
// to be starting too, and holds back new topics so that they get their share.
const voterStartupTime = 2 * time.Second

// lifecycle is this run's standing with the cluster.
type lifecycle struct {
	m     *Member
	epoch ids.BrokerEpoch
	// registeredAt is when the epoch was learnt.
	registeredAt time.Duration
	// previousEpoch is the epoch named in the last registration sent, idle ticks ago.
	previousEpoch      ids.BrokerEpoch
	ticksSinceRegister int

	unfencing bool
	// voterWaiters has the calls that wait for the voters.
	voterWaiters []*voterWaiter
	// shutdownWaiters is the callers of Leave that are still waiting.
	shutdownWaiters []func()
}

type voterWaiter struct {
	timer env.Timer
	then  func()
}

func (s *lifecycle) registered() bool { return s.epoch != ids.NoBrokerEpoch }

// registerOrHeartbeat tells the controller that this run is here.
func (s *lifecycle) registerOrHeartbeat() {
	m, config := s.m, s.m.config
	if s.registered() {
		m.sendHeartbeat(nil)
		return
	}
	s.previousEpoch, s.ticksSinceRegister = m.image.BrokerEpoch(config.Node), 0
	m.sendHeartbeat(&image.Record{RegisterBroker: &image.RegisterBroker{
		Node:          Node{ID: config.Node, IncarnationID: config.IncarnationID, ClientAddress: config.ClientAddress, PeerAddress: config.PeerAddress, Rack: config.Settings.Rack},
		PreviousEpoch: s.previousEpoch, CleanShutdownEpoch: config.CleanShutdownEpoch, MaxLevel: config.maxLevel(),
		KnownIncarnations: config.DataDir.KnownIncarnations, WriteCachingTopics: config.WriteCachingTopics, HasLogs: config.DataDir.HasLogs,
	}})
}

func (s *lifecycle) tick() {
	if s.ticksSinceRegister++; !s.registered() && s.ticksSinceRegister >= firstRetryTicks {
		s.registerOrHeartbeat()
	}
	s.advanceControlledShutdown()
}

func (s *lifecycle) heartbeatLoop() {
	if !s.m.stopped {
		s.m.sendHeartbeat(nil)
		s.m.env.Clock.After(s.m.config.Settings.BrokerHeartbeatInterval, s.heartbeatLoop)
	}
}

// handleNodesChanged acts on a change among the nodes.
func (s *lifecycle) handleNodesChanged() error {
	m := s.m
	node := m.image.Node(m.config.Node)
	if node == nil && s.registered() {
		return ErrUnregistered
	}
	if node == nil || node.IncarnationID != m.config.IncarnationID {
		if s.registered() {
			return fmt.Errorf("another process has registered as node %d, at %q: give each node its own --id and --data", node.ID, node.PeerAddress)
		}
		s.maybeRegisterAgain()
		return nil
	}
	if !s.registered() {
		s.epoch, s.registeredAt = node.Epoch, m.env.Clock.Now()
		m.quorum.SetRegistered(s.epoch)
		s.heartbeatLoop()
		if own := m.image.StaticSettingsOf(m.config.Settings); !maps.Equal(own, m.image.StaticSettings) {
			m.env.Log.Warn("the controller was started with other values than this node, and its values count", "controller", m.image.StaticSettings, "here", own)
		}
	}
	if node.Fenced && !node.InControlledShutdown && !s.unfencing {
		m.env.Log.Warn("the controller lost touch with this node and fenced it; asking to come back")
		s.unfence()
	}
	if s.votersAreUp() {
		for _, g := range s.voterWaiters {
			m.env.Clock.Soon(g.release)
		}
		s.voterWaiters = nil
	}
	s.advanceControlledShutdown()
	return nil
}

// maybeRegisterAgain registers again if the last try named an epoch that is now known to
// be old. It waits for the end of the turn, since more may be replayed in it.
func (s *lifecycle) maybeRegisterAgain() {
	s.m.env.Clock.Soon(func() {
		if !s.registered() && s.previousEpoch != s.m.image.BrokerEpoch(s.m.config.Node) {
			s.registerOrHeartbeat()
		}
	})
}

func (s *lifecycle) unfence() {
	s.unfencing = true
	s.m.requests.submit(&image.Record{UnfenceBroker: &image.UnfenceBroker{}}, noTimeout, func(_ image.Result, err error) {
		s.unfencing = false
		// A snapshot can bring the answer and a second fencing together.
		if node := s.m.image.Node(s.m.config.Node); err == nil && node.Fenced {
			s.unfence()
		}
	})
}

func (s *lifecycle) votersAreUp() bool {
	return !slices.ContainsFunc(s.m.image.Voters, func(id ids.Node) bool { return !s.m.image.Node(id).Available() })
}

// awaitVoters calls then when all voters are up, or can no longer be thought to be
// starting, or at the latest after limit.
func (s *lifecycle) awaitVoters(limit time.Duration, then func()) {
	wait := min(limit, s.registeredAt+voterStartupTime-s.m.env.Clock.Now())
	if wait <= 0 || s.votersAreUp() {
		then()
		return
	}
	g := &voterWaiter{then: then}
	g.timer = s.m.env.Clock.After(wait, g.release)
	s.voterWaiters = append(s.voterWaiters, g)
}

func (g *voterWaiter) release() {
	g.timer.Stop()
	if then := g.then; then != nil {
		g.then = nil
		then()
	}
}

func (s *lifecycle) beginControlledShutdown(done func()) {
	m := s.m
	others := slices.ContainsFunc(m.image.Nodes(), func(n *Node) bool { return n.ID != m.config.Node && !n.Fenced })
	if !s.registered() || !others || m.stopped {
		m.env.Clock.Soon(done)
		return
	}
	s.shutdownWaiters = append(s.shutdownWaiters, done)
	m.requests.submit(&image.Record{ControlledShutdown: &image.ControlledShutdown{}}, noTimeout, func(image.Result, error) { s.advanceControlledShutdown() })
	s.advanceControlledShutdown()
}

// advanceControlledShutdown takes the next step of leaving: first the partitions go, then Raft's lead.
func (s *lifecycle) advanceControlledShutdown() {
	m := s.m
	if len(s.shutdownWaiters) == 0 {
		return
	}
	if !m.stopped && !m.quorum.CannotCommit() {
		// Its vote may be needed until there is a new leader.
		if !m.image.Node(m.config.Node).InControlledShutdown || m.Controller() == ids.NoNode {
			return
		}
		if m.controller != nil && m.quorum.TransferLeadership(func(id ids.Node) bool { return m.image.Node(id).Available() }) {
			return
		}
	}
	for _, done := range s.shutdownWaiters {
		m.env.Clock.Soon(done)
	}
	s.shutdownWaiters = nil
}
