package quorum

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/feature"
	"quipu/core/ids"
	"quipu/core/refusal"
)

// Roll is the leader's view of the Raft group, for operators.
type Roll struct {
	Leader    ids.Node `cbor:"1,keyasint"`
	Term      uint64   `cbor:"2,keyasint"`
	Committed uint64   `cbor:"3,keyasint"`
	// Members are in order of node. One whose folder is being replaced has two.
	Members []Attendance `cbor:"4,keyasint"`
}

// Attendance is how one data folder is doing.
type Attendance struct {
	Seat  Seat `cbor:"1,keyasint"`
	Votes bool `cbor:"2,keyasint,omitempty"`
	// Matched is the last entry that it is known to have.
	Matched uint64 `cbor:"3,keyasint,omitempty"`
	// Silence is how long ago the leader heard from it, or negative if it never has.
	Silence time.Duration `cbor:"4,keyasint,omitempty"`
	// Level is the highest feature level that its node knows, or 0 if the leader cannot say.
	Level feature.Level `cbor:"5,keyasint,omitempty"`
}

// KnowsLevels is false for the roll of a leader of the first release.
func (r *Roll) KnowsLevels() bool {
	return slices.ContainsFunc(r.Members, func(member Attendance) bool { return member.Level > 0 })
}

// Hears reports whether the leader has heard from a node within that time.
func (r *Roll) Hears(node ids.Node, within time.Duration) bool {
	return slices.ContainsFunc(r.Members, func(m Attendance) bool { return m.Seat.Node == node && m.Silence >= 0 && m.Silence <= within })
}

type rollCall struct {
	deadline time.Duration
	done     func(*Roll, error)
}

// CallRoll asks the leader how the group is doing, since only it knows.
func (q *Quorum) CallRoll(done func(*Roll, error)) {
	q.rollCalls = append(q.rollCalls, rollCall{deadline: q.env.Clock.Now() + confirmTimeout, done: done})
	q.env.Clock.Soon(q.repeatRollCalls)
}

func (q *Quorum) repeatRollCalls() {
	switch {
	case len(q.rollCalls) == 0:
	case q.stopped:
		q.endRollCalls(nil, ErrStopped)
	case q.Leading():
		q.endRollCalls(q.roll(), nil)
	case q.rollCalls[0].deadline <= q.env.Clock.Now():
		q.endRollCalls(nil, refusal.New(kerr.RequestTimedOut, "this node could not reach a controller, which needs a majority of the voters"))
	default:
		q.links.send(q.status.leader, &envelope{Call: true})
	}
}

func (q *Quorum) answerRollCall(caller uint64) {
	if q.Leading() {
		q.links.send(caller, &envelope{Roll: q.roll()})
	}
}

func (q *Quorum) endRollCalls(roll *Roll, err error) {
	calls := q.rollCalls
	q.rollCalls = nil
	for _, call := range calls {
		call.done(roll, err)
	}
}

func (q *Quorum) roll() *Roll {
	roll := &Roll{Leader: q.config.Node, Term: q.status.term, Committed: q.raft.BasicStatus().GetCommit()}
	for _, seat := range q.seats.all {
		member := Attendance{Seat: seat, Votes: q.seats.votes(seat), Matched: q.seats.matched(seat), Silence: -1, Level: q.machine.LevelOf(seat.Node)}
		if seat == q.identity.seat() {
			member.Silence = 0
		} else if c := q.links.contacts[seat.RaftID]; c != nil {
			member.Silence = time.Duration(q.ticks-c.heard) * q.config.TickInterval()
		}
		roll.Members = append(roll.Members, member)
	}
	slices.SortStableFunc(roll.Members, func(a, b Attendance) int { return int(a.Seat.Node) - int(b.Seat.Node) })
	return roll
}
