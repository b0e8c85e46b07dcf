package voters

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

// markPromoted is reached by each node as it applies a promotion in Raft.
const markPromoted = "meta: a new folder takes over its node's vote"

// grow takes one voter to three and its topic to three replicas, and then loses a node for good.
// Node 4 is a learner that comes and goes.
func (s *stage) grow() {
	nodes := s.cluster.Nodes
	s.start(nodes[0])
	s.createTopic(1)
	s.retry("committing an offset", func() error { return s.commit(s.Client) })
	s.start(nodes...)
	s.settle()
	if s.chance(2) { // It will know of no voter but the first.
		s.kill(nodes[3])
	}
	s.underLoad(func() {
		s.underFaults(func() {
			s.promote(2)
			s.promote(3)
			for _, n := range nodes[1:3] { // Their flags may be brought up to date at any time, or never.
				if s.chance(3) {
					s.list(n, 1, 2, 3)
				}
			}
			for i := range partitions {
				s.retry("adding replicas", func() error { return s.Admin.Reassign(partition(i), []int32{1, 2, 3}, true) })
			}
		})
		s.settle()
		s.tryToLoseMajority()
		s.loseAndReplace()
	})
	s.requireRecords(func(acknowledged) bool { return true })
	s.requireCommittedOffset()
}

// tryToLoseMajority demotes a voter while another is down, or has only just hung.
func (s *stage) tryToLoseMajority() {
	order := s.Rand().Perm(3)
	absent, demoted := s.cluster.Nodes[order[0]], s.cluster.Nodes[order[1]]
	if s.chance(2) {
		s.kill(absent)
	} else {
		absent.Pause(patience / 3)
	}
	s.Sleep(pollInterval) // Its last messages arrive.
	s.StickTo(s.cluster.BootstrapServers()[order[2]])
	err := s.Admin.RemoveRaftVoter(int32(demoted.ID))
	voters := s.image().Voters
	s.require(len(voters) == 3 && (errors.Is(err, kerr.InvalidRequest) || err != nil && client.Retriable(err)), PromiseKeepsMajority,
		"node %d does not run, and the demotion of node %d gets %v: the voters are %v", absent.ID, demoted.ID, err, voters)
	// A request that got no answer lives on in the node that has it.
	s.kill(absent, s.cluster.Nodes[order[2]])
	s.start(s.cluster.Nodes[:3]...)
	s.reconnect()
	s.settle()
}

// loseAndReplace has a voter die for good, and an empty node with the first --voters take its place.
func (s *stage) loseAndReplace() {
	lost, learner := s.cluster.Nodes[0], s.cluster.Nodes[3]
	if learner.Up() {
		lost = s.loseControllerAsItPromotes(learner)
	} else {
		s.kill(lost)
		s.start(learner)
	}
	s.settle()
	s.requireWrite("writing without node " + lost.Name())
	if s.chance(2) {
		s.demote(lost.ID)
	}
	lost.Disk().Wipe()
	s.list(lost, 1)
	s.start(lost)
	s.settle()
	if image := s.image(); len(image.Voters) > 1 { // The controller hands over before it gives up its vote.
		s.underFaults(func() { s.demote(s.controller().ID) })
		s.settle()
	}
}

func (s *stage) controller() (controller *cluster.Node) {
	s.retry("finding the controller", func() error {
		nodes := s.running()
		i := slices.IndexFunc(nodes, func(n *cluster.Node) bool { return n.View().Controller == n.ID })
		if i < 0 {
			return errors.New("there is none")
		}
		controller = nodes[i]
		return nil
	})
	return controller
}

// loseControllerAsItPromotes kills the controller when another voter knows of a learner's promotion, and the learner does
// not. The two voters that are left then need its vote.
func (s *stage) loseControllerAsItPromotes(learner *cluster.Node) (lost *cluster.Node) {
	leader := ids.NoNode
	s.onMark = func(n *cluster.Node, mark *guard.Mark) {
		switch {
		case mark.Name != markPromoted:
		case leader == ids.NoNode: // The leader is the first to apply it.
			leader = n.ID
			s.World().Network().Cut(n.Name(), learner.Name())
		default:
			s.onMark, lost = nil, s.cluster.Node(leader)
			s.tracef("%s loses power", lost.Name())
			s.World().After(0, lost.PowerOff)
		}
	}
	s.retry(fmt.Sprint("promoting node ", learner.ID), func() error {
		if err := s.Admin.AddRaftVoter(int32(learner.ID)); lost == nil {
			return fmt.Errorf("no voter has applied that, and the answer is %w", err)
		}
		return nil
	})
	s.settle()
	s.World().Network().Heal()
	s.promote(learner.ID) // This returns once the change is complete.
	return lost
}
