package aging

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/fault"
	"quipu/sim/plan"
	"quipu/sim/watch"
	"quipu/sim/world"
)

const (
	// host is the client's name, and prefix begins those of its topics, groups and transactional ids.
	host, prefix = "later", "later-"
	pollInterval = 20 * time.Millisecond
	day          = 24 * time.Hour
)

// Run is a run whose faults are over, and whose other clients have finished.
type Run struct {
	Plan    *plan.Plan
	Cluster *cluster.Cluster
	Faults  *fault.Injector
	Watcher *watch.Watcher
	Login   client.Login
	Observe client.Observer
	// WhyNotConverged gives "" once all nodes serve, and the replicas are equal.
	WhyNotConverged func() string
	// Report is given each violation. The run must end at the first.
	Report func(*invariants.Violation)
	// Counts is added to, by name.
	Counts map[string]int
}

// Start begins whichever phases the plan asks for. They are over when the task is done.
func Start(r Run) *world.Task {
	return r.Cluster.World.Go(host, func(task *world.Task) {
		s := &stage{Run: r, session: newSession(task, r.Cluster, client.Options{Login: r.Login, Observe: r.Observe}, r.Report)}
		defer s.Close()
		s.uncordon()
		if r.Login.User != "" {
			s.outlastLogin()
		}
		if r.Plan.Counters {
			s.passEndsOfCounters()
		}
		if r.Plan.Old {
			s.growOld()
		}
		if r.Plan.Large > 0 {
			s.growLarge()
		}
	})
}

// stage is the client, with its power over the nodes.
type stage struct {
	Run
	*session
	// absent is the node that is being kept down, or nil.
	absent *cluster.Node
	// unwatched is set once the checkers no longer see each turn.
	unwatched bool
}

func (s *stage) tracef(format string, args ...any) { s.World().Tracef(host, format, args...) }

// setting gives a node setting that is a number, as the plan has it or else by its documented default.
func (s *stage) setting(name string, byDefault int64) int64 {
	if value, err := strconv.ParseInt(s.Plan.Settings[name], 10, 64); err == nil {
		return value
	}
	return byDefault
}

// duration is setting for a time in milliseconds.
func (s *stage) duration(name string, byDefault time.Duration) time.Duration {
	return time.Duration(min(s.setting(name, byDefault.Milliseconds()), (1000*day).Milliseconds())) * time.Millisecond
}

// uncordon lets new replicas onto the last node, which an operator may have begun to drain.
func (s *stage) uncordon() {
	if last := s.Plan.Nodes; last > s.Plan.Voters {
		s.retry("lifting a cordon", func() error {
			return s.Admin.SetBrokerConfig(s.Cluster.BootstrapServers()[last-1], strconv.Itoa(last), "cordoned.log.dirs", nil)
		})
	}
}

// createTopic makes a topic with up to three replicas, and gives its first partition.
func (s *stage) createTopic(name string, partitions int, settings map[string]string) client.Partition {
	name = prefix + name
	s.retry("creating "+name, func() error {
		return ignoring(s.Admin.CreateTopic(name, partitions, min(s.Plan.Nodes, 3), settings), kerr.TopicAlreadyExists)
	})
	s.settle()
	s.retry("finding "+name, func() error { return s.Metadata.Refresh(name) })
	return client.Partition{Topic: name}
}

// state gives a partition as the latest metadata has it.
func (s *stage) state(p client.Partition) replicas.PartitionState {
	all, name := s.Watcher.Checker.LatestMetadata().Partitions, p.String()
	i := slices.IndexFunc(all, func(state replicas.PartitionState) bool { return state.Name == name })
	if i < 0 {
		s.fail(PromiseAnswers, "%s was created, and is not in the metadata", name)
	}
	return all[i]
}

// settle waits until the cluster is at rest.
func (s *stage) settle() {
	s.await(replicas.PromiseConvergence, func() string {
		switch {
		case s.unwatched:
			return s.whyNotServing()
		case s.absent != nil:
			return s.whyNotAtRestWithout(s.absent.ID)
		}
		return s.WhyNotConverged()
	})
}

// await polls until whyNot gives "". If that takes too long, the promise is broken.
func (s *stage) await(promise string, whyNot func() string) {
	for until, why := s.Now()+patience, whyNot(); why != ""; why = whyNot() {
		if s.Now() > until {
			s.fail(promise, "after %v without a fault, %s", patience, why)
		}
		s.Sleep(pollInterval)
	}
}

func (s *stage) whyNotServing() string {
	for _, n := range s.Cluster.Nodes {
		if !n.Up() || !n.Ready() || s.Faults.Status(n.ID).Stopping {
			return fmt.Sprintf("node %d is not serving", n.ID)
		}
	}
	return ""
}

// whyNotAtRestWithout requires every other replica to be in sync, wherever one of them leads.
func (s *stage) whyNotAtRestWithout(absent ids.Node) string {
	latest := s.Watcher.Checker.LatestMetadata()
	for _, n := range latest.Nodes {
		if n.Fenced != (n.ID == absent) && !n.Stopping || n.ID != absent && s.Watcher.Status(n.ID).Applied != latest.Applied {
			return fmt.Sprintf("node %d is down, and the metadata has %+v, which has applied %d entries of %d", absent, n, s.Watcher.Status(n.ID).Applied, latest.Applied)
		}
	}
	for _, p := range latest.Partitions {
		if p.Leader != ids.NoNode && slices.ContainsFunc(p.Replicas, func(n ids.Node) bool { return slices.Contains(p.ISR, n) == (n == absent) }) {
			return fmt.Sprintf("node %d is down, and %s has the ISR %v of %v", absent, p.Name, p.ISR, p.Replicas)
		}
	}
	return ""
}

// stop ends the processes of some nodes, gracefully or not, and waits until they are down.
func (s *stage) stop(graceful bool, nodes ...*cluster.Node) {
	for _, n := range nodes {
		s.World().After(0, func() { s.Faults.KeepDown(n.ID, graceful) }) // A task cannot end another coroutine.
	}
	s.await(PromiseAnswers, func() string {
		if i := slices.IndexFunc(nodes, (*cluster.Node).Up); i >= 0 {
			return fmt.Sprintf("node %d has not stopped", nodes[i].ID)
		}
		return ""
	})
}

// start starts some nodes that are down, and waits until the cluster is at rest.
func (s *stage) start(nodes ...*cluster.Node) {
	for _, n := range nodes {
		s.Faults.Start(n.ID)
	}
	s.Counts["later_restarts"]++
	s.Close()
	s.settle()
}

// restart stops or kills some nodes, and starts them again.
func (s *stage) restart(nodes ...*cluster.Node) {
	s.stop(s.chance(2), nodes...)
	s.start(nodes...)
}

// restartAny restarts one node or all.
func (s *stage) restartAny() {
	if s.chance(2) {
		s.restart(s.Cluster.Nodes...)
	} else {
		s.restart(oneOf(s.session, s.Cluster.Nodes...))
	}
}
