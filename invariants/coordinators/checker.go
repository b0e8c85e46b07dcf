package coordinators

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
	"quipu/invariants/terms"
)

// The promises of the coordinators.
const (
	PromiseAnswerFromLog = "a coordinator's answer follows from what its log has committed"
	PromiseAnswered      = "a coordinator answers a request once it has nothing to wait for"
	PromiseGroupRecords  = "a group changes only as its protocol, a request or a timeout calls for"
	PromiseOwnership     = "a partition is assigned only once its last owner has revoked it or is fenced"
	PromiseTimeouts      = "a session, rebalance or transaction timeout fires neither early nor late"
	PromiseTxnRecords    = "a transactional id changes only as its protocol, a request or a timeout calls for"
	PromiseMarkers       = "a transaction's partitions get the marker that its coordinator has committed to, and no other"
	PromiseProducerIDs   = "a producer id is given out once"
)

// Logs gives the committed log of each partition. It is a [replicas.Checker].
type Logs interface {
	CommittedLog(ids.Partition) []disklog.Batch
	HighWatermark(ids.Partition) ids.Offset
	UnseenEnd(ids.Partition) ids.Offset
	LatestMetadata() *replicas.Metadata
	LossReported() bool
}

// Checker checks all coordinators of a cluster. During a node's turn it is told of [Checker.Received]
// and [Checker.Answered]; after the turn, of [Checker.MetadataApplied] and then [Checker.TurnEnded].
type Checker struct {
	// Judged counts the answers whose contents were compared with a committed state.
	Judged map[kmsg.Key]int

	terms *terms.Terms
	logs  Logs
	nodes map[ids.Node]*node
	// groupShards and txnShards are the partitions of the two internal topics, by index.
	groupShards, txnShards []*shard
	// followed has those shards, and every partition that transactions may write to.
	followed map[ids.Partition]*partitionLog
	// turn counts the turns of all nodes that have ended, and now is the time of the latest event.
	turn int
	now  time.Duration
	// wallAtZero is the time of day at which the run began. It converts timestamps unless a clock has jumped.
	wallAtZero  int64
	clockJumped bool

	pendingMembers map[string]*pendingMember
	// ownSettings has the groups that a client has tried to configure, whose timeouts are then unknown.
	ownSettings map[string]bool
	producers   map[int64]*producer
	// filledDisks has the nodes whose disks have ever been full.
	filledDisks map[ids.Node]bool
	// deferred are the checks that must wait until all of a turn's batches have been read.
	deferred  []func()
	violation *invariants.Violation
	stopped   bool
}

// node is what is known of one node's present process.
type node struct {
	id       ids.Node
	address  string
	metadata *replicas.Metadata
	topics   *topics
	replicas []replicas.ReplicaState
	// open are the calls that it has not answered, and answered those that it has in this turn.
	open, answered []*Call
	lastTurn       time.Duration
	// ranFor is about how long the process has run, without its pauses.
	ranFor time.Duration
}

// longestIdle is the most of a gap between two turns that counts as running.
const longestIdle = 20 * time.Millisecond

// New returns a checker for nodes that have those client addresses.
func New(t *terms.Terms, logs Logs, addresses map[ids.Node]string) *Checker {
	c := &Checker{
		Judged: map[kmsg.Key]int{}, terms: t, logs: logs, nodes: map[ids.Node]*node{}, followed: map[ids.Partition]*partitionLog{},
		pendingMembers: map[string]*pendingMember{}, ownSettings: map[string]bool{}, producers: map[int64]*producer{}, filledDisks: map[ids.Node]bool{},
	}
	for id, address := range addresses {
		c.nodes[id] = &node{id: id, address: address, metadata: &replicas.Metadata{}, topics: &topics{}}
	}
	return c
}

func (c *Checker) broken(promise, format string, args ...any) {
	if c.violation == nil {
		c.violation = invariants.Broken(promise, format, args...)
	}
}

func (c *Checker) number(setting string) int {
	n, _ := strconv.Atoi(c.terms.Node(setting)) // The plan has been checked.
	return n
}

// ProcessStarted forgets a node's last process. What that had not answered may have taken effect or not.
func (c *Checker) ProcessStarted(id ids.Node) {
	old := c.nodes[id]
	for _, call := range slices.Concat(old.open, old.answered) {
		call.Response = nil
		c.closeCall(call)
	}
	for _, s := range slices.Concat(c.groupShards, c.txnShards) {
		s.resign(id, c.turn)
	}
	c.nodes[id] = &node{id: id, address: old.address, metadata: &replicas.Metadata{}, topics: &topics{}}
}

// DiskFilled says that a node's disk has been made full. The node may refuse appends from then on, since it notices new room only later.
func (c *Checker) DiskFilled(id ids.Node) { c.filledDisks[id] = true }

// Stop ends all checks.
func (c *Checker) Stop() { c.stopped = true }

// Stopped reports whether the checks have ended, by Stop, a violation or a reported loss.
func (c *Checker) Stopped() bool { return c.stopped || c.violation != nil || c.logs.LossReported() }

// MetadataApplied records the metadata that a node now has.
func (c *Checker) MetadataApplied(id ids.Node, m replicas.Metadata) {
	if c.Stopped() {
		return
	}
	n := c.nodes[id]
	n.metadata = &m
	if t := topicsOf(&m); t.initialLevel != n.topics.initialLevel || !slices.Equal(t.all, n.topics.all) {
		t.since, t.sinceRanFor, n.topics = c.now, n.ranFor, t
	}
	if m.Applied < c.logs.LatestMetadata().Applied {
		return
	}
	for _, p := range m.Partitions {
		if c.followed[p.ID] != nil {
			continue
		}
		log := &partitionLog{id: p.ID, name: p.Name}
		switch c.followed[p.ID] = log; topicName(p.Name) {
		case terms.OffsetsTopic:
			c.groupShards = append(c.groupShards, newShard(log, false))
		case terms.TransactionsTopic:
			c.txnShards = append(c.txnShards, newShard(log, true))
		}
	}
}

// TurnEnded reads what a node's turn has committed, and judges the answers that it gave.
func (c *Checker) TurnEnded(id ids.Node, now time.Duration, wallMs int64, states []replicas.ReplicaState) *invariants.Violation {
	n := c.nodes[id]
	c.turn, c.now, n.replicas = c.turn+1, now, states
	c.wallAtZero = cmp.Or(c.wallAtZero, wallMs-now.Milliseconds())
	c.clockJumped = c.clockJumped || c.wallAtZero != wallMs-now.Milliseconds()
	n.ranFor += min(now-n.lastTurn, longestIdle)
	if c.Stopped() {
		n.open, n.answered = nil, nil
		return nil
	}
	if len(c.groupShards)+len(c.txnShards) > 0 {
		c.followReplicas(n)
	}
	for _, call := range n.answered {
		c.judge(call)
	}
	for _, call := range n.answered {
		c.closeCall(call)
	}
	c.checkNoneForgotten(n)
	n.answered, n.lastTurn = n.answered[:0], now
	return c.violation
}

// timeOf converts a node's timestamp to a time at or before it. After a clock has jumped, that is the start of the run.
func (c *Checker) timeOf(wallMs int64) time.Duration {
	if c.clockJumped {
		return 0
	}
	return time.Duration(wallMs-c.wallAtZero) * time.Millisecond
}

// topic is a topic as one node knows it.
type topic struct {
	id         ids.Topic
	name       string
	partitions int32
}

func (t topic) has(index int32) bool { return 0 <= index && index < t.partitions }

// topics is all that coordinators need of a node's metadata. A node gets a new one only when that changes.
type topics struct {
	all          []topic
	partitions   int
	initialLevel bool
	// since and sinceRanFor are the time and the node's ranFor at which it got these.
	since, sinceRanFor time.Duration
}

func topicName(partitionName string) string {
	return partitionName[:strings.LastIndexByte(partitionName, '-')]
}

func topicsOf(m *replicas.Metadata) *topics {
	t := &topics{partitions: len(m.Partitions), initialLevel: m.InitialFeatureLevel}
	for _, p := range m.Partitions {
		if p.ID.Index == 0 {
			t.all = append(t.all, topic{id: p.ID.Topic, name: topicName(p.Name)})
		}
		t.all[len(t.all)-1].partitions++
	}
	return t
}

// named and withID give a topic without partitions if there is none.
func (t *topics) named(name string) topic {
	return t.find(func(each topic) bool { return each.name == name })
}

func (t *topics) withID(id ids.Topic) topic {
	return t.find(func(each topic) bool { return each.id == id })
}

func (t *topics) byIDOrName(byID bool, id ids.Topic, name string) topic {
	if byID {
		return t.withID(id)
	}
	return t.named(name)
}

func (t *topics) find(match func(topic) bool) topic {
	if i := slices.IndexFunc(t.all, match); i >= 0 {
		return t.all[i]
	}
	return topic{}
}

// partitionState gives nil for a partition that the metadata lacks.
func partitionState(m *replicas.Metadata, id ids.Partition) *replicas.PartitionState {
	if i := slices.IndexFunc(m.Partitions, func(p replicas.PartitionState) bool { return p.ID == id }); i >= 0 {
		return &m.Partitions[i]
	}
	return nil
}
