package meta

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/core/env"
)

// voterStartupTime is how long after its own registration a node expects the other voters to be starting too.
// It holds back new topics meanwhile, so that those voters get their share of leaders.
const voterStartupTime = 2 * time.Second

// lifecycle takes this incarnation through registration, heartbeats, fencing and controlled shutdown, as
// BrokerLifecycleManager does in Kafka.
type lifecycle struct {
	m     *Manager
	epoch ids.BrokerEpoch
	// registeredAt is when the registration was applied here.
	registeredAt time.Duration
	// previousEpoch is the one named in the last registration, which was sent ticksSinceRegister ago.
	previousEpoch      ids.BrokerEpoch
	ticksSinceRegister int

	unfencing bool
	// advertised and warnedOfLevel say that maybeAdvertiseEndpoints has done so.
	advertised, warnedOfLevel bool
	// voterWaiters are the pending calls of awaitVoters.
	voterWaiters []*voterWaiter
	// shutdownWaiters are the callers of ControlledShutdown that are still waiting.
	shutdownWaiters []func()
}

type voterWaiter struct {
	timer env.Timer
	then  func()
}

func (l *lifecycle) registered() bool { return l.epoch != ids.NoBrokerEpoch }

// registerOrHeartbeat sends the registration, or a plain heartbeat once that is applied.
func (l *lifecycle) registerOrHeartbeat() {
	m, config := l.m, l.m.config
	if l.registered() {
		m.sendHeartbeat(nil)
		return
	}
	l.previousEpoch, l.ticksSinceRegister = m.image.BrokerEpoch(config.Node), 0
	m.sendHeartbeat(&image.Record{RegisterBroker: &image.RegisterBroker{
		Node:          Node{ID: config.Node, IncarnationID: config.IncarnationID, ClientAddress: m.clientAddress(), Endpoints: config.Endpoints, PeerAddress: config.PeerAddress, Rack: config.Settings.Rack},
		PreviousEpoch: l.previousEpoch, CleanShutdownEpoch: config.CleanShutdownEpoch, MaxLevel: config.maxLevel(),
		KnownIncarnations: config.DataDir.KnownIncarnations, WriteCachingTopics: config.WriteCachingTopics, HasLogs: config.DataDir.HasLogs,
	}})
}

func (l *lifecycle) tick() {
	if l.ticksSinceRegister++; !l.registered() && l.ticksSinceRegister >= firstRetryTicks {
		l.registerOrHeartbeat()
	}
	l.advanceControlledShutdown()
}

func (l *lifecycle) heartbeatLoop() {
	if !l.m.stopped {
		l.m.sendHeartbeat(nil)
		l.m.env.Clock.After(l.m.config.Settings.BrokerHeartbeatInterval, l.heartbeatLoop)
	}
}

// handleNodesChanged looks at this node's registration in the image. It may have been applied, fenced, removed,
// or replaced by another process's. The last two are errors that stop the node.
func (l *lifecycle) handleNodesChanged() error {
	m := l.m
	node := m.image.Node(m.config.Node)
	if node == nil && l.registered() {
		return ErrUnregistered
	}
	if node == nil || node.IncarnationID != m.config.IncarnationID {
		if l.registered() {
			return fmt.Errorf("another process has registered as node %d, at %q: give each node its own --id and --data", node.ID, node.PeerAddress)
		}
		l.maybeRegisterAgain()
		return nil
	}
	if !l.registered() {
		l.epoch, l.registeredAt = node.Epoch, m.env.Clock.Now()
		m.quorum.SetRegistered(l.epoch)
		l.heartbeatLoop()
		if own := m.image.StaticSettingsOf(m.config.Settings); !maps.Equal(own, m.image.StaticSettings) {
			m.env.Log.Warn("the controller was started with other values than this node, and its values count", "controller", m.image.StaticSettings, "here", own)
		}
	}
	if node.Fenced && !node.InControlledShutdown && !l.unfencing {
		m.env.Log.Warn("the controller lost touch with this node and fenced it; asking to come back")
		l.unfence()
	}
	if l.votersAreUp() {
		for _, waiter := range l.voterWaiters {
			m.env.Clock.Soon(waiter.release)
		}
		l.voterWaiters = nil
	}
	l.advanceControlledShutdown()
	return nil
}

// maybeRegisterAgain sends a new registration if the last one named a previous epoch that is now known to be
// out of date. It waits for the end of the turn, since more of the log may be replayed in it.
func (l *lifecycle) maybeRegisterAgain() {
	l.m.env.Clock.Soon(func() {
		if !l.registered() && l.previousEpoch != l.m.image.BrokerEpoch(l.m.config.Node) {
			l.registerOrHeartbeat()
		}
	})
}

func (l *lifecycle) unfence() {
	l.unfencing = true
	l.m.requests.submit(&image.Record{UnfenceBroker: &image.UnfenceBroker{}}, noTimeout, func(_ image.Result, err error) {
		l.unfencing = false
		// A snapshot can bring the answer and a second fencing together.
		if node := l.m.image.Node(l.m.config.Node); err == nil && node.Fenced {
			l.unfence()
		}
	})
}

func (l *lifecycle) votersAreUp() bool {
	return !slices.ContainsFunc(l.m.image.Voters, func(id ids.Node) bool { return !l.m.image.Node(id).Available() })
}

// awaitVoters calls then when all voters are available, or voterStartupTime is over, or at the latest after
// limit.
func (l *lifecycle) awaitVoters(limit time.Duration, then func()) {
	wait := min(limit, l.registeredAt+voterStartupTime-l.m.env.Clock.Now())
	if wait <= 0 || l.votersAreUp() {
		then()
		return
	}
	waiter := &voterWaiter{then: then}
	waiter.timer = l.m.env.Clock.After(wait, waiter.release)
	l.voterWaiters = append(l.voterWaiters, waiter)
}

func (waiter *voterWaiter) release() {
	waiter.timer.Stop()
	if then := waiter.then; then != nil {
		waiter.then = nil
		then()
	}
}

func (l *lifecycle) beginControlledShutdown(done func()) {
	m := l.m
	others := slices.ContainsFunc(m.image.Nodes(), func(n *Node) bool { return n.ID != m.config.Node && !n.Fenced })
	if !l.registered() || !others || m.stopped {
		m.env.Clock.Soon(done)
		return
	}
	l.shutdownWaiters = append(l.shutdownWaiters, done)
	m.requests.submit(&image.Record{ControlledShutdown: &image.ControlledShutdown{}}, noTimeout, func(image.Result, error) { l.advanceControlledShutdown() })
	l.advanceControlledShutdown()
}

// advanceControlledShutdown takes the next step of a controlled shutdown: first the partitions are handed over,
// and then Raft's leadership.
func (l *lifecycle) advanceControlledShutdown() {
	m := l.m
	if len(l.shutdownWaiters) == 0 {
		return
	}
	if !m.stopped && !m.quorum.CannotCommit() {
		// Stay while there is no leader, since this node's vote may be needed to elect one.
		if !m.image.Node(m.config.Node).InControlledShutdown || m.Controller() == ids.NoNode {
			return
		}
		if m.controller != nil && m.quorum.TransferLeadership(func(id ids.Node) bool { return m.image.Node(id).Available() }) {
			return
		}
	}
	for _, done := range l.shutdownWaiters {
		m.env.Clock.Soon(done)
	}
	l.shutdownWaiters = nil
}

// ErrUnregistered stops a node that was presumed dead and unregistered while it still ran.
var ErrUnregistered = errors.New("this node was removed from the cluster while it was out of touch; if it is started again, it joins as a new node")
