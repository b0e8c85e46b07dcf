package timing

import (
	"slices"
	"strconv"
	"time"

	"quipu/core/env"
	"quipu/core/replication/replica"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

// holdRecords keeps the leader's answers from the follower's fetches, until release is called.
func (s *stage) holdRecords() (release func()) {
	return s.Cluster.HoldMessages(s.leader.Name(), s.follower.Name(), cluster.ReplicationMessages)
}

// starveFollower times the shrinking of the ISR, and its expansion.
func (s *stage) starveFollower() {
	release := s.holdRecords()
	if s.lag <= time.Second { // A follower that lacks nothing does not lag, however long it hears nothing.
		s.sleep(s.lag * 3 / 2)
	}
	acknowledged, limit := s.write(1, 1), min(s.lag, s.stall)
	s.timeFrom("a record is written that a follower is not given")
	s.expect("the follower leaves the ISR", not(s.inISR(s.follower)), limit, limit*5/4)
	s.expect("the write is acknowledged", acknowledged, 0, slack)
	release()
	s.timeFrom("the follower is given records again")
	earliest, latest := time.Duration(0), rejoinTime
	// One that has held up writes for the stall timeout is kept out for as long again.
	if s.lag*5/4+slack >= s.stall {
		latest += s.stall
	}
	if s.lag > s.stall*5/4+slack {
		earliest = s.stall - slack
	}
	s.expect("it is in the ISR", s.inISR(s.follower), earliest, latest)
	s.expectNobodyFenced(s.follower.ID)
}

// alterPartitionTimeout is how long a leader waits for the controller's answer to a change of the ISR.
const alterPartitionTimeout = 5 * time.Second

// dropFollower has the follower fall out of the ISR. It catches up once release is called.
func (s *stage) dropFollower() (release func()) {
	release = s.holdRecords()
	s.finish("a write is acknowledged without a follower", s.write(1, 1))
	return release
}

// holdControl holds back Raft's and the controller's messages to or from the leader, until release is called.
func (s *stage) holdControl(toLeader bool) (release func()) {
	var releases []func()
	for _, n := range s.Cluster.Nodes {
		from, to := s.leader.Name(), n.Name()
		if toLeader {
			from, to = to, from
		}
		if n != s.leader {
			releases = append(releases, s.Cluster.HoldMessages(from, to, cluster.ControlMessages))
		}
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// withholdAnswerToExpand has the controller add a follower to the ISR, while the leader hears nothing
// until it has given up waiting. It must still wait for that follower, which could be elected.
func (s *stage) withholdAnswerToExpand() {
	releaseRecords, releaseControl := s.dropFollower(), s.holdControl(true)
	releaseRecords()
	s.await(s.inISR(s.follower), rejoinTime)
	releaseRecords = s.holdRecords()
	acknowledged := s.write(1, 1)
	s.sleep(alterPartitionTimeout + 4*slack)
	releaseControl()
	releaseRecords()
	s.finish("a write is acknowledged", acknowledged)
}

// withholdExpand has a follower die while the proposal to add it is held up. The leader waits for it
// until a later proposal is applied, and so must make one although it now wants no change.
func (s *stage) withholdExpand() {
	releaseRecords, releaseControl := s.dropFollower(), s.holdControl(false)
	releaseRecords()
	s.await(func() bool { return slices.Contains(s.leadersView().MaximalISR, s.follower.ID) }, rejoinTime)
	s.Faults.CrashNode(s.follower.ID)
	s.sleep(alterPartitionTimeout + slack)
	releaseControl()
	s.finish("the leader no longer waits for a dead follower outside the ISR", func() bool {
		return s.fenced(s.follower)() && !slices.Contains(s.leadersView().MaximalISR, s.follower.ID)
	})
}

// leadersView is what the node that first led the partition believes of it.
func (s *stage) leadersView() replica.View {
	s.view = s.leader.Broker().ViewReusing(s.view)
	for _, v := range s.view.Replicas {
		if v.Partition == s.id {
			return v
		}
	}
	return replica.View{}
}

// freezeLeadersDisk times how long a leader holds on to a partition whose writes it cannot store.
func (s *stage) freezeLeadersDisk() {
	s.leader.DiskFrozen = true
	acknowledged := s.write(1, 1)
	s.timeFrom("a record is written while the leader's disk is frozen")
	s.expect("the leader steps down", func() bool { return !s.leadersView().Leading }, s.stall, s.stall*7/4)
	s.leader.RestoreDisk(s.leader.DiskTime)
	s.finish("the write is acknowledged", acknowledged)
}

// isolateLeader times how long a leader that hears no other node keeps its clients waiting.
func (s *stage) isolateLeader() {
	network := s.world.Network()
	for _, n := range s.Cluster.Nodes {
		if n != s.leader {
			network.Cut(n.Name(), s.leader.Name())
			network.Cut(s.leader.Name(), n.Name())
		}
	}
	acknowledged := s.write(1, 1)
	s.timeFrom("a record is written to a leader that is cut off")
	s.expect("the leader steps down", func() bool { return !s.leadersView().Leading }, s.stall-s.tick, s.stall*3/2)
	network.Heal()
	s.finish("the write is acknowledged", acknowledged)
}

// lowerMinimum has an operator lower min.insync.replicas while the ISR is under it. Records are then
// committed without the eligible replica, which must cease to be one.
func (s *stage) lowerMinimum() {
	set := func(minimum string) {
		s.finish("min.insync.replicas is set", s.start(func(c *client.Client) {
			for c.StickTo(s.controller.Address(env.ClientPort)); c.Admin.SetTopicConfig(topic, "min.insync.replicas", minimum) != nil; {
				c.Backoff()
			}
		}))
		s.sleep(slack)
	}
	set("3")
	s.Faults.CrashNode(s.follower.ID)
	s.finish("a dead follower is fenced", s.fenced(s.follower))
	acknowledged := s.write(1, 1)
	if s.await(acknowledged, 2*slack) {
		s.violate("min.insync.replicas is 3 and the ISR is %v, but a write is acknowledged", s.state().ISR)
	}
	set("2")
	s.timeFrom("min.insync.replicas is lowered to the size of the ISR")
	s.expect("the write is acknowledged", acknowledged, 0, rejoinTime)
}

// throttle times a follower that copies a backlog under the throttle of one side, "leader" or "follower".
func (s *stage) throttle(side string) {
	const batches, size, rate = 30, 1000, 20_000
	s.finish("a throttle is set", s.start(func(c *client.Client) {
		for c.Admin.SetTopicConfig(topic, side+".replication.throttled.replicas", "*") != nil ||
			c.Admin.SetBrokerConfig(c.AnyBroker(), "", side+".replication.throttled.rate", new(strconv.Itoa(rate))) != nil {
			c.Backoff()
		}
	}))
	acknowledged := s.write(batches, size)
	s.timeFrom("a client writes, with all replicas in sync")
	s.expect("the write is acknowledged, unthrottled", acknowledged, 0, 8*slack)
	s.Faults.CrashNode(s.follower.ID)
	s.finish("a backlog is written", s.write(batches, size))
	s.sleep(2 * s.lag)
	s.Faults.StartNodes()
	s.finish("the follower has registered", not(s.fenced(s.follower)))
	s.timeFrom("a throttled follower returns to a backlog")
	due := batches * size * time.Second / rate
	s.expect("it is in the ISR", s.inISR(s.follower), due*3/4, due*5/4+rejoinTime/2)
}
