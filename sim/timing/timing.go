package timing

import (
	"maps"
	"slices"
	"strings"
	"time"

	"quipu/core"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/record"
	"quipu/invariants"
	"quipu/invariants/replicas"
	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/fault"
	"quipu/sim/plan"
	"quipu/sim/watch"
	"quipu/sim/world"
)

// PromiseOnTime is broken by a step that comes sooner or later than the settings allow.
const PromiseOnTime = "a quiet cluster answers a fault neither early nor late"

const (
	topic, clientHost = "timed", "timer"
	// slack is more than a few messages and fsyncs take on the hardware here, at their slowest.
	slack = 50 * time.Millisecond
	// patience bounds the steps for which no time is documented.
	patience = 30 * time.Second
	// settleTime lets the links of nodes that have just started forget their failed dials.
	settleTime = 1200 * time.Millisecond
	// pollInterval is the precision of every time that is measured.
	pollInterval = 5 * time.Millisecond
)

// Run is the run that a timed fault ends. Its nodes must all have stopped cleanly.
type Run struct {
	Plan    *plan.Plan
	Cluster *cluster.Cluster
	Watcher *watch.Watcher
	Faults  *fault.Injector
	// Client has the options of a client that may do anything.
	Client client.Options
	// WhyNotConverged gives "" if all nodes serve and all replicas are equal.
	WhyNotConverged func() string
	// Report is given each violation, and Failed says whether the run has had one.
	Report func(*invariants.Violation)
	Failed func() bool
}

// scenario is a timed fault, and the node settings that it needs in place of the plan's.
type scenario struct {
	play     func(*stage)
	settings map[string]string
}

// longSession has the leader stay registered for longer than it waits for the controller's answer.
var longSession = map[string]string{"broker.session.timeout.ms": "9000", "broker.heartbeat.interval.ms": "2000", "replica.lag.time.max.ms": "200"}

// smallFetches has a follower that returns be far behind, and need many fetches.
var smallFetches = map[string]string{"replica.lag.time.max.ms": "200", "replica.fetch.max.bytes": "2000", "replica.stale.time.ms": "86400000"}

var scenarios = map[plan.Timed]scenario{
	plan.TimedNothing:           {(*stage).leaveAlone, nil},
	plan.TimedPausedLeader:      {(*stage).pauseLeader, map[string]string{"leader.imbalance.check.interval.seconds": "1"}},
	plan.TimedCrashedLeader:     {(*stage).crashLeader, map[string]string{"replica.stale.time.ms": "1500"}},
	plan.TimedStoppedLeader:     {(*stage).stopLeader, nil},
	plan.TimedFrozenDisk:        {(*stage).freezeLeadersDisk, nil},
	plan.TimedPausedController:  {(*stage).pauseController, nil},
	plan.TimedCrashedController: {(*stage).crashController, nil},
	plan.TimedStoppedController: {(*stage).stopController, nil},
	plan.TimedLateVoteRequest:   {(*stage).delayVoteRequest, nil},
	plan.TimedIsolatedLeader:    {(*stage).isolateLeader, nil},
	plan.TimedLoweredMinimum:    {(*stage).lowerMinimum, nil},
	plan.TimedLaggingFollower:   {(*stage).starveFollower, map[string]string{"replica.stale.time.ms": "86400000"}},
	plan.TimedUnansweredExpand:  {(*stage).withholdAnswerToExpand, longSession},
	plan.TimedLostExpand:        {(*stage).withholdExpand, longSession},
	plan.TimedLeaderThrottle:    {func(s *stage) { s.throttle("leader") }, smallFetches},
	plan.TimedFollowerThrottle:  {func(s *stage) { s.throttle("follower") }, smallFetches},
}

// stage is a quiet cluster, and the roles that its nodes had before the fault.
type stage struct {
	Run
	world *world.World
	// The times are from the terms. tick is how often a node looks at its timeouts, and stall is how long it lets one hold up the others.
	election, session, heartbeat, lag, tick, stall time.Duration

	// partition is one of the topic's. Neither its leader nor follower is the controller, and its leader is a learner if one leads.
	partition                    client.Partition
	id                           ids.Partition
	controller, leader, follower *cluster.Node
	// fencings has how often each node had been fenced by then.
	fencings map[ids.Node]int
	// view is kept so that the next look at the leader can reuse its memory.
	view core.View
	// since is what the next step is timed from, and cause says what happened then.
	since time.Duration
	cause string
}

// Play starts the nodes, and times their answer to the plan's timed fault. It leaves them running.
func (r Run) Play() {
	s, scenario := &stage{Run: r, world: r.Cluster.World}, scenarios[r.Plan.Timed]
	s.world.Tracef("checker", "the nodes start again, for the timed fault %s", r.Plan.Timed)
	s.startNodes(scenario.settings)
	s.converge()
	s.finish("a topic is created", s.start(func(c *client.Client) {
		c.Admin.EnsureTopic(topic, s.Plan.Nodes, 3, map[string]string{"min.insync.replicas": "2"})
	}))
	s.converge()
	if s.sleep(max(settleTime, 2*s.election)); s.Failed() {
		return
	}
	s.castRoles()
	if s.finish("a write is acknowledged", s.write(1, 1)); !s.Failed() {
		s.sleep(s.stall/4 + slack) // The leader's next look for a stall finds that nothing waits.
		scenario.play(s)
	}
	s.Faults.StartNodes()
	s.converge()
}

func (s *stage) startNodes(changed map[string]string) {
	values := map[string]string{}
	maps.Copy(values, s.Plan.Settings)
	maps.Copy(values, changed)
	resolved, _ := settings.NewNode(values) // The plan has been checked.
	s.Watcher.Terms.Restart(values)
	s.world.Network().Latency = 100 * time.Microsecond
	for _, n := range s.Cluster.Nodes {
		own := *resolved
		own.Rack, own.MaxFeatureLevel = n.Settings.Rack, n.Settings.MaxFeatureLevel
		n.Settings, n.DiskTime, n.TurnTime = own, 10*time.Microsecond, 10*time.Microsecond
	}
	t := s.Watcher.Terms
	s.election, s.session = t.Duration("controller.quorum.election.timeout.ms"), t.Duration("broker.session.timeout.ms")
	s.heartbeat, s.lag = t.Duration("broker.heartbeat.interval.ms"), t.Duration("replica.lag.time.max.ms")
	s.tick, s.stall = s.election/5, max(s.session*2/3, 3*s.election)
	s.Faults.StartAgain()
}

func (s *stage) castRoles() {
	s.controller, s.fencings = s.Cluster.Node(s.Watcher.Controller()), map[ids.Node]int{}
	for _, n := range s.Cluster.Nodes {
		s.fencings[n.ID] = s.Watcher.Fencings(n.ID)
	}
	for _, p := range s.metadata().Partitions {
		if strings.HasPrefix(p.Name, topic+"-") && p.Leader != s.controller.ID && (s.leader == nil || s.leader.IsVoter()) {
			follower := slices.IndexFunc(p.Replicas, func(n ids.Node) bool { return n != p.Leader && n != s.controller.ID })
			s.partition, s.id = client.Partition{Topic: topic, Index: p.ID.Index}, p.ID
			s.leader, s.follower = s.Cluster.Node(p.Leader), s.Cluster.Node(p.Replicas[follower])
		}
	}
}

func (s *stage) metadata() *replicas.Metadata { return s.Watcher.Checker.LatestMetadata() }

func (s *stage) state() *replicas.PartitionState {
	all := s.metadata().Partitions
	return &all[slices.IndexFunc(all, func(p replicas.PartitionState) bool { return p.ID == s.id })]
}

// The conditions that steps wait for.

func (s *stage) inISR(n *cluster.Node) func() bool {
	return func() bool { return slices.Contains(s.state().ISR, n.ID) }
}

func (s *stage) fenced(n *cluster.Node) func() bool {
	return func() bool { state, _ := s.metadata().Node(n.ID); return state.Fenced }
}

func (s *stage) controllerReplaced() bool { return s.Watcher.Controller() != s.controller.ID }

func not(condition func() bool) func() bool { return func() bool { return !condition() } }

// await runs the world until done reports true, and reports false if the limit or a violation comes first.
func (s *stage) await(done func() bool, limit time.Duration) bool {
	for end := s.world.Now() + limit; !s.Failed() && !done() && s.world.Now() < end; {
		s.world.RunUntil(s.Failed, pollInterval)
	}
	return !s.Failed() && done()
}

func (s *stage) sleep(d time.Duration) { s.world.RunUntil(s.Failed, d) }

func (s *stage) violate(format string, args ...any) {
	s.Report(invariants.Broken(PromiseOnTime, format, args...).About(string(s.Plan.Timed)))
}

// timeFrom says what has just happened. The next step is timed from it.
func (s *stage) timeFrom(cause string) {
	if s.since, s.cause = s.world.Now(), cause; !s.Failed() {
		s.world.Tracef("checker", "timed: %s", cause)
	}
}

// expect requires a step to come within those times of the one before, give or take the slack.
func (s *stage) expect(step string, done func() bool, earliest, latest time.Duration) {
	came := s.await(done, s.since+latest+slack-s.world.Now())
	switch took := (s.world.Now() - s.since).Round(time.Millisecond); {
	case !came:
		s.violate("%s is due at most %v after %s, but has not happened after %v", quoted(step), latest, quoted(s.cause), took)
	case took < earliest-slack:
		s.violate("%s is due at least %v after %s, but happens after %v", quoted(step), earliest, quoted(s.cause), took)
	}
	s.timeFrom(step)
}

func quoted(step string) string { return `"` + step + `"` }

// finish waits for a step that has no documented time.
func (s *stage) finish(step string, done func() bool) {
	if !s.await(done, patience) {
		s.violate("%s has not happened after %v", quoted(step), patience)
	}
}

func (s *stage) converge() {
	if !s.await(func() bool { return s.WhyNotConverged() == "" }, patience+2*s.stall) && !s.Failed() {
		s.Report(invariants.Broken(replicas.PromiseConvergence, "%v after all nodes were started for or after %s, %s", patience+2*s.stall, s.Plan.Timed, s.WhyNotConverged()))
	}
}

// start has a new client do some work, and returns the condition that it is done.
func (s *stage) start(work func(*client.Client)) func() bool {
	done, options := false, s.Client
	options.Timeout, options.OnBadResponse = patience, func(err error) { s.violate("%v", err) }
	s.world.Go(clientHost, func(task *world.Task) {
		c := client.New(task, options)
		work(c)
		c.Close()
		done = true
	})
	return func() bool { return done }
}

// write starts to write so many batches of that size with acks=all, and returns the condition that all are acknowledged.
func (s *stage) write(batches, size int) func() bool {
	return s.start(func(c *client.Client) {
		c.StickTo(s.controller.Address(env.ClientPort)) // It runs, and knows the topic.
		producer := client.NewProducer(c, client.ProducerOptions{Acks: -1, InFlight: client.MaxInFlight, DeliveryTimeout: time.Hour})
		for range batches {
			producer.Add(s.partition, []record.Record{{Timestamp: s.leader.Wall(), Value: make([]byte, size)}})
		}
		producer.Flush()
	})
}
