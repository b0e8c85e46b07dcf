package replica_test

import (
	"strings"
	"testing"
	"time"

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
