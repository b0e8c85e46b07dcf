package meta

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/core/cluster/quorum"
)

// answerTimeouts is for how many election timeouts a change of the voters waits to hear from the nodes that it needs.
const answerTimeouts = 2

// ChangeVoter promotes or demotes a node, and is done when the new voters could elect a controller by themselves.
// raftID, unless it is 0, must be that of the node's data folder.
func (m *Manager) ChangeVoter(node ids.Node, promote bool, raftID uint64, timeout time.Duration, done func(error)) {
	now := m.env.Clock.Now()
	c := &voterChange{m: m, record: image.ChangeVoter{Node: node, Promote: promote}, raftID: raftID, began: now, deadline: now + timeout, done: done}
	m.validate(c.awaitAnswers)
}

// voterChange is one call of ChangeVoter.
type voterChange struct {
	m               *Manager
	record          image.ChangeVoter
	raftID          uint64
	began, deadline time.Duration
	done            func(error)
}

func (c *voterChange) tick() time.Duration { return c.m.config.quorum().TickInterval() }

// awaitAnswers submits the record once the controller has heard from enough nodes since the call. The image alone
// would not do: a node that hangs is fenced only when its session expires.
func (c *voterChange) awaitAnswers() {
	m := c.m
	if err := c.record.Check(m.image, m.guard, func(ids.Node) bool { return true }); err != nil {
		m.ExplainLevelError(err, c.done)
		return
	}
	waited := m.env.Clock.Now() - c.began
	m.DescribeQuorum(func(status *QuorumStatus, err error) {
		if err == nil {
			err = c.checkDirectory(status)
		}
		if err != nil {
			c.done(err)
			return
		}
		// The controller counts in whole ticks. A voter whose new folder has no vote yet is no part of a majority.
		err = c.record.Check(m.image, m.guard, func(node ids.Node) bool {
			return slices.ContainsFunc(status.Replicas, func(r quorum.ReplicaState) bool {
				return r.Key.Node == node && (r.IsVoter || node == c.record.Node) && r.SinceLastHeard >= 0 && r.SinceLastHeard+c.tick() <= waited
			})
		})
		switch {
		case err == nil:
			m.submit(&image.Record{ChangeVoter: &c.record}, max(c.deadline-m.env.Clock.Now(), 0), c.awaitCompletion)
		case waited >= answerTimeouts*m.config.Settings.ElectionTimeout:
			c.done(err)
		case m.env.Clock.Now() >= c.deadline:
			c.done(apierr.New(kerr.RequestTimedOut, "the controller did not hear from the voters in time; nothing was changed"))
		default:
			m.env.Clock.After(c.tick(), c.awaitAnswers)
		}
	})
}

func (c *voterChange) checkDirectory(status *QuorumStatus) error {
	key := quorum.ReplicaKey{RaftID: c.raftID, Node: c.record.Node}
	if c.raftID == 0 || slices.ContainsFunc(status.Replicas, func(r quorum.ReplicaState) bool { return r.Key == key }) {
		return nil
	}
	code := kerr.VoterNotFound
	if c.record.Promote {
		code = kerr.InvalidRequest
	}
	return apierr.New(code, "node %d has no data folder with that directory id: DescribeQuorum lists them", c.record.Node)
}

// awaitCompletion looks at the image on each tick, until the change is no longer pending.
func (c *voterChange) awaitCompletion(err error) {
	m, node := c.m, c.record.Node
	switch pending := m.image.VoterChange; {
	case err != nil:
		c.done(err)
	case slices.Contains(m.image.Voters, node) != c.record.Promote:
		c.done(apierr.New(kerr.InvalidRequest, "another request has taken back the change of node %d", node))
	case pending == nil || pending.Node != node:
		m.env.Log.Info("changed the voters", "voters", m.image.Voters)
		c.done(nil)
	case m.stopped || m.env.Clock.Now() >= c.deadline:
		c.done(apierr.New(kerr.RequestTimedOut, "the change of node %d is recorded, and completes by itself once a majority of the new voters is up to date", node))
	default:
		m.env.Clock.After(c.tick()/2, func() { c.awaitCompletion(nil) })
	}
}

// publishVoters tells the quorum who is meant to vote, and where those are.
func (m *Manager) publishVoters() {
	voters := quorum.VoterSet{Epoch: m.image.VotersEpoch, Voters: m.image.Voters}
	for _, node := range m.image.Nodes() {
		if node.PeerAddress != "" && m.image.MayVote(node.ID) {
			voters.Peers = append(voters.Peers, Voter{Node: node.ID, Address: node.PeerAddress})
		}
	}
	m.quorum.SetVoters(voters)
}
