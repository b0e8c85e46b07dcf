package voters

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"quipu/core"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/quorum"
	"quipu/core/env"
	"quipu/invariants"
	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// The promises of a cluster whose voters change.
const (
	PromiseKeepsMajority = "a change of the voters is refused if it would lose the majority"
	PromiseGoesOn        = "a cluster works while a majority of its present voters runs, whatever --voters lists"
	PromiseOneCluster    = "a node of a cluster that has grown founds no second one"
	PromiseKeepsRecords  = "growing loses nothing that was acknowledged, and a recovery nothing that a survivor had"
	PromiseNewNumbers    = "after a recovery, producer ids and epochs go on above all that were given out"
	PromiseKeptOut       = "after a recovery, no node takes part with its old metadata"
)

// The runbooks, by their names in a plan.
const (
	Grow    = "grow"
	Recover = "recover"
)

const (
	host = "operator"
	// patience is how long a sound cluster may take over any step.
	patience     = 30 * time.Second
	pollInterval = 20 * time.Millisecond
	forever      = 1000 * time.Hour
)

// stage is the operator, with its power over the nodes.
type stage struct {
	*client.Client
	cluster *cluster.Cluster
	report  func(*invariants.Violation)
	// clusterID is that of the first node to serve, and seen has each node's last process that did.
	clusterID string
	seen      map[ids.Node]*core.Broker
	// refusals has the error of each node that may refuse to start, once it has.
	refusals map[ids.Node]error
	// countMark is called at each mark that a node reaches, and so is onMark unless it is nil.
	countMark func(*guard.Mark)
	onMark    func(*cluster.Node, *guard.Mark)
	// acknowledged has the records that were, and committed is the group's last offset that was.
	acknowledged []acknowledged
	written      int
	committed    int64
}

// Start plays a runbook in an empty world. It is over when the task is done. countMark is called at each mark.
func Start(w *world.World, runbook string, without []string, countMark func(*guard.Mark), report func(*invariants.Violation)) *world.Task {
	random := w.Rand("shape")
	config, play := cluster.Config{Nodes: 4, Voters: 1, Without: without, FoundingDelay: 1500 * time.Millisecond}, (*stage).grow
	if runbook == Recover {
		config.Voters, play = 3+2*random.IntN(2), (*stage).recoverFromMinority
		config.Nodes = config.Voters + random.IntN(2)
	}
	config.Settings, _ = settings.NewNode(map[string]string{ // These are valid.
		"controller.quorum.election.timeout.ms": "500", "broker.session.timeout.ms": "2000", "broker.heartbeat.interval.ms": "500",
		"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "1", "log.write.ahead.bytes": "8192",
		"metadata.log.max.entries.between.snapshots": strconv.Itoa(1 << random.IntN(10)),
	})
	c, _ := cluster.New(w, config) // The run has checked the names.
	return w.Go(host, func(task *world.Task) {
		s := &stage{cluster: c, report: report, refusals: map[ids.Node]error{}, seen: map[ids.Node]*core.Broker{}, countMark: countMark}
		s.Client = s.newClient(task, c.BootstrapServers())
		for _, n := range c.Nodes {
			n.AfterTurn = func() { s.afterTurn(n) }
		}
		play(s)
		s.Close()
	})
}

func (s *stage) newClient(task *world.Task, brokers []string) *client.Client {
	return client.New(task, client.Options{Brokers: brokers, Timeout: 3 * time.Second, OnBadResponse: func(err error) {
		s.report(invariants.Broken(PromiseGoesOn, "%v", err))
	}})
}

// reconnect gives the operator a new client, of the nodes that run.
func (s *stage) reconnect() {
	var brokers []string
	for _, n := range s.running() {
		brokers = append(brokers, n.Address(env.ClientPort))
	}
	s.Close()
	s.Client = s.newClient(s.Task, brokers)
}

// require reports a violation unless the condition holds, and then never returns.
func (s *stage) require(holds bool, promise, format string, args ...any) {
	if !holds {
		s.report(invariants.Broken(promise, format, args...))
		s.Sleep(forever)
	}
}

func (s *stage) tracef(format string, args ...any) { s.World().Tracef(host, format, args...) }

// chance is true one time in n.
func (s *stage) chance(n int) bool { return s.Rand().IntN(n) == 0 }

func (s *stage) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.Rand().Int64N(int64(limit)))
}

// retry repeats an attempt until it succeeds, whatever its errors.
func (s *stage) retry(what string, attempt func() error) {
	until := s.Now() + patience
	for err := attempt(); err != nil; err = attempt() {
		s.require(s.Now() < until, PromiseGoesOn, "after %v, %s: %v", patience, what, err)
		s.Sleep(pollInterval + s.upTo(5*pollInterval))
	}
}

// afterTurn looks at the cluster id of each node that serves, until it has seen it.
func (s *stage) afterTurn(n *cluster.Node) {
	if !n.Ready() || s.seen[n.ID] == n.Broker() {
		return
	}
	s.seen[n.ID] = n.Broker()
	id := n.Broker().View().Image.ClusterID
	if s.clusterID == "" {
		s.clusterID = id
	} else if id != s.clusterID {
		s.report(invariants.Broken(PromiseOneCluster, "node %d serves cluster %s, and the others %s", n.ID, id, s.clusterID))
	}
}

// start starts the nodes that are down.
func (s *stage) start(nodes ...*cluster.Node) {
	for _, n := range nodes {
		if n.Up() {
			continue
		}
		s.tracef("starts %s", n.Name())
		n.Start(cluster.Hooks{
			OnExit: func(err error) { s.World().After(0, func() { s.handleExit(n, err) }) },
			OnMark: func(mark *guard.Mark) {
				if s.countMark(mark); s.onMark != nil {
					s.onMark(n, mark)
				}
			},
		})
	}
}

func (s *stage) handleExit(n *cluster.Node, err error) {
	s.tracef("%s exits: %v", n.Name(), err)
	n.Crash()
	switch _, mayRefuse := s.refusals[n.ID]; {
	case mayRefuse:
		s.refusals[n.ID] = err
	case errors.Is(err, quorum.ErrNoMetadata): // The node that has it is slow to start, and a supervisor tries again.
		s.start(n)
	default:
		s.report(invariants.Broken(PromiseGoesOn, "node %d exits: %v", n.ID, err))
	}
}

// end gives one of the ways in which a node's process can end at once.
func (s *stage) end(n *cluster.Node) func() {
	if s.chance(2) {
		return n.Crash
	}
	return n.PowerOff
}

// kill ends the nodes' processes.
func (s *stage) kill(nodes ...*cluster.Node) {
	for _, n := range nodes {
		s.tracef("kills %s", n.Name())
		s.World().After(0, s.end(n)) // A task cannot end another coroutine.
	}
	s.Sleep(time.Microsecond)
}

func (s *stage) running() []*cluster.Node {
	return slices.DeleteFunc(slices.Clone(s.cluster.Nodes), func(n *cluster.Node) bool { return !n.Up() })
}

// underFaults does some work while one short fault after another strikes the nodes that run.
func (s *stage) underFaults(work func()) {
	working := true
	faults := s.Go(func(task *world.Task) {
		for task.Sleep(s.upTo(300 * time.Millisecond)); working; task.Sleep(s.upTo(time.Second)) {
			nodes, network, lasts := s.running(), s.World().Network(), s.upTo(1500*time.Millisecond)
			n, other := nodes[s.Rand().IntN(len(nodes))], nodes[s.Rand().IntN(len(nodes))]
			switch s.Rand().IntN(4) {
			case 0:
				s.tracef("%s pauses for %v", n.Name(), lasts)
				n.Pause(lasts)
			case 1:
				s.tracef("%s cannot reach %s for %v", n.Name(), other.Name(), lasts)
				network.Cut(n.Name(), other.Name())
			default:
				s.tracef("%s is down for %v", n.Name(), lasts)
				s.World().After(0, s.end(n))
			}
			task.Sleep(lasts + time.Microsecond)
			network.Heal()
			s.start(n)
		}
	})
	work()
	for working = false; !faults.Done(); {
		s.Sleep(pollInterval)
	}
}

// image is the newest metadata that a serving node has, or nil.
func (s *stage) image() (newest *meta.Image) {
	var applied uint64
	for _, n := range s.running() {
		if view := n.View(); n.Ready() && view.Applied > applied {
			newest, applied = view.Image, view.Applied
		}
	}
	return newest
}

// settle waits until each running node serves and votes if it is meant to, and all their replicas are in sync.
func (s *stage) settle() {
	s.retry("the cluster has not settled", func() error {
		image := s.image()
		for _, n := range s.running() {
			view := n.View()
			if !n.Ready() || !image.Node(n.ID).Available() || image.Node(n.ID).Epoch != view.BrokerEpoch || view.Voting != slices.Contains(image.Voters, n.ID) {
				return fmt.Errorf("node %d serves: %t, and votes: %t", n.ID, n.Ready(), view.Voting)
			}
		}
		for id, p := range image.Partitions {
			if slices.ContainsFunc(p.Replicas, func(n ids.Node) bool { return s.cluster.Node(n).Up() != slices.Contains(p.ISR, n) }) {
				return fmt.Errorf("partition %d of %s is %+v", id.Index, image.TopicByID(id.Topic).Name, *p)
			}
		}
		return nil
	})
}

// list sets a node's --voters.
func (s *stage) list(n *cluster.Node, voters ...ids.Node) {
	n.Voters = nil
	for _, id := range voters {
		n.Voters = append(n.Voters, meta.Voter{Node: id, Address: s.cluster.Node(id).Address(env.PeerPort)})
	}
}
