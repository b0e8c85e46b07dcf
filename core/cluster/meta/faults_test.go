package meta_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/disk/simdisk"
)

// faultRun is a cluster under random faults, with callers that remember what they were told.
type faultRun struct {
	*cluster
	random *rand.Rand
	// made has the topics whose making was confirmed, in that order.
	made   []string
	names  int
	blocks map[ids.Producer]bool
	// lastWiped is the voter whose disk was wiped last.
	lastWiped *node
}

func newFaultRun(t *testing.T, seed uint64) *faultRun {
	shape := [][2]int{{3, 0}, {3, 1}, {5, 0}, {1, 2}, {3, 0}}[seed%5]
	c := newCluster(t, seed, shape[0], shape[1])
	s := &faultRun{cluster: c, random: c.world.Rand("storm"), blocks: map[ids.Producer]bool{}}
	c.settings["metadata.log.max.entries.between.snapshots"] = []string{"1", "5", "30", "10000"}[s.random.IntN(4)]
	c.settings["broker.session.timeout.ms"], c.settings["broker.heartbeat.interval.ms"] = "2000", "500"
	c.settings["replica.stale.time.ms"] = "4000"
	for _, n := range c.nodes {
		n.machine.DiskTime = time.Duration(1+s.random.IntN(1<<s.random.IntN(14))) * time.Microsecond
	}
	return s
}

func (s *faultRun) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit) >> s.random.IntN(8)))
}

func (s *faultRun) pick() *node { return s.nodes[s.random.IntN(len(s.nodes))] }

func (s *faultRun) fault() {
	n, network := s.pick(), s.world.Network()
	if n.registered() && n.Controller() != ids.NoNode && s.random.IntN(2) == 0 {
		n = s.node(n.Controller())
	}
	from, to := n.machine.Name(), s.pick().machine.Name()
	faults := []func(){
		n.machine.Crash,
		n.machine.PowerOff,
		func() { s.maybeWipe(n) },
		func() { n.machine.Do(n.beginStop) },
		func() { n.machine.Pause(s.upTo(5 * time.Second)) },
		func() { n.machine.Disk().Fail(simdisk.Sync|simdisk.Write, 1) },
		func() {
			n.machine.Disk().SetCapacity(n.machine.Disk().Used() + s.random.Int64N(500) + 1)
			s.world.After(s.upTo(8*time.Second), func() { n.machine.Disk().SetCapacity(0) })
		},
		func() { s.isolate(n) },
		func() { network.Cut(from, to) },
		func() { network.ResetConnections(from, to) },
		func() { network.Refuse(from, true) },
		func() { network.Stall(from, to, s.upTo(10*time.Second)) },
		network.Heal, network.Heal, network.Heal,
	}
	faults[s.random.IntN(len(faults))]()
}

// maybeWipe wipes a node, if the cluster can bear that.
func (s *faultRun) maybeWipe(n *node) {
	if int(n.id) <= len(s.voters) {
		if last := s.lastWiped; len(s.voters) < 3 || last != nil && last != n && (!last.registered() || !last.IsVoter()) {
			return
		}
		s.lastWiped = n
	}
	n.wipe()
}

func (s *faultRun) work(n *node) {
	s.names++
	name, known := fmt.Sprint("topic-", s.names), len(s.made)
	n.CreateTopic(meta.TopicSpec{Name: name, Partitions: 1, ReplicationFactor: meta.Default}, s.upTo(20*time.Second), func(_ *meta.Topic, err error) {
		if err == nil && n.machine.Up() {
			s.made = append(s.made, name)
		} else if errors.Is(err, kerr.TopicAlreadyExists) {
			s.t.Errorf("the request for %s was applied twice", name)
		}
	})
	n.AllocateProducerIDs(func(first ids.Producer, _ int, err error) {
		if err == nil && s.blocks[first] {
			s.t.Errorf("producer id %d was handed out twice", first)
		}
		s.blocks[first] = true
	})
	n.ReadBarrier(func(err error) {
		if err == nil && known > 0 && n.Image().Topic(s.made[known-1]) == nil {
			s.t.Errorf("node %d confirmed an image without %s", n.id, s.made[known-1])
		}
	})
}

func (s *faultRun) restartIfDown(n *node) {
	if n.fatal != nil && !errors.Is(n.fatal, simdisk.ErrIO) && !errors.Is(n.fatal, env.ErrNoSpace) {
		s.t.Fatalf("node %d stopped: %v", n.id, n.fatal)
	}
	if !n.machine.Up() {
		n.start()
	}
}

func (s *faultRun) run() {
	s.startAll()
	for range 120 {
		if s.random.IntN(3) == 0 {
			s.fault()
		}
		if n := s.pick(); n.registered() {
			n.machine.Do(func() { s.work(n) })
		} else {
			s.restartIfDown(n)
		}
		s.world.RunFor(s.upTo(2 * time.Second))
	}
	s.world.Network().Heal()
	for _, n := range s.nodes {
		n.machine.Disk().Fail(0, 0)
	}
	for range 4 { // nodes that were told to stop get to do so
		s.world.RunFor(10 * time.Second)
		for _, n := range s.nodes {
			s.restartIfDown(n)
		}
	}
	s.settle()
}

func TestWhatWasConfirmedSurvivesAnyFaultsAndTheClusterHeals(t *testing.T) {
	forSeeds(t, 15, func(t *testing.T, seed uint64) {
		s := newFaultRun(t, seed)
		s.run()
		image := s.node(1).Image()
		if lost := slices.IndexFunc(s.made, func(name string) bool { return image.Topic(name) == nil }); lost >= 0 {
			t.Errorf("%s is lost", s.made[lost])
		}
		for id, p := range image.Partitions {
			if p.Leader == ids.NoNode {
				t.Errorf("partition %v has no leader: %+v", id, p)
			}
		}
	})
}

func TestASeedAlwaysGivesTheSameRun(t *testing.T) {
	forSeeds(t, 2, func(t *testing.T, seed uint64) {
		first, second := newFaultRun(t, seed), newFaultRun(t, seed)
		first.run()
		second.run()
		if first.world.Hash() != second.world.Hash() {
			t.Errorf("hashes %s and %s", first.world.Hash(), second.world.Hash())
		}
	})
}
