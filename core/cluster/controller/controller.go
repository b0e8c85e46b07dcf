package controller

import (
	"maps"
	"time"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
	"quipu/core/cluster/quorum"
	"quipu/core/env"
)

// proposalRetryTicks is how long a proposal gets to be applied before it is made again.
const proposalRetryTicks = 3

var (
	markFencedSilent = guard.NewMark("meta: a silent node is fenced")
	markFencedDead   = guard.NewMark("meta: a dead node is fenced at once")
)

// Heartbeat is the one message that a node sends the controller (BrokerHeartbeat, in KIP-631). It may carry a
// request, and has no response.
type Heartbeat struct {
	// Epoch is the sender's broker epoch, or ids.NoBrokerEpoch before it has registered.
	Epoch ids.BrokerEpoch `cbor:"1,keyasint"`
	// Record, unless empty, is an encoded image.Record for the log.
	Record []byte `cbor:"2,keyasint,omitempty"`
	// MaxLevel is the highest feature level that the sender supports.
	MaxLevel feature.Level `cbor:"3,keyasint,omitempty"`
	// Pausing says that the sender's process has recently been paused most of the time.
	Pausing bool `cbor:"4,keyasint,omitempty"`
}

// Quorum is what the controller needs of Raft.
type Quorum interface {
	Propose(record []byte)
	IsActiveLeader() bool
	IsDead(ids.Node) bool
	Watch([]quorum.Peer)
	HasSettledOn(ids.Node) bool
}

// Controller is the active controller. It lasts for one term as Raft's leader.
type Controller struct {
	env      env.Env
	guard    *guard.Guard
	settings *settings.Node
	quorum   Quorum
	image    *image.Image

	// sessions is nil until the controller is active.
	sessions map[ids.Node]*session
	// sessionTicks is broker.session.timeout.ms. It is counted in ticks and not by the clock, so that a
	// controller whose own process was paused does not fence every node when it resumes.
	sessionTicks int
	outOfSync    outOfSyncTimers
	imbalance    leaderImbalance
	levels       supportedLevels
	// voterRetryTicks counts down until followVoters may propose again.
	voterRetryTicks int
}

// session tracks the heartbeats of one unfenced node in one broker epoch.
type session struct {
	epoch       ids.BrokerEpoch
	silentTicks int
	// retryTicks counts down until the node's fencing may be proposed again.
	retryTicks int
	// pausing is from the node's last heartbeat. Such a node is given no preferred leader election.
	pausing bool
}

// New makes the controller of a node that has just been elected. The image is
// that node's own, which is never replaced while it leads.
func New(e env.Env, g *guard.Guard, node *settings.Node, q Quorum, im *image.Image, tick time.Duration) *Controller {
	c := &Controller{env: e, guard: g, settings: node, quorum: q, image: im}
	c.sessionTicks = int((node.BrokerSessionTimeout + tick - 1) / tick)
	c.outOfSync.limit = node.ReplicaStaleTime
	c.imbalance = leaderImbalance{interval: node.LeaderImbalanceCheckInterval, nextSearch: e.Clock.Now() + node.LeaderImbalanceCheckInterval}
	c.levels.known = map[ids.Node]supportedLevel{}
	c.publishStaticSettings()
	return c
}

func (c *Controller) publishStaticSettings() {
	c.propose(image.Record{PublishStaticSettings: &image.PublishStaticSettings{Settings: c.image.StaticSettingsOf(c.settings)}})
}

func (c *Controller) propose(record image.Record) { c.quorum.Propose(codec.Marshal(record)) }

// Activate starts the sessions, once the image holds all that earlier controllers committed. Every node gets a
// whole session timeout, except one that is known to be dead.
func (c *Controller) Activate() {
	if c.sessions != nil || !c.quorum.IsActiveLeader() {
		return
	}
	c.env.Log.Info("this node is now the controller")
	c.sessions = map[ids.Node]*session{}
	if !maps.Equal(c.image.StaticSettings, c.image.StaticSettingsOf(c.settings)) {
		c.publishStaticSettings() // the level may have risen since this node was elected
	}
	c.updateSessions()
	for _, node := range c.image.Nodes() {
		c.maybeFence(node.ID)
	}
	c.maybeRaiseFeatureLevel()
}

// Close ends this node's time as controller.
func (c *Controller) Close() { c.quorum.Watch(nil) }

// HandleHeartbeat renews the sender's session, and proposes the record that it may carry. Records are validated
// when they are applied, so proposing need not wait for Activate.
func (c *Controller) HandleHeartbeat(from ids.Node, encoded []byte) {
	var heartbeat Heartbeat
	if codec.Unmarshal(encoded, &heartbeat) != nil {
		return
	}
	if s := c.sessions[from]; s != nil && s.epoch == heartbeat.Epoch {
		if heartbeat.Pausing && !s.pausing {
			c.env.Log.Warn("a node's process is paused most of the time: look at its machine's load, swap and CPU limit", "node", from)
		}
		s.silentTicks, s.pausing = 0, heartbeat.Pausing
	}
	c.recordMaxLevel(from, heartbeat)
	if len(heartbeat.Record) == 0 {
		return
	}
	record, err := image.Decode(heartbeat.Record)
	if err != nil { // in the log, it would stop every node of this release
		c.env.Log.Warn("dropped a request", "node", from, "why", err)
	} else if record.Request == nil || c.sessions == nil || c.image.IsPending(*record.Request) {
		c.quorum.Propose(heartbeat.Record)
	}
}

// Applied is called after each record is applied.
func (c *Controller) Applied(delta image.Delta) {
	if delta.Level {
		c.env.Log.Info("all nodes are upgraded, so the cluster's feature level has risen", "level", c.image.Level())
	}
	if c.sessions == nil {
		return
	}
	if delta.Level {
		c.publishStaticSettings()
	}
	if delta.Nodes {
		c.updateSessions()
	}
	c.outOfSync.stopForISRMembers(c.image, delta.Partitions)
}

// updateSessions keeps a session for each node that is not fenced, and a link on which to notice its death.
// Once the voters have changed, fenced nodes get a link too: one that returns may know none of the present voters.
func (c *Controller) updateSessions() {
	var watched []quorum.Peer
	for _, node := range c.image.Nodes() {
		if node.Fenced {
			delete(c.sessions, node.ID)
		} else if s := c.sessions[node.ID]; s == nil || s.epoch != node.Epoch {
			c.sessions[node.ID] = &session{epoch: node.Epoch}
		}
		if node.PeerAddress != "" && (!node.Fenced || c.image.VotersEpoch > 0) {
			watched = append(watched, quorum.Peer{Node: node.ID, Address: node.PeerAddress})
		}
	}
	c.quorum.Watch(watched)
}

// NodeDied fences a node without waiting out its session.
func (c *Controller) NodeDied(node ids.Node) { c.maybeFence(node) }

// Tick expires sessions, and proposes whatever else is due.
func (c *Controller) Tick() {
	if c.sessions == nil {
		return
	}
	for _, node := range c.image.Nodes() {
		if s := c.sessions[node.ID]; s != nil {
			s.silentTicks, s.retryTicks = s.silentTicks+1, s.retryTicks-1
			c.maybeFence(node.ID)
		}
	}
	if overdue := c.outOfSync.overdue(c.image, c.env.Clock.Now()); len(overdue) > 0 {
		c.guard.Cover(markReplicaStale)
		c.env.Log.Warn("marking replicas stale: they have been out of sync for too long, and must be copied anew",
			"partitions", len(overdue), "limit", c.outOfSync.limit)
		c.propose(image.Record{MarkStale: &image.MarkStale{Partitions: overdue}})
	}
	c.levels.retryTicks--
	c.maybeRaiseFeatureLevel()
	if c.image.VotersEpoch > 0 {
		c.followVoters()
	}
	if c.settings.AutoLeaderRebalance {
		c.maybeElectPreferredLeaders()
	}
}

// maybeFence proposes to fence a node if its process has gone or its session has expired.
func (c *Controller) maybeFence(node ids.Node) {
	s := c.sessions[node]
	switch {
	case s == nil || s.retryTicks > 0:
		return
	case c.quorum.IsDead(node):
		c.guard.Cover(markFencedDead)
		c.env.Log.Info("fencing a node whose process has gone", "node", node)
	case s.silentTicks > c.sessionTicks:
		c.guard.Cover(markFencedSilent)
		c.env.Log.Warn("fencing a node that has fallen silent", "node", node, "timeout", c.settings.BrokerSessionTimeout)
	default:
		return
	}
	s.retryTicks = proposalRetryTicks
	c.propose(image.Record{FenceBroker: &image.FenceBroker{Node: node, Epoch: s.epoch}})
}
