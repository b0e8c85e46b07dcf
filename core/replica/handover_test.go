package replica_test

import (
	"strings"
	"testing"
	"time"

	"quipu/core/ids"
	"quipu/sim/rig"
)

// The kinds of peer message that carry metadata, and those that carry records.
const firstControl, lastControl, firstReplication, lastReplication = 10, 49, 50, 69

// keepWriting offers node 1 a record every second, for as long as it leads.
func (s *stage) keepWriting(seconds int) {
	for ; seconds > 0 && s.state(2).Leader == 1; seconds-- {
		s.produce(1, -1, "b=refused")
		s.World.RunFor(time.Second)
	}
}

func TestALeaderThatOnlyTheControllerHearsHandsOver(t *testing.T) {
	s := newStage(t)
	s.commit(1, "a=1")
	s.World.Network().Hold(s.Machine(1).Name(), s.Machine(2).Name(), firstReplication, lastReplication)
	s.World.Network().Hold(s.Machine(1).Name(), s.Machine(3).Name(), firstReplication, lastReplication)
	s.keepWriting(60)
	s.awaitISR(2, 2, 3)
	s.want("the next write", s.produce(2, -1, "c=2"), "offset 1")
}

// starveInTurn keeps node 1's replies from both followers, and makes one write. It resets
// their links in turn, so that each asks again and rejoins before the other is dropped.
func (s *stage) starveInTurn(acks int16) {
	network, leader := s.World.Network(), s.Machine(1).Name()
	network.Hold(leader, s.Machine(2).Name(), firstReplication, lastReplication)
	network.Hold(leader, s.Machine(3).Name(), firstReplication, lastReplication)
	s.produce(1, acks, "b=stuck")
	for turn := range 120 {
		network.Break(leader, s.Machine(ids.Node(2+turn%2)).Name())
		s.World.RunFor(500 * time.Millisecond)
	}
}

func TestALeaderThatCommitsNothingHandsOverThoughItRefusesNoWrite(t *testing.T) {
	s := newStage(t)
	s.commit(1, "a=1")
	s.starveInTurn(-1)
	s.awaitISR(2, 2, 3)
	s.want("the next write", s.produce(s.state(2).Leader, -1, "c=2"), "offset 1")
}

func TestALeaderDoesNotHandOverForWritesThatAskNothingOfItsFollowers(t *testing.T) {
	s := newStage(t)
	s.commit(1, "a=1")
	s.starveInTurn(1)
	s.want("the next write", s.produce(1, 1, "c=2"), "offset 2")
}

func TestALeaderKeepsItsPlaceWhereTheOthersCouldDoNoBetter(t *testing.T) {
	s := newStage(t)
	s.commit(1, "a=1")
	s.Machine(3).Crash()
	s.awaitISR(1, 1, 2)
	s.World.Network().Hold(s.Machine(1).Name(), s.Machine(2).Name(), firstReplication, lastReplication)
	s.keepWriting(60)
	s.want("a write that asks for less", strings.HasPrefix(s.produce(1, 1, "c=2"), "offset"), true)
}

func TestANodeThatIsHeardButHearsNothingIsFenced(t *testing.T) {
	s := newStage(t)
	s.commit(1, "a=1")
	controller := s.Broker(1).View().Controller
	deaf := controller%3 + 1
	s.World.Network().Hold(s.Machine(controller).Name(), s.Machine(deaf).Name(), firstControl, lastControl)
	s.Dial(controller).Create(rig.Topic("news", 1, 1))
	s.Await("the deaf node to be fenced", func() bool { return s.Broker(controller).View().Image.Node(deaf).Fenced })
}
