package group

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
	"quipu/core/coordinator/group/pattern"
	"quipu/core/coordinator/group/visibility"
	"quipu/core/coordinator/share"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// Runtime gives the shards of the partitions of __consumer_offsets that this node leads. It is the
// coordinator runtime, or a fake in tests.
type Runtime interface {
	// ShardFor gives the shard of a group, or the API error that makes a client retry or find the
	// coordinator again.
	ShardFor(group string) (*Shard, error)
	LoadedShards() ([]*Shard, error)
}

// Coordinator handles the group requests of one node.
type Coordinator struct {
	env      env.Env
	guard    *guard.Guard
	settings *settings.Node
	runtime  Runtime
	topics   *catalog.Catalog
	image    func() *image.Image
	defaults *settings.Group
	// cluster and peers are for share groups.
	cluster Cluster
	peers   *share.Peers

	// All shards share these.
	memory         *budget.Memory
	throttle       *budget.Throttle
	backlog        grouprecord.Backlog
	pendingMembers *classic.PendingMembers
	patterns       *pattern.Matcher
	visibility     *visibility.Rules
}

// New makes a coordinator. It calls open once, to make the runtime from the function that makes a
// shard.
func New(e env.Env, g *guard.Guard, node *settings.Node, current func() *image.Image, open func(NewShard) Runtime) *Coordinator {
	c := &Coordinator{env: e, guard: g, settings: node, image: current, topics: catalog.New(), defaults: node.Group(nil)}
	c.memory, c.throttle, c.pendingMembers = budget.NewMemory(e, node.GroupCoordinatorMaxBytes), budget.NewThrottle(e.Clock), classic.NewPendingMembers()
	c.patterns = pattern.NewMatcher(e, c.topics, c.memory)
	c.visibility = visibility.New(func() *image.Access { return &current().Access })
	c.runtime = open(c.newShard)
	return c
}

// UsePolicy stops members' patterns from matching topics that their clients may not describe. A
// node that authenticates calls it before any shard is loaded.
func (c *Coordinator) UsePolicy(policy *auth.Policy) { c.visibility.Policy = policy }

// OnMetadataUpdate follows a change of the cluster's metadata. It must be called before a shard is
// loaded because of that change, or the shard would delete the offsets of topics that it does not
// know yet.
func (c *Coordinator) OnMetadataUpdate(change image.Delta) {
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
		c.patterns.OnTopicsCreated()
	}
	if change.All || len(change.Deleted) > 0 {
		// A shard that is still loading checks for deleted topics when it is loaded.
		shards, _ := c.runtime.LoadedShards()
		for _, s := range shards {
			s.onTopicsDeleted()
		}
	}
}

func (c *Coordinator) groupSettings(group string) *settings.Group {
	if own := c.image().GroupSettings[group]; len(own) > 0 {
		return c.settings.Group(own)
	}
	return c.defaults
}

// shardOf routes a request to its group's shard. The id may be empty, which old clients that only
// store offsets use.
func (c *Coordinator) shardOf(group string) (*Shard, error) {
	if len(group) > membership.MaxIDBytes {
		return nil, apierr.New(kerr.InvalidGroupID, "the group id has %d bytes, and the limit is %d", len(group), membership.MaxIDBytes)
	}
	s, err := c.runtime.ShardFor(group)
	if err != nil {
		return nil, err
	}
	return s, s.writer.CheckBacklog()
}

// shardOfNamed is shardOf for requests that do not allow an empty group id.
func (c *Coordinator) shardOfNamed(group string) (*Shard, error) {
	if group == "" {
		return nil, apierr.New(kerr.InvalidGroupID, "the group id is empty")
	}
	return c.shardOf(group)
}

// reply sends a response later in this turn of the loop. Replying starts the connection's next
// request, which must not find a group in the middle of a change.
func (c *Coordinator) reply(call *wire.Call, response kmsg.Response) {
	c.env.Clock.Soon(func() { call.Reply(response) })
}

// runOperation runs step on the group's shard, and calls done with its result once all that the
// shard has written is committed in the log. An error waits too, since the state that caused it
// could still be lost in a failover.
func runOperation(route func(string) (*Shard, error), group string, step func(*Shard) error, done func(error)) {
	s, err := route(group)
	if err != nil {
		done(err)
		return
	}
	outcome := step(s)
	s.writer.WhenCommitted(func(err error) { done(cmp.Or(err, outcome)) })
}

func clientOf(call *wire.Call) membership.Client {
	client := membership.Client{ID: call.ClientID, Host: "/" + call.RemoteHost()}
	if call.Caller != nil {
		client.Principal, client.Certified = call.Caller.Principal(), call.Caller.HasCertificate()
	}
	return client
}

// maxNamesPerRequest bounds the groups, or the members, that one request names. Each costs far more
// to answer than to ask for.
const maxNamesPerRequest = 100_000

// closeIfTooManyNames closes the connection of a request that is past maxNamesPerRequest, and
// reports whether it did.
func closeIfTooManyNames(call *wire.Call, count int) bool {
	if count > maxNamesPerRequest {
		call.CloseConnection()
	}
	return count > maxNamesPerRequest
}

func errGroupNotFound(group string) error {
	return apierr.New(kerr.GroupIDNotFound, "Group %s not found.", group)
}

func errNotConsumerGroup(group string) error {
	return apierr.New(kerr.GroupIDNotFound, "Group %s is not a consumer group.", group)
}
