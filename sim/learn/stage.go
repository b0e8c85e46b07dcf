package learn

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core"
	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta"
	"quipu/core/settings"
	"quipu/invariants"
	"quipu/sim"
	"quipu/sim/client"
	"quipu/sim/world"
)

const (
	// rest is how long a cluster is given to act on what has been done to it.
	rest = 500 * time.Millisecond
	// patience is how long an action waits for a cluster that may never answer.
	patience = 20 * time.Second
)

// stage is one scene's world.
type stage struct {
	world    *world.World
	settings *settings.Node
	without  []string
	nodes    []*node

	// cast has the clients by name, and order has them as they were made.
	cast  map[string]any
	order []any
	// operator makes topics and asks about offsets.
	operator *actor
	topics   []string
	// logs is what the last look at the disks found.
	logs map[client.Partition]*partition
	// wasCommitted has every record that a look has found below a high watermark.
	wasCommitted map[stamp]bool
	// sent has every batch of the scene's producers, in order.
	sent []*sending
	// mends undo the faults that last.
	mends []func()
}

// node is a machine and the broker on it.
type node struct {
	*world.Machine
	id               ids.Node
	storage          invariants.Storage
	broker           *core.Broker
	serving, stalled bool
	// stopped is why the broker ended by itself.
	stopped error
}

// A lesson has few groups and transactions, and starts sooner without fifty partitions for each.
var smallCluster = map[string]string{"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"}

func parseCluster(w *words) action {
	if w.nodes > 0 {
		w.wrong("this scene has a cluster already; start another with a line such as \"scene Once more\"")
	}
	nodes, latency := w.number("nodes", 1, 1, maxNodes), w.time("latency", time.Millisecond, 10*time.Microsecond, 10*time.Millisecond)
	w.nodes = nodes
	var without []string
	if name := w.option("without", ""); name != "" {
		without = []string{name}
	}
	_, err := guard.New(without, nil)
	w.check(err)
	given, values := w.settings(), maps.Clone(smallCluster)
	maps.Copy(values, given)
	for _, name := range sortedKeys(values) {
		if strings.HasSuffix(name, "num.partitions") {
			w.asNumber(name, values[name], 1, maxPartitions)
		}
	}
	resolved, err := settings.NewNode(values)
	w.check(err)
	return func(p *play) {
		if p.build(nodes, latency, resolved, without); len(given) > 0 {
			p.tell("The cluster has %s. It sets %s.", plural(nodes, "node"), listSettings(given))
		}
		if len(without) > 0 {
			p.establish(unguarded)
			p.tell("The safeguard %s is switched off.", without[0])
		}
	}
}

func (p *play) build(nodes int, latency time.Duration, resolved *settings.Node, without []string) {
	p.clusters++
	p.stage = &stage{world: world.New(p.options.Seed*maxLines + uint64(p.clusters)), settings: resolved, without: without, cast: map[string]any{}, wasCommitted: map[stamp]bool{}}
	p.world.RunFor(p.elapsed) // A timeline has this scene after the last.
	p.world.Network().Latency = latency
	for id := 1; id <= nodes; id++ {
		machine := p.world.AddMachine(nodeName(id))
		p.nodes = append(p.nodes, &node{Machine: machine, id: ids.Node(id), storage: sim.SegmentsOn(machine.Disk())})
	}
	p.startRecording()
	for _, n := range p.nodes {
		p.boot(n)
	}
	unready := func(n *node) bool { return !n.serving || len(n.broker.View().Image.Nodes()) < nodes }
	if !p.await(func() bool { return !slices.ContainsFunc(p.nodes, unready) }, 3*patience) {
		p.fail("with these settings the cluster does not start")
	}
	p.operator = p.newActor("(operator)")
}

// strike ends the scene's world, if there is one.
func (p *play) strike() {
	if p.stage != nil {
		p.elapsed, p.effort = p.world.Now(), p.effort+p.world.Events()
		p.stopRecording()
		p.world.Close()
		p.stage = nil
	}
}

func (s *stage) boot(n *node) {
	config := core.Config{
		Node: n.id, ClientAddress: n.Address(env.ClientPort), Settings: s.settings,
		Ready: func() { n.serving = true }, Stopped: func(err error) { n.stopped = err },
	}
	config.Guard, _ = guard.New(s.without, nil) // The parser has checked the names.
	if len(s.nodes) > 1 {
		config.PeerAddress = n.Address(env.PeerPort)
		// An even count of voters is no safer than one fewer, so the last of those only listens.
		for _, voter := range s.nodes[:len(s.nodes)-1+len(s.nodes)%2] {
			config.Voters = append(config.Voters, meta.Voter{Node: voter.id, Address: voter.Address(env.PeerPort)})
		}
	}
	n.serving, n.broker = false, nil
	surroundings := n.Boot()
	n.Do(func() { n.broker = core.Start(surroundings, config) })
}

// view is what the node believes, which is nothing while it is down.
func (n *node) view() core.View {
	if !n.Up() || n.broker == nil {
		return core.View{}
	}
	return n.broker.View()
}

// image is the newest metadata on any running node, or nil.
func (s *stage) image() *meta.Image {
	return slices.MaxFunc(s.nodes, func(a, b *node) int { return cmp.Compare(a.view().Applied, b.view().Applied) }).view().Image
}

// await runs the world until done reports true, and reports false if the limit comes first.
func (p *play) await(done func() bool, limit time.Duration) bool {
	held := p.world.RunUntil(func() bool { return done() || p.spent() }, limit)
	p.spend(0)
	for _, n := range p.nodes {
		if n.stopped != nil {
			p.fail("%s has stopped: %w", n.Name(), n.stopped)
		}
	}
	return held
}

// poll is await, with patience, for a condition that is too costly to try after every event.
func (p *play) poll(done func() bool) {
	for until := p.world.Now() + patience; !done() && p.world.Now() < until; {
		p.await(func() bool { return false }, rest/10)
	}
}

func (p *play) spent() bool { return p.effort+p.world.Events() > maxEffort }

// spend counts work that is not the world's, and ends a play that has done too much.
func (p *play) spend(effort int) {
	if p.effort += int64(effort); p.spent() {
		p.fail("a script can take at most %d simulated steps; wait less, write less, or make timers longer", maxEffort)
	}
}

// pass lets time pass, and tells what has changed in it.
func (p *play) pass(d time.Duration) {
	p.await(func() bool { return false }, d)
	p.tellNews()
}

func parseWait(w *words) action {
	d := w.waiting(w.asTime("wait", w.next("a time"), time.Millisecond, maxWait))
	return func(p *play) {
		p.tell("Time passes: %s.", brief(d))
		p.pass(d)
	}
}

func parseTopic(w *words) action {
	name, partitions, replicas := w.declare(aTopic), w.number("partitions", 1, 1, maxPartitions), w.number("replicas", min(w.nodes, 3), 1, w.nodes)
	values := w.settings()
	w.check(settings.CheckTopicSettings(values))
	return func(p *play) {
		p.administer("make "+name, func(c *client.Client) error { return c.Admin.CreateTopic(name, partitions, replicas, values) })
		p.topics = append(p.topics, name)
		text := "The topic " + name + " has " + plural(partitions, "partition")
		if len(p.nodes) > 1 {
			text += " with " + plural(replicas, "replica")
		}
		if len(values) > 0 {
			text += ". It sets " + listSettings(values)
		}
		p.tell("%s.", text)
		p.pass(rest)
	}
}

func listSettings(values map[string]string) string {
	var pairs []string
	for _, name := range sortedKeys(values) {
		pairs = append(pairs, name+"="+values[name])
	}
	return list(pairs, "and")
}

func parseAlter(w *words) action {
	name, values, partitions := w.name(aTopic), w.settings(), 0
	if text := w.option("partitions", ""); text != "" {
		partitions = w.asNumber("partitions", text, 1, maxPartitions)
	} else if len(values) == 0 && len(w.options) == 0 {
		w.misused("there is nothing to change")
	}
	for _, setting := range sortedKeys(values) {
		w.check(settings.CheckTopic(setting, values[setting]))
	}
	return func(p *play) {
		if partitions == len(p.partitions(name)) {
			p.tell("The topic %s keeps its %s.", name, plural(partitions, "partition"))
		} else if partitions > 0 {
			p.administer("give "+name+" "+strconv.Itoa(partitions)+" partitions", func(c *client.Client) error { return c.Admin.GrowTopic(name, partitions) })
			p.tell("The topic %s now has %s.", name, plural(partitions, "partition"))
		}
		for _, setting := range sortedKeys(values) {
			p.administer("set "+setting, func(c *client.Client) error { return c.Admin.Configure(name, setting, values[setting]) })
			p.tell("The topic %s now has %s=%s.", name, setting, values[setting])
		}
		p.pass(rest)
	}
}

// administer has the operator make a change, without which the script cannot go on.
func (p *play) administer(what string, change func(*client.Client) error) {
	if err := p.operator.insist(change); err != nil {
		p.fail("cannot %s: %w", what, err)
	}
}
