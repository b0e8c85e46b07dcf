package learn

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/report"
	"quipu/sim/world"
)

const (
	// settleTime is how long a cluster is given to act on what has been done to it.
	settleTime = 500 * time.Millisecond
	// actionTimeout is how long an action waits for a cluster that may never answer.
	actionTimeout = 20 * time.Second
	// maxWorlds is how many startCluster tries.
	maxWorlds = 20
)

// sceneState is one scene's world.
type sceneState struct {
	world    *world.World
	cluster  *cluster.Cluster
	settings *settings.Node
	// declared is what the parser has found in all the scene's lines.
	declared *scope
	nodes    []*node
	// recorder is nil unless a timeline is wanted.
	recorder *report.Recorder
	// lastController is the controller as of the last snapshot.
	lastController ids.Node

	// clientsByName has the clients by name, and clients has them in the order of their making.
	clientsByName map[string]any
	clients       []any
	// operator makes topics and asks about offsets.
	operator *scriptedClient
	topics   []string
	// snapshots has each partition as it was after the last action.
	snapshots map[client.Partition]*partitionSnapshot
	// committedRecords has every record that a snapshot has had below a high watermark.
	committedRecords map[recordID]bool
	// sent has every batch of the scene's producers, in order.
	sent []*sentBatch
	// faults are those in force, and cuts counts them for each link.
	faults []*fault
	cuts   map[link]int
}

// node is a node of the scene's cluster, with what the script has done to it.
type node struct {
	*cluster.Node
	// exitErr is why the broker has stopped by itself, or nil.
	exitErr error
}

// A lesson has few groups and transactions, and starts sooner without fifty partitions for each.
var smallCluster = map[string]string{"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"}

func parseCluster(w *lineArgs) action {
	if w.nodes > 0 {
		w.failf("this scene has a cluster already; start another with a line such as \"scene Once more\"")
	}
	nodes, latency := w.number("nodes", 1, 1, maxNodes), w.time("latency", time.Millisecond, 10*time.Microsecond, 10*time.Millisecond)
	w.nodes = nodes
	scene := w.scope
	if name := w.option("without", ""); name != "" {
		w.switchOff(name)
	}
	given, values := w.settings(), maps.Clone(smallCluster)
	maps.Copy(values, given)
	for _, name := range sortedKeys(values) {
		if strings.HasSuffix(name, "num.partitions") {
			w.asNumber(name, values[name], 1, maxPartitions)
		}
	}
	resolved, err := settings.NewNode(values)
	w.check(err)
	return func(p *player) {
		if p.startCluster(nodes, latency, resolved, scene); len(given) > 0 {
			p.narrate("The cluster has %s. It sets %s.", plural(nodes, "node"), listSettings(given))
		}
		for _, name := range scene.without {
			p.setFact(unguarded)
			p.narrate("The safeguard %s is switched off.", name)
		}
	}
}

func (w *lineArgs) switchOff(safeguard string) {
	_, err := guard.New([]string{safeguard}, nil)
	if w.check(err); !slices.Contains(w.without, safeguard) {
		w.without = append(w.without, safeguard)
	}
}

func parseWithout(w *lineArgs) action {
	name := w.next("a safeguard")
	w.switchOff(name)
	return func(p *player) { p.narrate("The whole scene is played without %s.", name) }
}

// startCluster owes nothing to earlier scenes, so a scene plays the same when it is copied out of its script.
//
// Which voter wins the first election is chance, though mostly n1 does. It tries one world after another
// until that is so, or "crash controller" would mean another node after any change to the broker's timing.
func (p *player) startCluster(nodes int, latency time.Duration, resolved *settings.Node, declared *scope) {
	// An even count of voters is no safer than one fewer, so the last of those is a learner.
	config := cluster.Config{Nodes: nodes, Voters: nodes - 1 + nodes%2, Settings: resolved, Without: declared.without}
	for attempt := range uint64(maxWorlds) {
		p.closeWorld()
		if p.formCluster(world.New(p.options.Seed*maxWorlds+attempt), latency, config, declared); p.controller() == 1 {
			break
		}
	}
	p.operator, p.lastController = p.newClient("(operator)"), p.controller()
}

func (p *player) formCluster(w *world.World, latency time.Duration, config cluster.Config, declared *scope) {
	p.sceneState = &sceneState{
		world: w, settings: config.Settings, declared: declared,
		clientsByName: map[string]any{}, committedRecords: map[recordID]bool{}, cuts: map[link]int{},
	}
	p.world.Network().Latency = latency
	p.cluster, _ = cluster.New(p.world, config) // The parser has checked the safeguard's name.
	for _, n := range p.cluster.Nodes {
		p.nodes = append(p.nodes, &node{Node: n})
	}
	p.startRecording()
	for _, n := range p.nodes {
		n.start()
	}
	if !p.await(p.cluster.Formed, 3*actionTimeout) {
		p.fail("with these settings the cluster does not start")
	}
}

// endScene ends the scene's world, if there is one.
func (p *player) endScene() {
	if p.sceneState != nil {
		p.stopRecording()
		p.closeWorld()
	}
}

func (p *player) closeWorld() {
	if p.sceneState != nil {
		p.effort += p.world.Events()
		p.world.Close()
		p.sceneState = nil
	}
}

func (n *node) start() { n.Start(cluster.Hooks{OnExit: func(err error) { n.exitErr = err }}) }

// image is the newest metadata on any running node, or nil.
func (s *sceneState) image() *meta.Image {
	return slices.MaxFunc(s.nodes, func(a, b *node) int { return cmp.Compare(a.View().Applied, b.View().Applied) }).View().Image
}

// await runs the world until done reports true, and reports false if the limit comes first.
func (p *player) await(done func() bool, limit time.Duration) bool {
	hasExited := func(n *node) bool { return n.exitErr != nil }
	for until := p.world.Now() + limit; ; {
		p.world.RunUntil(func() bool { return done() || p.overBudget() || slices.ContainsFunc(p.nodes, hasExited) }, until-p.world.Now())
		p.chargeEffort(0)
		i := slices.IndexFunc(p.nodes, hasExited)
		if i < 0 {
			return done()
		}
		p.handleExit(p.nodes[i])
	}
}

// handleExit ends the process of a broker that has stopped by itself, as one does that refuses its data folder.
func (p *player) handleExit(n *node) {
	err := n.exitErr
	if n.exitErr = nil; p.operator == nil {
		p.fail("%s has stopped: %w", n.Name(), err)
	}
	n.Crash()
	p.setFact(exited)
	p.recordFault(n.Name(), "stops")
	p.narrate("%s stops by itself: %v.", n.Name(), err)
}

// poll is await, with actionTimeout, for a condition that is too costly to try after every event.
func (p *player) poll(done func() bool) {
	for until := p.world.Now() + actionTimeout; !done() && p.world.Now() < until; {
		p.await(func() bool { return false }, settleTime/10)
	}
}

func (p *player) overBudget() bool { return p.effort+p.world.Events() > maxEffort }

// chargeEffort counts work that is not the world's, and ends a play that has done too much.
func (p *player) chargeEffort(effort int) {
	if p.effort += int64(effort); p.overBudget() {
		p.fail("a script can take at most %d simulated steps; wait less, write less, or make timers longer", maxEffort)
	}
}

// passTime lets time pass, and narrates what has changed in it.
func (p *player) passTime(d time.Duration) {
	p.await(func() bool { return false }, d)
	p.narrateAllChanges()
}

func parseWait(w *lineArgs) action {
	d := w.chargeWait(w.asTime("wait", w.next("a time"), time.Millisecond, maxWait))
	return func(p *player) {
		p.narrate("Time passes: %s.", formatDuration(d))
		p.passTime(d)
	}
}

func parseTopic(w *lineArgs) action {
	name, partitions, replicas := w.declare(aTopic), w.number("partitions", 1, 1, maxPartitions), w.number("replicas", min(w.nodes, 3), 1, w.nodes)
	values := w.settings()
	w.check(settings.CheckTopicSettings(values))
	return func(p *player) {
		p.administer("make "+name, func(c *client.Client) error { return c.Admin.CreateTopic(name, partitions, replicas, values) })
		p.topics = append(p.topics, name)
		text := "The topic " + name + " has " + plural(partitions, "partition")
		if len(p.nodes) > 1 {
			text += " with " + plural(replicas, "replica")
		}
		if len(values) > 0 {
			text += ". It sets " + listSettings(values)
		}
		p.narrate("%s.", text)
		p.passTime(settleTime)
	}
}

func listSettings(values map[string]string) string {
	var pairs []string
	for _, name := range sortedKeys(values) {
		pairs = append(pairs, name+"="+values[name])
	}
	return joinList(pairs, "and")
}

func parseAlter(w *lineArgs) action {
	name, values, partitions := w.name(aTopic), w.settings(), 0
	if text := w.option("partitions", ""); text != "" {
		partitions = w.asNumber("partitions", text, 1, maxPartitions)
	} else if len(values) == 0 && len(w.options) == 0 {
		w.failWithUsage("there is nothing to change")
	}
	for _, setting := range sortedKeys(values) {
		w.check(settings.CheckTopic(setting, values[setting]))
	}
	return func(p *player) {
		if partitions == len(p.partitions(name)) {
			p.narrate("The topic %s keeps its %s.", name, plural(partitions, "partition"))
		} else if partitions > 0 {
			p.administer("give "+name+" "+strconv.Itoa(partitions)+" partitions", func(c *client.Client) error { return c.Admin.CreatePartitions(name, partitions) })
			p.narrate("The topic %s now has %s.", name, plural(partitions, "partition"))
		}
		for _, setting := range sortedKeys(values) {
			p.administer("set "+setting, func(c *client.Client) error { return c.Admin.SetTopicConfig(name, setting, values[setting]) })
			p.narrate("The topic %s now has %s=%s.", name, setting, values[setting])
		}
		p.passTime(settleTime)
	}
}

// administer has the operator make a change, without which the script cannot go on.
func (p *player) administer(what string, change func(*client.Client) error) {
	if err := p.operator.runWithRetries(change); err != nil {
		p.fail("cannot %s: %w", what, err)
	}
}
