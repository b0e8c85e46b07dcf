package group

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/auth"
	"quipu/core/env"
	"quipu/core/group/budget"
	"quipu/core/group/catalog"
	"quipu/core/group/classic"
	"quipu/core/group/ledger"
	"quipu/core/group/membership"
	"quipu/core/group/pattern"
	"quipu/core/group/visibility"
	"quipu/core/guard"
	"quipu/core/meta/image"
	"quipu/core/refusal"
	"quipu/core/settings"
	"quipu/core/wire"
)

// Shards is the partitions of the offsets topic that this node leads.
// A journal.Set is one.
type Shards interface {
	// For gives the shard of a group, or the refusal that sends a client elsewhere.
	For(group string) (*Shard, error)
	All() ([]*Shard, error)
}

// Coordinator is a node's handler of group requests.
type Coordinator struct {
	env      env.Env
	guard    *guard.Guard
	settings *settings.Node
	shards   Shards
	topics   *catalog.Catalog
	image    func() *image.Image
	defaults *settings.Group

	// All shards share these.
	memory     *budget.Memory
	pace       *budget.Pace
	backlog    ledger.Backlog
	tickets    *classic.Tickets
	patterns   *pattern.Matcher
	visibility *visibility.Rules
}

// New makes a coordinator. It calls open once, with the function that makes a
// shard when this node comes to lead a partition.
func New(e env.Env, g *guard.Guard, node *settings.Node, current func() *image.Image, open func(NewShard) Shards) *Coordinator {
	c := &Coordinator{env: e, guard: g, settings: node, image: current, topics: catalog.New(), defaults: node.Group(nil)}
	c.memory, c.pace, c.tickets = budget.NewMemory(e, node.GroupCoordinatorMaxBytes), budget.NewPace(e.Clock), classic.NewTickets()
	c.patterns = pattern.NewMatcher(e, c.topics, c.memory)
	c.visibility = visibility.New(func() *image.Access { return &current().Access })
	c.shards = open(c.newShard)
	return c
}

// UsePolicy keeps from members' patterns the topics that their clients may not
// describe. A node that authenticates calls it before any shard is loaded.
func (c *Coordinator) UsePolicy(policy *auth.Policy) { c.visibility.Policy = policy }

// Follow takes in a change of the cluster's metadata. It must hear of each
// before any shard is loaded because of it.
func (c *Coordinator) Follow(change image.Change) {
	current, lastSerial := c.image(), c.topics.LastSerial()
	put := func(topic *image.Topic) {
		if topic != nil {
			c.topics.Put(catalog.Topic{ID: topic.ID, Name: topic.Name, Partitions: int32(len(topic.Partitions))})
		}
	}
	for _, topic := range change.Deleted {
		c.topics.Remove(topic.ID)
	}
	for _, p := range change.Partitions {
		put(current.TopicByID(p.Topic))
	}
	if change.All {
		for topic := range c.topics.All() {
			if current.TopicByID(topic.ID) == nil {
				c.topics.Remove(topic.ID)
			}
		}
		for _, topic := range current.Topics() {
			put(topic)
		}
	}
	if c.topics.LastSerial() != lastSerial {
		c.patterns.Follow()
	}
	if change.All || len(change.Deleted) > 0 {
		// A shard that is still loading will look for itself.
		shards, _ := c.shards.All()
		for _, s := range shards {
			s.topicsDeleted()
		}
	}
}

func (c *Coordinator) groupSettings(group string) *settings.Group {
	if own := c.image().Groups[group]; len(own) > 0 {
		return c.settings.Group(own)
	}
	return c.defaults
}

// shardOf routes a request for a group whose id may be empty. Old clients that
// only keep offsets use that id.
func (c *Coordinator) shardOf(group string) (*Shard, error) {
	if len(group) > membership.MaxIDBytes {
		return nil, refusal.New(kerr.InvalidGroupID, "the group id has %d bytes, and the limit is %d", len(group), membership.MaxIDBytes)
	}
	s, err := c.shards.For(group)
	if err != nil {
		return nil, err
	}
	return s, s.ledger.Full()
}

// shardOfNamed routes a request for a group that must have a name.
func (c *Coordinator) shardOfNamed(group string) (*Shard, error) {
	if group == "" {
		return nil, refusal.New(kerr.InvalidGroupID, "the group id is empty")
	}
	return c.shardOf(group)
}

// reply ends a call a moment later. Ending it starts the connection's next
// request, which must not find a group in the middle of a change.
func (c *Coordinator) reply(call *wire.Call, response kmsg.Response) {
	c.env.Clock.Soon(func() { call.Reply(response) })
}

// decide runs a step on the group's shard, and gives done the outcome once it is
// durable. Even a refusal waits: its ground may be a change that is still on its way.
func decide(route func(string) (*Shard, error), group string, step func(*Shard) error, done func(error)) {
	s, err := route(group)
	if err != nil {
		done(err)
		return
	}
	outcome := step(s)
	s.ledger.Settled(func(err error) { done(cmp.Or(err, outcome)) })
}

// gather starts n pieces of work, and calls done when each has said that it is finished.
func gather(n int, start func(i int, finished func()), done func()) {
	left := n + 1
	finished := func() {
		if left--; left == 0 {
			done()
		}
	}
	for i := range n {
		start(i, finished)
	}
	finished()
}

func clientOf(call *wire.Call) membership.Client {
	client := membership.Client{ID: call.ClientID, Host: "/" + call.RemoteHost()}
	if call.Caller != nil {
		client.Principal, client.Certified = call.Caller.Principal(), call.Caller.Certified()
	}
	return client
}

// maxNamed bounds the groups, or the members, that one request names. Each takes
// far more work and room in the reply than in the request.
const maxNamed = 100_000

// namesTooMany closes the connection of a request that is past maxNamed.
func namesTooMany(call *wire.Call, count int) bool {
	if count > maxNamed {
		call.HangUp()
	}
	return count > maxNamed
}

func notFound(group string) error {
	return refusal.New(kerr.GroupIDNotFound, "Group %s not found.", group)
}
