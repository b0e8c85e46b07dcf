package core_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/storage/record"
	"quipu/sim/rig"
	"quipu/sim/world"
)

const (
	ledByEach = 4
	// backoff is that of the client in the failover benchmark.
	backoff = 20 * time.Millisecond
	// atOnce is far below an election timeout, and further below a session.
	atOnce = 300 * time.Millisecond
)

// timedCluster is a cluster whose every node leads some partitions of one topic.
type timedCluster struct {
	*rig.Cluster
	t     testing.TB
	nodes []ids.Node
	// acknowledged has the value at each offset of each partition.
	acknowledged []map[int64]string
	sent         int
}

func newTimedCluster(t testing.TB, nodes int) *timedCluster {
	s := &timedCluster{t: t, Cluster: rig.Start(t, nodes)}
	for id := range ids.Node(nodes) {
		s.nodes = append(s.nodes, id+1)
	}
	for range nodes * ledByEach {
		s.acknowledged = append(s.acknowledged, map[int64]string{})
	}
	s.Dial(1).Create(rig.Topic("knots", int32(len(s.acknowledged)), 3))
	s.World.RunFor(time.Second)
	s.writeEach()
	return s
}

func (s *timedCluster) live() []ids.Node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(id ids.Node) bool { return !s.Machine(id).Up() })
}

func (s *timedCluster) controller() ids.Node { return s.Broker(s.live()[0]).View().Controller }

// follower is the last live node that is not the controller: in a large cluster, a learner.
func (s *timedCluster) follower() ids.Node {
	return slices.Max(slices.DeleteFunc(s.live(), func(id ids.Node) bool { return id == s.controller() }))
}

func (s *timedCluster) partitions(asked ids.Node) []*meta.Partition {
	return s.Broker(asked).View().Image.Topic("knots").Partitions
}

// writeEach tells how long it takes until every partition has acknowledged a record.
func (s *timedCluster) writeEach() time.Duration {
	began, left := s.World.Now(), len(s.acknowledged)
	for partition := range left {
		s.World.Go("client", func(task *world.Task) {
			for !s.write(task, partition) {
				task.Sleep(backoff)
			}
			left--
		})
	}
	s.Await("every partition to take a write", func() bool { return left == 0 })
	return s.World.Now() - began
}

// write goes to the leader that some node names, however little that node knows.
func (s *timedCluster) write(task *world.Task, partition int) bool {
	const timeout = time.Second
	live := s.live()
	leader := s.partitions(live[task.Rand().IntN(len(live))])[partition].Leader
	if leader == ids.NoNode {
		return false
	}
	conn, err := task.DialWithin(s.Machine(leader).Address(env.ClientPort), timeout)
	if err != nil {
		return false
	}
	defer conn.Close()
	s.sent++
	value := fmt.Sprint(s.sent)
	batch := record.Build(record.PlainHeader(), []record.Record{{Timestamp: task.Wall(), Value: []byte(value)}})
	request := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: int32(timeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{{
		Topic: "knots", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(partition), Records: batch.Bytes}},
	}}}
	conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, 0))
	frame, err := conn.Read(2 * timeout)
	if err != nil {
		return false
	}
	_, response, err := rig.Decode(request, frame)
	if err != nil {
		s.t.Error(err)
		return false
	}
	answer := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	if answer.ErrorCode != 0 {
		return false
	}
	if _, taken := s.acknowledged[partition][answer.BaseOffset]; taken {
		s.t.Errorf("offset %d of partition %d was given out twice", answer.BaseOffset, partition)
	}
	s.acknowledged[partition][answer.BaseOffset] = value
	return true
}

// readBack checks that every acknowledged record is where its acknowledgement said.
func (s *timedCluster) readBack() {
	s.World.RunFor(5 * time.Second)
	for partition, state := range s.partitions(s.controller()) {
		conn := s.Dial(state.Leader)
		for offset, want := range s.acknowledged[partition] {
			wanted := kmsg.NewFetchRequestTopicPartition()
			wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = int32(partition), offset, 1
			request := kmsg.NewPtrFetchRequest()
			request.Topics = []kmsg.FetchRequestTopic{{Topic: "knots", Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
			batch, err := record.Parse(rig.Ask[*kmsg.FetchResponse](conn, 12, request).Topics[0].Partitions[0].RecordBatches)
			if err != nil {
				s.t.Fatalf("offset %d of partition %d is lost: %v", offset, partition, err)
			}
			for r, err := range batch.Records() {
				if err != nil || string(r.Value) != want {
					s.t.Fatalf("offset %d of partition %d holds %s, where %s was acknowledged", offset, partition, r.Value, want)
				}
			}
		}
	}
}

func (s *timedCluster) revive(id ids.Node) {
	s.Restart(id)
	s.World.RunFor(time.Second)
}

func (s *timedCluster) leaderChanges() (changes int) {
	for _, p := range s.partitions(s.controller()) {
		changes += int(p.LeaderEpoch)
	}
	return changes
}

func TestEveryPartitionTakesAWriteSoonAfterAProcessDies(t *testing.T) {
	for _, nodes := range []int{3, 7} {
		s := newTimedCluster(t, nodes)
		for _, victim := range []func() ids.Node{s.follower, s.controller, s.controller, s.follower} {
			id := victim()
			s.Machine(id).Crash()
			if took := s.writeEach(); took > atOnce {
				t.Errorf("of %d nodes, doing without node %d took %v of simulated time", nodes, id, took)
			}
			s.revive(id)
		}
		s.readBack()
	}
}

func TestALearnerThatDiesWithTheControllerIsNotWaitedFor(t *testing.T) {
	s := newTimedCluster(t, 7)
	controller, learner, witness := s.controller(), ids.Node(7), ids.Node(6)
	s.Machine(controller).Crash()
	s.Machine(learner).Crash()
	image := s.Broker(witness).View().Image
	if !s.World.RunUntil(func() bool { return image.Node(controller).Fenced && image.Node(learner).Fenced }, atOnce) {
		t.Errorf("the nodes are still %+v and %+v", image.Node(controller), image.Node(learner))
	}
}

func TestASilentNodeIsFoundByItsTimeout(t *testing.T) {
	s := newTimedCluster(t, 3)
	s.Machine(s.follower()).PowerOff()
	if took := s.writeEach(); took < 6*time.Second || took > 12*time.Second {
		t.Errorf("it took %v of simulated time, where a session is 9s", took)
	}
	s.readBack()
}

// To the others it looks just as if the node had died. But it goes on leading, and
// clients still find it.
func TestTakingALiveNodeForDeadLosesNothing(t *testing.T) {
	s := newTimedCluster(t, 3)
	network := s.World.Network()
	for _, victim := range []func() ids.Node{s.follower, s.controller} {
		suspect, changes := s.Machine(victim()).Name(), s.leaderChanges()
		for _, id := range s.nodes {
			network.Refuse(s.Machine(id).Name(), true)
			network.ResetConnections(suspect, s.Machine(id).Name())
		}
		s.World.After(atOnce, func() { // by now clients may connect, but the node reaches no peer
			network.Heal()
			for _, id := range s.nodes {
				network.Cut(suspect, s.Machine(id).Name())
			}
		})
		s.writeEach()
		s.writeEach()
		network.Heal()
		s.writeEach()
		if s.readBack(); s.leaderChanges() == changes {
			t.Errorf("%s was not suspected", suspect)
		}
	}
}

func TestABusyClusterKeepsItsLeaders(t *testing.T) {
	s := newTimedCluster(t, 3)
	controller := s.controller()
	for _, id := range s.nodes {
		s.Machine(id).TurnTime, s.Machine(id).DiskTime = 5*time.Millisecond, 20*time.Millisecond
	}
	for round := range 30 {
		a, b := s.Machine(s.nodes[round%3]), s.Machine(s.nodes[(round+1)%3])
		a.Pause(400 * time.Millisecond)
		s.writeEach()
		s.World.Network().ResetConnections(a.Name(), b.Name()) // a reset alone is no death
		s.writeEach()
	}
	s.readBack()
	// Each node leads partitions, so a fencing would show too. A follower whose sync takes over six seconds may leave an ISR.
	if s.controller() != controller || s.leaderChanges() > 0 {
		t.Errorf("controller %d became %d, and leaders changed %d times", controller, s.controller(), s.leaderChanges())
	}
}

// BenchmarkClusterSize reports counts and simulated times, which are the same on any machine.
func BenchmarkClusterSize(b *testing.B) {
	for _, nodes := range []int{5, 15, 50} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			for b.Loop() {
				newTimedCluster(b, nodes).measure(b)
			}
		})
	}
}

func (s *timedCluster) measure(b *testing.B) {
	control := map[string]float64{}
	s.World.Network().OnFrame = func(from, to string, message any) {
		if kind := reflect.TypeOf(message); kind.Kind() == reflect.Pointer && kind.Elem().PkgPath() == "quipu/core/cluster/quorum" {
			control[from]++
			control[to]++
		}
	}
	controllers := func() float64 { return control[s.Machine(s.controller()).Name()] }
	const idleSeconds = 10
	s.World.RunFor(idleSeconds * time.Second)
	b.ReportMetric(controllers()/idleSeconds, "idle-messages/s")

	failOver := func(name string, id ids.Node, end func(*world.Machine)) {
		clear(control)
		end(s.Machine(id))
		b.ReportMetric(s.writeEach().Seconds()*1000, name+"-ms")
		b.ReportMetric(controllers(), name+"-messages")
		s.revive(id)
	}
	failOver("follower", s.follower(), (*world.Machine).Crash)
	failOver("controller", s.controller(), (*world.Machine).Crash)
	failOver("silent", s.controller(), (*world.Machine).PowerOff)
	s.readBack()
}
