package timing

import (
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
)

// rejoinTime is how long a node that runs again may take to be in the ISR: a few redials, and no timeout.
const rejoinTime = 1500 * time.Millisecond

// leaveAlone requires that nothing happens for longer than any timeout, although records are written.
func (s *stage) leaveAlone() {
	epoch := s.state().PartitionEpoch
	for range 3 {
		acknowledged := s.write(3, 100)
		s.timeFrom("a client writes")
		s.expect("the write is acknowledged", acknowledged, 0, slack)
		s.sleep(max(s.session, s.stall, min(s.lag, s.session)) / 3)
	}
	s.expectNobodyFenced(ids.NoNode)
	s.expectOnlyHeartbeats()
	if s.controllerReplaced() || s.state().PartitionEpoch != epoch {
		s.violate("there is no fault, but the controller goes from node %d to node %d, and the partition epoch from %d to %d",
			s.controller.ID, s.Watcher.Controller(), epoch, s.state().PartitionEpoch)
	}
}

// The kinds of peer message that begin a link, carry Raft and heartbeats, and ask to join the cluster.
const helloKind, envelopeKind, joinKind = 1, 10, 11

// expectOnlyHeartbeats requires that idle nodes keep their links, and write next to nothing to the Raft log.
func (s *stage) expectOnlyHeartbeats() {
	// Other topics' partitions may still go back to their preferred leaders, or have a read barrier.
	const spareEntries, spareRounds, ticks = 3, 4, 15
	network, sent, applied := s.world.Network(), map[uint16]int{}, s.metadata().Applied
	watching := network.OnWrite
	network.OnWrite = func(from, to string, frame []byte) {
		watching(from, to, frame)
		if kind, ok := cluster.PeerMessageKind(frame); ok && to != clientHost && from != clientHost {
			sent[kind]++
		}
	}
	s.sleep(ticks * s.tick)
	network.OnWrite = watching
	entries, others := int(s.metadata().Applied-applied), len(s.Cluster.Nodes)-1
	most := others * (2*(ticks+spareRounds) + int(ticks*s.tick/s.heartbeat) + 1 + 6*entries)
	if entries > spareEntries || sent[helloKind]+sent[joinKind] > 0 || sent[envelopeKind] > most {
		s.violate("idle nodes need at most %d Raft entries and %d heartbeats in %v, and no new link or request to join, but have %d, %d, %d and %d",
			spareEntries, most, ticks*s.tick, entries, sent[envelopeKind], sent[helloKind], sent[joinKind])
	}
}

// expectNobodyFenced requires that no node but the one given has been fenced since the roles were cast.
func (s *stage) expectNobodyFenced(except ids.Node) {
	for _, n := range s.Cluster.Nodes {
		if n.ID != except && s.Watcher.Fencings(n.ID) > s.fencings[n.ID] {
			s.violate("node %d has had no fault, but was fenced", n.ID)
		}
	}
}

// pauseLeader times the fencing of a silent node, its return to the ISR, and the election that gives it its partition back.
func (s *stage) pauseLeader() {
	latest := s.session + 2*s.tick
	s.leader.Pause(latest + 2*slack)
	resumes := s.world.Now() + latest + 2*slack
	s.timeFrom("the leader's process is paused")
	s.expect("it is fenced", s.fenced(s.leader), s.session-s.heartbeat, latest)
	s.sleep(resumes - s.world.Now())
	s.timeFrom("it runs again")
	s.expect("it is in the ISR", s.inISR(s.leader), 0, rejoinTime)
	interval := s.Watcher.Terms.Duration("leader.imbalance.check.interval.seconds")
	s.expect("it leads again, as the preferred leader", func() bool { return s.state().Leader == s.leader.ID }, interval, 2*(interval+s.tick))
	s.expectNobodyFenced(s.leader.ID)
}

// crashLeader times the fencing of a dead node, its becoming stale, and its return.
func (s *stage) crashLeader() {
	s.Faults.CrashNode(s.leader.ID)
	s.timeFrom("the leader's process is killed")
	s.expect("it is fenced", s.fenced(s.leader), 0, slack)
	limit := s.Watcher.Terms.Duration("replica.stale.time.ms")
	s.expect("its replica is stale", func() bool { return slices.Contains(s.state().Stale, s.leader.ID) }, limit, limit+limit/8+2*s.tick)
	s.Faults.StartNodes()
	s.timeFrom("it starts again")
	s.expect("it is in the ISR", s.inISR(s.leader), 0, rejoinTime+s.election)
	s.expectNobodyFenced(s.leader.ID)
}

func (s *stage) stopLeader() {
	s.stop(s.leader)
	s.Faults.StartNodes()
	s.timeFrom("it starts again")
	s.expect("it is in the ISR", s.inISR(s.leader), 0, rejoinTime+s.election)
}

func (s *stage) stopController() {
	if s.stop(s.controller); !s.controllerReplaced() {
		s.violate("node %d is the controller and was told to stop, but has exited before another took over", s.controller.ID)
	}
}

// stop times a controlled shutdown.
func (s *stage) stop(n *cluster.Node) {
	s.Faults.StopNode(n.ID)
	s.timeFrom("a node is told to stop")
	s.expect("it leads nothing, and is in no ISR", func() bool {
		state, _ := s.metadata().Node(n.ID)
		return state.Stopping && !slices.ContainsFunc(s.metadata().Partitions, func(p replicas.PartitionState) bool { return slices.Contains(p.ISR, n.ID) })
	}, 0, slack)
	s.expect("it has exited", not(n.Up), 0, 3*time.Second)
}

// pauseController times the election of another, which must then give every node a whole session.
func (s *stage) pauseController() {
	term, latest := s.Watcher.Raft.Term(), 4*s.election
	s.controller.Pause(latest + s.session + 2*s.tick + 4*slack)
	s.timeFrom("the controller's process is paused")
	if s.splitsTheVote(term, latest) {
		return
	}
	s.expect("another node is the controller", s.controllerReplaced, s.election-s.tick, latest)
	s.expect("the old controller is fenced", s.fenced(s.controller), s.session, s.session+2*s.tick)
	s.expectNobodyFenced(s.controller.ID)
}

// crashController requires that the others do not wait out the election timeout for a process that is known to be dead.
func (s *stage) crashController() {
	term, latest := s.Watcher.Raft.Term(), s.election*9/10-slack
	s.Faults.CrashNode(s.controller.ID)
	s.timeFrom("the controller's process is killed")
	if s.splitsTheVote(term, latest) {
		return
	}
	s.expect("another node is the controller", s.controllerReplaced, 0, latest)
	s.expect("the old controller is fenced", s.fenced(s.controller), 0, slack+s.tick)
	s.expectNobodyFenced(s.controller.ID)
}

// delayVoteRequest has a voter learn of a term from another voter, and only then get the candidate's request
// for its vote. That vote is a write of its own to the Raft log, where any other comes with a new term.
func (s *stage) delayVoteRequest() {
	hold := func(from, to ids.Node) (release func()) {
		return s.Cluster.HoldMessages(cluster.HostName(from), cluster.HostName(to), cluster.ControlMessages)
	}
	const candidate, other, voter = 1, 2, 3 // The lowest id campaigns first.
	term, releaseRequest := s.Watcher.Raft.Term(), hold(candidate, voter)
	for _, n := range s.Cluster.Nodes {
		s.Faults.CrashNode(n.ID)
	}
	s.Faults.StartNodes()
	s.world.RunUntil(func() bool { return s.Failed() || s.Watcher.Raft.CandidatesAfter(term) > 0 }, s.election)
	defer hold(other, candidate)() // A winner's first entry would follow its request, and be stored with the vote.
	s.world.RunUntil(func() bool { return s.Failed() || s.Watcher.Raft.StoredTerm(voter) > term }, s.election)
	defer hold(voter, other)() // The voter would win the next term first.
	releaseRequest()
	s.sleep(4 * slack)
}

// splitsTheVote waits for an election, and reports whether that has had several candidates.
// Raft then bounds neither its time, nor how long its winner stays.
func (s *stage) splitsTheVote(term uint64, limit time.Duration) bool {
	s.await(s.controllerReplaced, limit)
	return s.Watcher.Raft.CandidatesAfter(term) > 1
}
