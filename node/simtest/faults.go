package simtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/cluster"
	"quipu/sim/world"
)

// A Fault is a kind of fault that a seed may choose. See [Faults].
type Fault string

// The kinds of fault.
const (
	// LostReply loses the reply to a write or a commit that has counted.
	LostReply Fault = "lost reply"
	// LostRequest loses a write or a commit on its way.
	LostRequest Fault = "lost request"
	// LeaderMove has a node fail that takes a write or has just served records, or any node at any time.
	LeaderMove Fault = "leader move"
	// CoordinatorMove has a group's or a transaction's coordinator fail between processing and commit, or just after.
	CoordinatorMove Fault = "coordinator move"
	// MemberCutOff keeps a member from its group's coordinator until its session has ended.
	MemberCutOff Fault = "member cut off"
	// Rebalance has another member join a group, process nothing, and leave.
	Rebalance Fault = "rebalance"
)

var allFaults = []Fault{LostReply, LostRequest, LeaderMove, CoordinatorMove, MemberCutOff, Rebalance}

// moment is a point in a program's work at which a fault may strike.
type moment struct {
	name string
	// kinds are those that may strike there. One that is listed twice is twice as likely.
	kinds []Fault
}

var (
	beforeWrite  = &moment{"before a write", []Fault{LostRequest, LeaderMove}}
	afterWrite   = &moment{"after a write", []Fault{LostReply, LostReply, LostReply, LeaderMove}}
	afterFetch   = &moment{"after a fetch", []Fault{LeaderMove, CoordinatorMove, MemberCutOff, Rebalance}}
	beforeCommit = &moment{"before a commit", []Fault{LostRequest, CoordinatorMove, MemberCutOff, Rebalance}}
	afterCommit  = &moment{"after a commit", []Fault{LostReply, LostReply, LostReply, CoordinatorMove}}
	anyTime      = &moment{"at any time", []Fault{LeaderMove, CoordinatorMove, MemberCutOff, Rebalance}}
)

const (
	// longestSilence is how long a connection that has lost a message may stay open. It is above most clients' timeouts.
	longestSilence = 15 * time.Second
	// maxLossesInARow lets a client with few retries get through.
	maxLossesInARow = 2
)

// faults decides what goes wrong and when. It belongs to the world.
type faults struct {
	loop    *loop
	nodes   *nodes
	groups  *groups
	history *history

	// kinds are those that this seed has, and rate is the chance of a fault the first time that a moment comes.
	kinds []Fault
	rate  float64
	// counts has how often each moment has come.
	counts map[*moment]int
	// lossesInARow counts by API.
	lossesInARow map[int16]int

	begun bool
	// heals counts the calls of Heal. The first ends the seed's faults, and each ends those that are under way.
	heals int
	// lasting is set while one of the seed's faults on a node or a group is under way, and for a rest after it.
	lasting bool
	// holds counts the test's own calls that are under way, and need the nodes left alone.
	holds int
	// running counts the faults that have yet to be undone, and onNodes those of them that the seed has put on a node.
	running, onNodes int
	// requestsToLose and repliesToLose count, by API, what the test has asked for.
	requestsToLose, repliesToLose map[int16]int
}

func newFaults(l *loop, n *nodes, h *history) *faults {
	f := &faults{
		loop: l, nodes: n, history: h, groups: &groups{nodes: n, history: h, cutOff: map[member][]*conn{}},
		counts: map[*moment]int{}, lossesInARow: map[int16]int{}, requestsToLose: map[int16]int{}, repliesToLose: map[int16]int{},
	}
	// A seed with few kinds gets further into each of them than one with all.
	random, allowed := l.world.Rand("kinds of fault"), l.run.faults
	f.rate = []float64{0.15, 0.3, 0.5}[random.IntN(3)]
	for len(f.kinds) == 0 && len(allowed) > 0 {
		f.kinds = slices.DeleteFunc(slices.Clone(allowed), func(Fault) bool { return random.IntN(4) == 0 })
	}
	return f
}

// begin starts the faults that go by the clock. They thin out, so that a long sleep stays cheap.
func (f *faults) begin() {
	if f.begun {
		return
	}
	f.begun = true
	random := f.loop.world.Rand("times of faults")
	f.loop.spawn(func(task *world.Task) {
		for gap := time.Second; f.heals == 0; gap += gap / 8 {
			task.Sleep(between(random, 0, gap))
			f.reach(anyTime, nil)
		}
	})
}

// onRequest may silence or reset the request's connection.
func (f *faults) onRequest(e *exchange) {
	key := e.request.Key()
	f.groups.observe(e)
	switch {
	case f.groups.silenceIfCutOff(e):
	case f.requestsToLose[key] > 0:
		f.requestsToLose[key]--
		f.loseRequest(e, 0)
	case key == kmsg.Produce.Int16():
		f.reach(beforeWrite, e)
	case isCommit(e.request):
		f.reach(beforeCommit, e)
	}
}

// onSuccess is shown each reply that has no error, and may silence or reset its connection.
func (f *faults) onSuccess(e *exchange) {
	key := e.request.Key()
	switch {
	case f.repliesToLose[key] > 0:
		f.repliesToLose[key]--
		f.loseReply(e, 0)
	case key == kmsg.Produce.Int16():
		f.reach(afterWrite, e)
	case isCommit(e.request):
		f.reach(afterCommit, e)
	case hasRecords(e.response):
		f.reach(afterFetch, e)
	}
	if !e.conn.silent && e.conn.err == nil {
		delete(f.lossesInARow, key)
	}
}

// reach lets the seed strike at a moment. What it draws depends only on how often that moment has come.
// The chance falls with that count, so a short program meets faults, and a long one still makes progress.
func (f *faults) reach(m *moment, e *exchange) {
	if f.heals > 0 {
		return
	}
	f.counts[m]++
	random := world.Stream(f.loop.run.seed, fmt.Sprint(m.name, f.counts[m]))
	kinds := slices.DeleteFunc(slices.Clone(m.kinds), func(kind Fault) bool { return !slices.Contains(f.kinds, kind) })
	chance := f.rate
	if m != anyTime {
		chance *= 6 / float64(5+f.counts[m])
	}
	if len(kinds) == 0 || random.Float64() >= chance {
		return
	}
	switch kind := kinds[random.IntN(len(kinds))]; {
	case kind == LostRequest || kind == LostReply:
		f.maybeLose(kind, e, random)
	case f.lasting || f.holds > 0 || !f.nodes.whole():
	case kind == LeaderMove || kind == CoordinatorMove:
		f.maybeFailNode(kind, m, e, random)
	default:
		f.maybeDisturbGroup(kind, e, random)
	}
}

func (f *faults) maybeLose(kind Fault, e *exchange, random *rand.Rand) {
	if f.lossesInARow[e.request.Key()] >= maxLossesInARow {
		return
	}
	f.lossesInARow[e.request.Key()]++
	var silence time.Duration
	if random.IntN(2) == 0 {
		silence = between(random, time.Second, longestSilence)
	}
	if kind == LostReply {
		f.loseReply(e, silence)
	} else {
		f.loseRequest(e, silence)
	}
}

func (f *faults) loseRequest(e *exchange, silence time.Duration) {
	f.breakConnection(e.conn, silence, fmt.Sprintf("the %s request to node %d is lost", e.api(), e.conn.node.ID))
}

func (f *faults) loseReply(e *exchange, silence time.Duration) {
	f.breakConnection(e.conn, silence, fmt.Sprintf("the reply to %s is lost, after node %d has %s", e.api(), e.conn.node.ID, e.outcome()))
}

// breakConnection resets a connection, at once or after a silence. TCP loses nothing from the middle of a stream.
func (f *faults) breakConnection(c *conn, silence time.Duration, what string) {
	if silence == 0 {
		f.history.add(c.node, "%s; the connection is reset", what)
		c.reset()
		return
	}
	f.history.add(c.node, "%s; the connection is silent for %v", what, silence)
	c.silent = true
	f.start(func(task *world.Task, healed func() bool) {
		waitUntil(task, silence, healed)
		c.reset()
	})
}

func (f *faults) maybeFailNode(kind Fault, m *moment, e *exchange, random *rand.Rand) {
	var node *cluster.Node
	var role string
	switch {
	case kind == CoordinatorMove && (m == afterFetch || m == anyTime):
		g := f.groups.pick(random)
		if g == nil {
			return
		}
		node, role = f.groups.coordinator(g), fmt.Sprintf(", the coordinator of group %q,", g.name)
	case e == nil:
		node = f.nodes.Nodes[random.IntN(len(f.nodes.Nodes))]
	case e.response == nil:
		node, role = e.conn.node, fmt.Sprintf(", to which %s is on its way,", e.api())
	default:
		node, role = e.conn.node, fmt.Sprintf(", which has just answered %s,", e.api())
	}
	if node == nil {
		return
	}
	f.onNodes++
	f.startLasting(random, func(task *world.Task, healed func() bool) {
		f.nodes.failForAWhile(task, node, role, random, func() bool { return healed() || f.holds > 0 })
		f.onNodes--
	})
}

func (f *faults) maybeDisturbGroup(kind Fault, e *exchange, random *rand.Rand) {
	g, named := f.groups.pick(random), e != nil && e.member.id != ""
	if named {
		g = f.groups.find(e.member.group)
	}
	switch {
	case g == nil:
	case kind == Rebalance:
		f.startLasting(random, func(task *world.Task, healed func() bool) {
			if len(f.groups.members(task, g)) > 0 {
				f.groups.joinAndLeave(task, g, random, healed)
			}
		})
	case named:
		f.groups.beginCutOff(e.member, ", as it sends "+e.api())
		f.groups.silenceIfCutOff(e)
		f.startLasting(random, func(task *world.Task, healed func() bool) { f.groups.endCutOff(task, e.member, healed) })
	default:
		f.startLasting(random, func(task *world.Task, healed func() bool) {
			if members := f.groups.members(task, g); len(members) > 0 {
				m := members[random.IntN(len(members))]
				f.groups.beginCutOff(m, "")
				f.groups.endCutOff(task, m, healed)
			}
		})
	}
}

// start runs a fault, which must undo itself once healed reports true.
func (f *faults) start(fault func(task *world.Task, healed func() bool)) {
	f.running++
	heals := f.heals
	f.loop.spawn(func(task *world.Task) {
		fault(task, func() bool { return f.heals != heals })
		f.running--
	})
}

// startLasting runs a fault, and keeps others of its sort away until the program has had time to recover.
func (f *faults) startLasting(random *rand.Rand, fault func(task *world.Task, healed func() bool)) {
	f.lasting = true
	f.start(func(task *world.Task, healed func() bool) {
		fault(task, healed)
		waitUntil(task, between(random, 5*time.Second, 15*time.Second), healed)
		f.lasting = false
	})
}

// hold ends the seed's fault on a node, if there is one, and starts no other until body has returned.
func (f *faults) hold(task *world.Task, body func() error) error {
	f.holds++
	defer func() { f.holds-- }()
	if err := awaitIn(task, "a node to recover", func() bool { return f.onNodes == 0 }); err != nil {
		return err
	}
	return body()
}

// heal ends every fault, and waits until the cluster has recovered.
func (f *faults) heal(task *world.Task) error {
	f.heals++
	clear(f.requestsToLose)
	clear(f.repliesToLose)
	return f.hold(task, func() error {
		for _, node := range f.nodes.Nodes {
			f.nodes.restore(node)
		}
		return awaitIn(task, "the cluster to recover", func() bool { return f.running == 0 && f.nodes.whole() })
	})
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)+1))).Round(time.Millisecond)
}
