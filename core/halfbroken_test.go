package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

// longestStall is what guarantees.md allows one half-broken node to cost a partition.
const longestStall = 20 * time.Second

// toOthers calls harm with the names of a node and of each other one.
func (s *timedCluster) toOthers(victim ids.Node, harm func(victim, other string)) {
	for _, other := range s.nodes {
		if other != victim {
			harm(s.Machine(victim).Name(), s.Machine(other).Name())
		}
	}
}

func (s *timedCluster) isolate(victim ids.Node) {
	s.toOthers(victim, func(victim, other string) {
		s.World.Network().Cut(victim, other)
		s.World.Network().Cut(other, victim)
	})
}

func (s *timedCluster) readiness(id ids.Node) (err error) {
	s.Machine(id).Do(func() { err = s.Broker(id).Monitor().Readiness() })
	s.World.RunFor(time.Millisecond)
	return err
}

// leadersNamedBy lists the leaders that a node's Metadata gives a new connection.
func (s *timedCluster) leadersNamedBy(id ids.Node, topic string) (leaders []ids.Node) {
	for _, p := range rig.Ask[*kmsg.MetadataResponse](s.Dial(id), 12, rig.Metadata(false, topic)).Topics[0].Partitions {
		leaders = append(leaders, ids.Node(p.Leader))
	}
	return leaders
}

func TestAHalfBrokenNodeStepsDownAndSaysSo(t *testing.T) {
	faults := map[string]func(s *timedCluster, victim ids.Node){
		"a frozen disk": func(s *timedCluster, victim ids.Node) { s.Machine(victim).DiskFrozen = true },
		"no peer":       (*timedCluster).isolate,
		"deaf": func(s *timedCluster, victim ids.Node) {
			s.toOthers(victim, func(victim, other string) { s.World.Network().Cut(other, victim) })
		},
		"mute": func(s *timedCluster, victim ids.Node) { s.toOthers(victim, s.World.Network().Cut) },
	}
	for name, fault := range faults {
		for role, pick := range map[string]func(*timedCluster) ids.Node{"the controller": (*timedCluster).controller, "a follower": (*timedCluster).follower} {
			t.Run(name+" on "+role, func(t *testing.T) {
				s := newTimedCluster(t, 3)
				victim, began := pick(s), s.World.Now()
				fault(s, victim)
				if took := s.writeEach(); took > longestStall {
					t.Errorf("writes stalled for %v", took)
				}
				s.World.RunFor(began + longestStall - s.World.Now())
				if s.readiness(victim) == nil {
					t.Error("it says that it is ready")
				}
				if leaders := s.leadersNamedBy(victim, "knots"); slices.Contains(leaders, victim) {
					t.Errorf("node %d still names itself among the leaders %v", victim, leaders)
				}
				s.World.Network().Heal()
				s.Machine(victim).RestoreDisk(time.Millisecond)
				s.World.RunFor(time.Minute)
				if err := s.readiness(victim); err != nil {
					t.Errorf("once mended: %v", err)
				}
				s.readBack()
			})
		}
	}
}

func TestOnlyACutOffNodeHangsUpOnAClientThatKeepsAskingIt(t *testing.T) {
	s := newTimedCluster(t, 3)
	victim := s.follower()
	s.isolate(victim)
	s.World.RunFor(longestStall)
	for _, id := range s.nodes {
		conn, request, answers := s.Dial(id), rig.Metadata(false, "knots"), 0
		for ; answers < 20; answers++ {
			conn.Send(12, request)
			if _, err := conn.Receive(request); err != nil {
				break
			}
			s.World.RunFor(100 * time.Millisecond)
		}
		if hungUp := answers < 20; hungUp != (id == victim) || answers == 0 {
			t.Errorf("node %d gave %d answers, and node %d is the one that is cut off", id, answers, victim)
		}
	}
}

func produceRequest(topic string, valueBytes int) *kmsg.ProduceRequest {
	batch := record.Build(record.PlainHeader(), []record.Record{{Value: []byte(strings.Repeat("x", valueBytes))}})
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Bytes}},
	}}}
}

func createOn(cluster *rig.Cluster, name string, replicas ...int32) {
	topic := rig.Topic(name, -1, -1)
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	cluster.Dial(1).Create(topic)
	cluster.World.RunFor(time.Second)
}

func TestALeaderWhoseISRStillFetchesServesWithoutAnyController(t *testing.T) {
	cluster := rig.Start(t, 5)
	createOn(cluster, "pair", 1, 2)
	for id := ids.Node(3); id <= 5; id++ {
		cluster.Machine(id).PowerOff()
	}
	conn := cluster.Dial(1)
	for offset := range int64(120) {
		answer := rig.Ask[*kmsg.ProduceResponse](conn, 9, produceRequest("pair", 1)).Topics[0].Partitions[0]
		if answer.ErrorCode != 0 || answer.BaseOffset != offset {
			t.Fatalf("after %d s: offset %d, %v", offset, answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode))
		}
		cluster.World.RunFor(time.Second)
	}
}

func TestANodeThatCannotReachTheControllerGetsOneThatItCan(t *testing.T) {
	s := newTimedCluster(t, 3)
	controller, victim := s.controller(), s.follower()
	between := 6 - controller - victim
	s.World.Network().Cut(s.Machine(controller).Name(), s.Machine(victim).Name())
	s.World.Network().Cut(s.Machine(victim).Name(), s.Machine(controller).Name())
	if took := s.writeEach(); took > longestStall {
		t.Errorf("writes stalled for %v", took)
	}
	s.World.RunFor(5 * time.Minute)
	for _, id := range s.nodes {
		if view := s.Broker(id).View(); view.Controller != between || view.Image.Node(id).Fenced {
			t.Errorf("node %d is %+v under controller %d, and only node %d reaches all", id, view.Image.Node(id), view.Controller, between)
		}
	}
}

func TestASlowFollowerHoldsUpFewWrites(t *testing.T) {
	s := newTimedCluster(t, 3)
	createOn(s.Cluster, "busy", 1, 2, 3)
	s.Machine(3).DiskTime = 5 * time.Second // it catches up well within replica.lag.time.max.ms
	conn, stalled, began := s.Dial(1), time.Duration(0), s.World.Now()
	for s.World.Now() < began+5*time.Minute {
		sent := s.World.Now()
		if code := rig.Ask[*kmsg.ProduceResponse](conn, 9, produceRequest("busy", 1)).Topics[0].Partitions[0].ErrorCode; code != 0 {
			t.Fatal(kerr.ErrorForCode(code))
		}
		if stalled += s.World.Now() - sent; s.World.Now()-sent > longestStall {
			t.Fatalf("a write took %v", s.World.Now()-sent)
		}
		s.World.RunFor(time.Second)
	}
	if stalled > time.Minute {
		t.Errorf("writes waited for %v of five minutes", stalled)
	}
}

func TestALeaderThatIsPausedAgainAndAgainHandsOver(t *testing.T) {
	for pauses, handsOver := range map[int]bool{1: false, 5: true} {
		s := newTimedCluster(t, 3)
		victim := s.follower()
		createOn(s.Cluster, "busy", int32(victim), int32(victim%3+1), int32((victim+1)%3+1))
		conn := s.Dial(victim)
		for range pauses {
			s.Machine(victim).Pause(4 * time.Second) // too short for it to be fenced
			rig.Ask[*kmsg.ProduceResponse](conn, 9, produceRequest("busy", 1))
			s.World.RunFor(200 * time.Millisecond)
		}
		s.World.RunFor(2 * time.Second)
		if leader := s.leadersNamedBy(s.controller(), "busy")[0]; (leader != victim) != handsOver {
			t.Errorf("after %d pauses of node %d, node %d leads", pauses, victim, leader)
		}
	}
}

func TestLeadershipDoesNotReturnToANodeWhileItKeepsPausing(t *testing.T) {
	s := newTimedCluster(t, 3)
	victim := s.follower()
	createOn(s.Cluster, "busy", int32(victim), int32(victim%3+1), int32((victim+1)%3+1))
	conn := s.Dial(victim)
	for pause := range 50 {
		s.Machine(victim).Pause(4 * time.Second)
		if pause < 5 {
			rig.Ask[*kmsg.ProduceResponse](conn, 9, produceRequest("busy", 1))
		} else if s.World.RunFor(4 * time.Second); s.leadersNamedBy(s.controller(), "busy")[0] == victim {
			t.Fatalf("node %d leads again after %d pauses", victim, pause)
		}
		s.World.RunFor(200 * time.Millisecond)
	}
	if s.World.RunFor(time.Minute); s.leadersNamedBy(s.controller(), "busy")[0] != victim {
		t.Error("leadership did not return once the pauses had ended")
	}
}

func TestAPipeliningProducerGetsNoFurtherAheadOfTheFollowersThanEightFetches(t *testing.T) {
	const valueBytes, requests = 1000, 100
	cluster := rig.Start(t, 3, fmt.Sprint("replica.fetch.max.bytes=", valueBytes))
	createOn(cluster, "busy", 1, 2, 3)
	cluster.Machine(2).Pause(2 * time.Second)
	conn, request := cluster.Dial(1), produceRequest("busy", valueBytes)
	for range requests {
		conn.Send(9, request)
	}
	cluster.World.RunFor(time.Second)
	if end := cluster.Broker(1).View().Replicas[0].LogEndOffset; end != 8 {
		t.Errorf("the leader has taken %d requests while none could be committed", end)
	}
	for offset := range int64(requests) {
		reply, err := conn.Receive(request)
		if err != nil {
			t.Fatal(err)
		}
		if answer := reply.(*kmsg.ProduceResponse).Topics[0].Partitions[0]; answer.ErrorCode != 0 || answer.BaseOffset != offset {
			t.Fatalf("request %d got %+v", offset, answer)
		}
	}
}
