package meta_test

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/env"
	"quipu/sim/world"
)

// waitLimit is how much simulated time anything may take that has to happen.
const waitLimit = time.Minute

// cluster is members in a simulated world, with nothing else of a broker.
type cluster struct {
	t        *testing.T
	world    *world.World
	nodes    []*node
	voters   []meta.Voter
	settings map[string]string
	trace    []string
	marks    map[string]int
	// images has the first image seen at each index, to hold the others against.
	images map[string][]byte
	// huge says that there are too many partitions for that.
	huge bool
}

// node is a machine, and the listener of the member that runs on it.
type node struct {
	*meta.Manager
	cluster  *cluster
	id       ids.Node
	machine  *world.Machine
	voters   []meta.Voter
	settings map[string]string

	epoch, cleanEpoch ids.BrokerEpoch
	fatal             error
	leaving           bool
	// logEnd is what the node says of every log; below zero, none is ready.
	logEnd ids.Offset
	// incarnations are those that its data folder records.
	incarnations []uint64
	checked      uint64
}

// newCluster makes machines, of which the first few are voters, and starts none.
func newCluster(t *testing.T, seed uint64, voters, learners int) *cluster {
	c := &cluster{t: t, world: world.New(seed), settings: map[string]string{}, marks: map[string]int{}, images: map[string][]byte{}}
	c.world.OnTrace(func(entry world.TraceEntry) { c.trace = append(c.trace, entry.String()) })
	t.Cleanup(func() {
		c.world.Close()
		if t.Failed() {
			t.Logf("seed %d:\n%s", seed, strings.Join(c.trace[max(0, len(c.trace)-150):], "\n"))
		}
	})
	for id := 1; id <= voters; id++ {
		c.voters = append(c.voters, meta.Voter{Node: ids.Node(id), Address: fmt.Sprintf("n%d:9093", id)})
	}
	for id := 1; id <= voters+learners; id++ {
		c.add(fmt.Sprintf("n%d", id), ids.Node(id))
	}
	return c
}

// forSeeds runs a test with each of the first few seeds, or a hundred times as many under SOAK.
func forSeeds(t *testing.T, count uint64, test func(*testing.T, uint64)) {
	if os.Getenv("SOAK") != "" {
		count *= 100
	}
	for seed := range count {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) })
	}
}

// running is newCluster, started and settled.
func running(t *testing.T, voters, learners int) *cluster {
	c := newCluster(t, 1, voters, learners)
	c.startAll()
	return c
}

func (c *cluster) add(name string, id ids.Node) *node {
	n := &node{cluster: c, id: id, machine: c.world.AddMachine(name), voters: c.voters, cleanEpoch: ids.NoBrokerEpoch}
	n.machine.AfterTurn = n.checkImage
	c.nodes = append(c.nodes, n)
	return n
}

func (c *cluster) startAll() {
	c.t.Helper()
	for _, n := range c.nodes {
		if !n.machine.Up() {
			n.start()
		}
	}
	c.settle()
}

func (n *node) start() {
	values := maps.Clone(n.cluster.settings)
	maps.Copy(values, n.settings)
	resolved, err := settings.NewNode(values)
	if err != nil {
		n.cluster.t.Fatal(err)
	}
	g, _ := guard.New(nil, func(mark *guard.Mark) { n.cluster.marks[mark.Name]++ })
	e := n.machine.Boot()
	config := meta.Config{
		Node: n.id, ClientAddress: n.machine.Address(env.ClientPort), PeerAddress: n.machine.Address(env.PeerPort),
		Voters: n.voters, Settings: resolved, CleanShutdownEpoch: n.cleanEpoch, IncarnationID: e.Rand.Uint64(), DataDir: meta.DataDirInfo{KnownIncarnations: n.incarnations},
	}
	n.incarnations = append(n.incarnations, config.IncarnationID)
	n.epoch, n.cleanEpoch, n.fatal, n.checked, n.leaving = ids.NoBrokerEpoch, ids.NoBrokerEpoch, nil, 0, false
	n.Manager = meta.Start(e, g, peer.NewHub(e, n.id), config, listener{n})
}

// stop is a clean shutdown.
func (n *node) stop() {
	n.cluster.t.Helper()
	n.beginStop()
	n.cluster.await("a node to stop", func() bool { return !n.machine.Up() })
}

func (n *node) beginStop() {
	if n.leaving {
		return
	}
	n.leaving = true
	n.ControlledShutdown(func() {
		n.Close(func(error) {
			if open := n.machine.Disk().OpenFiles(); open > 0 {
				n.cluster.t.Errorf("node %d left %d files open", n.id, open)
			}
			n.cleanEpoch = n.epoch
			n.machine.Crash()
		})
	})
}

func (n *node) wipe() {
	n.machine.Crash()
	n.machine.Disk().Wipe()
	n.cleanEpoch, n.incarnations = ids.NoBrokerEpoch, nil
}

func (n *node) registered() bool { return n.machine.Up() && n.epoch != ids.NoBrokerEpoch }

// checkImage holds every node to the same image at the same index.
func (n *node) checkImage() {
	if !n.registered() || n.AppliedIndex() == n.checked || n.cluster.huge {
		return
	}
	n.checked = n.AppliedIndex()
	key, snapshot := fmt.Sprint(n.Image().ClusterID, n.checked), n.Image().Snapshot()
	if first, ok := n.cluster.images[key]; !ok {
		n.cluster.images[key] = snapshot
	} else if !bytes.Equal(first, snapshot) {
		n.cluster.t.Errorf("node %d has another image at index %d", n.id, n.checked)
	}
}

type listener struct{ *node }

func (w listener) Registered(epoch ids.BrokerEpoch) {
	if w.epoch != ids.NoBrokerEpoch {
		w.cluster.t.Errorf("node %d registered twice in one run", w.id)
	}
	w.epoch = epoch
}

func (w listener) Applied(meta.Delta) {
	if w.epoch == ids.NoBrokerEpoch {
		w.cluster.t.Errorf("node %d was shown a change before its registration", w.id)
	}
}

func (w listener) LogInfo(ids.Partition) (meta.LogInfo, bool) {
	return meta.LogInfo{LogEndOffset: w.logEnd, LogDetails: image.LogDetails{Epochs: []image.EpochStart{{}}}}, w.logEnd >= 0
}

func (w listener) Fatal(err error) {
	w.cluster.world.Tracef(w.machine.Name(), "fatal: %v", err)
	w.fatal = err
	w.machine.Crash()
}

func (c *cluster) await(what string, condition func() bool) {
	c.t.Helper()
	if !c.world.RunUntil(condition, waitLimit) {
		c.t.Fatalf("gave up waiting for %s", what)
	}
}

// took awaits a condition, and tells how much simulated time that took.
func (c *cluster) took(what string, condition func() bool) time.Duration {
	c.t.Helper()
	start := c.world.Now()
	c.await(what, condition)
	return c.world.Now() - start
}

func (c *cluster) up() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.machine.Up() })
}

// settle waits until the running nodes are all available, and agree on everything.
func (c *cluster) settle() {
	c.t.Helper()
	c.await("the cluster to settle", func() bool {
		up := c.up()
		return !slices.ContainsFunc(up, func(n *node) bool {
			return !n.registered() || !n.Image().Node(n.id).Available() || n.IsVoter() != (int(n.id) <= max(len(c.voters), 1)) ||
				n.AppliedIndex() != up[0].AppliedIndex() || n.Controller() != up[0].Controller() ||
				n.Controller() == ids.NoNode || !c.node(n.Controller()).machine.Up()
		})
	})
}

func (c *cluster) node(id ids.Node) *node { return c.nodes[id-1] }

func (c *cluster) controller() *node { return c.node(c.up()[0].Controller()) }

// follower is a running node that is not the controller.
func (c *cluster) follower() *node {
	return c.up()[slices.IndexFunc(c.up(), func(n *node) bool { return n != c.controller() })]
}

func (c *cluster) isolate(n *node) {
	for _, other := range c.nodes {
		if other != n {
			c.world.Network().Cut(n.machine.Name(), other.machine.Name())
			c.world.Network().Cut(other.machine.Name(), n.machine.Name())
		}
	}
}

// call makes a call that ends in an error or in none, and waits for that.
func (c *cluster) call(begin func(done func(error))) (err error) {
	c.t.Helper()
	answered := false
	begin(func(outcome error) { err, answered = outcome, true })
	c.await("an answer", func() bool { return answered })
	return err
}

func (n *node) tryCreate(spec meta.TopicSpec) (topic *meta.Topic, err error) {
	n.cluster.t.Helper()
	err = n.cluster.call(func(done func(error)) {
		n.CreateTopic(spec, 30*time.Second, func(made *meta.Topic, err error) { topic = made; done(err) })
	})
	return topic, err
}

// create makes the topic "orders" with the default replication factor, and gives its first partition.
func (n *node) create(partitions int32) ids.Partition {
	n.cluster.t.Helper()
	n.cluster.huge = partitions > 1000
	topic, err := n.tryCreate(meta.TopicSpec{Name: "orders", Partitions: partitions, ReplicationFactor: meta.Default})
	if err != nil {
		n.cluster.t.Fatal(err)
	}
	return ids.Partition{Topic: topic.ID}
}

// expectFatal fails unless the node stops with an error that has these words.
func (n *node) expectFatal(words string) {
	n.cluster.t.Helper()
	n.cluster.await("a fatal error", func() bool { return n.fatal != nil })
	if message := n.fatal.Error(); !strings.Contains(message, words) || strings.Contains(message, "\n") {
		n.cluster.t.Errorf("got %q, want one line with %q", message, words)
	}
}

func (listener) CutOffChanged() {}
