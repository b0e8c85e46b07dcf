package controller

import (
	"maps"
	"time"

	"quipu/core/codec"
	"quipu/core/env"
	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta/image"
	"quipu/core/meta/quorum"
	"quipu/core/settings"
)

// repeatTicks is how long a proposal gets to be applied before it is made again.
const repeatTicks = 3

var (
	fencedSilent = guard.NewMark("meta: a silent node is fenced")
	fencedDead   = guard.NewMark("meta: a dead node is fenced at once")
)

// Note is what a node sends the controller. Each is a heartbeat.
type Note struct {
	// Epoch is the sender's, or ids.NoBrokerEpoch.
	Epoch ids.BrokerEpoch `cbor:"1,keyasint"`
	// Record, unless empty, is an encoded image.Record for the log.
	Record []byte `cbor:"2,keyasint,omitempty"`
	// Level is the highest feature level that the sender knows.
	Level feature.Level `cbor:"3,keyasint,omitempty"`
	// Pausing says that the sender's process has of late been paused most of the time.
	Pausing bool `cbor:"4,keyasint,omitempty"`
}

// Quorum is what the controller needs of Raft.
type Quorum interface {
	Propose(record []byte)
	Leading() bool
	Dead(ids.Node) bool
	Watch([]quorum.Peer)
}

// Controller lasts for one term as Raft's leader.
type Controller struct {
	env      env.Env
	guard    *guard.Guard
	settings *settings.Node
	quorum   Quorum
	image    *image.Image

	// sessions is nil until the controller is active.
	sessions map[ids.Node]*session
	// sessionTicks is the session timeout. It is counted in ticks, so that a
	// controller which itself stood still does not fence everyone on waking.
	sessionTicks int
	absences     absences
	homecomings  homecomings
	levels       levels
}

// session is the watch on one run of a node that is not fenced.
type session struct {
	epoch   ids.BrokerEpoch
	silence int
	// patience is the ticks until the node's fencing may be proposed again.
	patience int
	// pausing is what the node last said. It keeps leadership from returning there.
	pausing bool
}

// New makes the controller of a node that has just been elected. The image is
// that node's own, which is never replaced while it leads.
func New(e env.Env, g *guard.Guard, node *settings.Node, q Quorum, im *image.Image, tick time.Duration) *Controller {
	c := &Controller{env: e, guard: g, settings: node, quorum: q, image: im}
	c.sessionTicks = int((node.BrokerSessionTimeout + tick - 1) / tick)
	c.absences.limit = node.ReplicaStaleTime
	c.homecomings = homecomings{interval: node.LeaderCheckInterval, nextSearch: e.Clock.Now() + node.LeaderCheckInterval}
	c.levels.known = map[ids.Node]runLevel{}
	c.publish()
	return c
}

func (c *Controller) publish() {
	c.propose(image.Record{Publish: &image.Publish{Started: c.image.Shared(c.settings)}})
}

func (c *Controller) propose(record image.Record) { c.quorum.Propose(codec.Marshal(record)) }

// Activate starts the clocks, once the image holds all that earlier controllers
// did. Every node gets a whole session, except one that is known to be dead.
func (c *Controller) Activate() {
	if c.sessions != nil || !c.quorum.Leading() {
		return
	}
	c.env.Log.Info("this node is now the controller")
	c.sessions = map[ids.Node]*session{}
	if !maps.Equal(c.image.Started, c.image.Shared(c.settings)) {
		c.publish() // the level may have risen since this node was elected
	}
	c.followNodes()
	for _, node := range c.image.Nodes() {
		c.check(node.ID)
	}
	c.raiseLevel()
}

// Close ends the term.
func (c *Controller) Close() { c.quorum.Watch(nil) }

// Note takes a heartbeat, and proposes the record that it may carry. That needs
// no judgement, and so need not wait for Activate.
func (c *Controller) Note(from ids.Node, encoded []byte) {
	var note Note
	if codec.Unmarshal(encoded, &note) != nil {
		return
	}
	if s := c.sessions[from]; s != nil && s.epoch == note.Epoch {
		if note.Pausing && !s.pausing {
			c.env.Log.Warn("a node's process is paused most of the time: look at its machine's load, swap and CPU limit", "node", from)
		}
		s.silence, s.pausing = 0, note.Pausing
	}
	c.noteLevel(from, note)
	if len(note.Record) == 0 {
		return
	}
	record, err := image.Decode(note.Record)
	if err != nil { // in the log, it would stop every node of this release
		c.env.Log.Warn("dropped a request", "node", from, "why", err)
	} else if record.From == nil || c.sessions == nil || c.image.Awaits(*record.From) {
		c.quorum.Propose(note.Record)
	}
}

// Applied follows a change to the image.
func (c *Controller) Applied(change image.Change) {
	if change.Level {
		c.env.Log.Info("all nodes are upgraded, so the cluster's feature level has risen", "level", c.image.Level())
	}
	if c.sessions == nil {
		return
	}
	if change.Level {
		c.publish()
	}
	if change.Nodes {
		c.followNodes()
	}
	c.absences.follow(c.image, change.Partitions)
}

// followNodes keeps a session for each node that is not fenced.
func (c *Controller) followNodes() {
	var watched []quorum.Peer
	for _, node := range c.image.Nodes() {
		if node.Fenced {
			delete(c.sessions, node.ID)
			continue
		}
		if s := c.sessions[node.ID]; s == nil || s.epoch != node.Epoch {
			c.sessions[node.ID] = &session{epoch: node.Epoch}
		}
		if node.PeerAddress != "" {
			watched = append(watched, quorum.Peer{Node: node.ID, Address: node.PeerAddress})
		}
	}
	c.quorum.Watch(watched)
}

// Died fences a node without waiting out its session.
func (c *Controller) Died(node ids.Node) { c.check(node) }

// Tick moves the clocks on.
func (c *Controller) Tick() {
	if c.sessions == nil {
		return
	}
	for _, node := range c.image.Nodes() {
		if s := c.sessions[node.ID]; s != nil {
			s.silence, s.patience = s.silence+1, s.patience-1
			c.check(node.ID)
		}
	}
	if overdue := c.absences.overdue(c.image, c.env.Clock.Now()); len(overdue) > 0 {
		c.guard.Reach(markedStale)
		c.env.Log.Warn("marking replicas stale: they have been out of sync for too long, and must be copied anew",
			"partitions", len(overdue), "limit", c.absences.limit)
		c.propose(image.Record{MarkStale: &image.MarkStale{Absences: overdue}})
	}
	c.levels.patience--
	c.raiseLevel()
	if c.settings.ReturnLeaders {
		c.returnLeaders()
	}
}

// check fences a node if it is dead or has been silent too long.
func (c *Controller) check(node ids.Node) {
	s := c.sessions[node]
	switch {
	case s == nil || s.patience > 0:
		return
	case c.quorum.Dead(node):
		c.guard.Reach(fencedDead)
		c.env.Log.Info("fencing a node whose process has gone", "node", node)
	case s.silence > c.sessionTicks:
		c.guard.Reach(fencedSilent)
		c.env.Log.Warn("fencing a node that has fallen silent", "node", node, "timeout", c.settings.BrokerSessionTimeout)
	default:
		return
	}
	s.patience = repeatTicks
	c.propose(image.Record{Fence: &image.Fence{Node: node, Epoch: s.epoch}})
}
