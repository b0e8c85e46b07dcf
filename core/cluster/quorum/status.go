package quorum

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// Status is the leader's view of the Raft group, from which DescribeQuorum (KIP-595) is answered.
type Status struct {
	Leader      ids.Node `cbor:"1,keyasint"`
	Term        uint64   `cbor:"2,keyasint"`
	CommitIndex uint64   `cbor:"3,keyasint"`
	// Replicas are sorted by node id. A node whose data folder is being replaced has two.
	Replicas []ReplicaState `cbor:"4,keyasint"`
}

// ReplicaState is the leader's view of one voter or learner.
type ReplicaState struct {
	Key     ReplicaKey `cbor:"1,keyasint"`
	IsVoter bool       `cbor:"2,keyasint,omitempty"`
	// MatchIndex is the last entry that it is known to have.
	MatchIndex uint64 `cbor:"3,keyasint,omitempty"`
	// SinceLastHeard is how long ago the leader heard from it, or negative if it never has.
	SinceLastHeard time.Duration `cbor:"4,keyasint,omitempty"`
	// MaxLevel is the highest feature level that its node supports, or 0 if the leader cannot say.
	MaxLevel feature.Level `cbor:"5,keyasint,omitempty"`
}

// KnowsLevels reports whether the status has feature levels. It has none if the leader runs the first release.
func (s *Status) KnowsLevels() bool {
	return slices.ContainsFunc(s.Replicas, func(replica ReplicaState) bool { return replica.MaxLevel > 0 })
}

// HeardFrom reports whether the leader has heard from a node within that time.
func (s *Status) HeardFrom(node ids.Node, within time.Duration) bool {
	return slices.ContainsFunc(s.Replicas, func(m ReplicaState) bool {
		return m.Key.Node == node && m.SinceLastHeard >= 0 && m.SinceLastHeard <= within
	})
}

type statusRequest struct {
	deadline time.Duration
	done     func(*Status, error)
}

// Describe gets the quorum status from the leader. The request is repeated on every tick until readTimeout.
func (q *Quorum) Describe(done func(*Status, error)) {
	q.statusRequests = append(q.statusRequests, statusRequest{deadline: q.env.Clock.Now() + readTimeout, done: done})
	q.env.Clock.Soon(q.sendStatusRequests)
}

func (q *Quorum) sendStatusRequests() {
	switch {
	case len(q.statusRequests) == 0:
	case q.stopped:
		q.completeStatusRequests(nil, ErrStopped)
	case q.IsActiveLeader():
		q.completeStatusRequests(q.currentStatus(), nil)
	case q.statusRequests[0].deadline <= q.env.Clock.Now():
		q.completeStatusRequests(nil, apierr.New(kerr.RequestTimedOut, "this node could not reach a controller, which needs a majority of the voters"))
	default:
		q.links.send(q.state.leader, &envelope{StatusRequest: true})
	}
}

func (q *Quorum) handleStatusRequest(caller uint64) {
	if q.IsActiveLeader() {
		q.links.send(caller, &envelope{Status: q.currentStatus()})
	}
}

func (q *Quorum) completeStatusRequests(status *Status, err error) {
	requests := q.statusRequests
	q.statusRequests = nil
	for _, request := range requests {
		request.done(status, err)
	}
}

func (q *Quorum) currentStatus() *Status {
	status := &Status{Leader: q.config.Node, Term: q.state.term, CommitIndex: q.raft.BasicStatus().GetCommit()}
	for _, key := range q.membership.members {
		replica := ReplicaState{
			Key: key, IsVoter: q.membership.isVoter(key), MatchIndex: q.membership.matchIndex(key),
			SinceLastHeard: -1, MaxLevel: q.machine.MaxLevelOf(key.Node),
		}
		if key == q.identity.replicaKey() {
			replica.SinceLastHeard = 0
		} else if c := q.links.contacts[key.RaftID]; c != nil {
			replica.SinceLastHeard = time.Duration(q.ticks-c.heardAt) * q.config.TickInterval()
		}
		status.Replicas = append(status.Replicas, replica)
	}
	slices.SortStableFunc(status.Replicas, func(a, b ReplicaState) int { return int(a.Key.Node) - int(b.Key.Node) })
	return status
}
