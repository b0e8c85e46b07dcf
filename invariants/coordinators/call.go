package coordinators

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants/replicas"
)

// Call is a request that has reached a node, and its answer.
type Call struct {
	Request kmsg.Request
	// Response is nil until the node has answered.
	Response kmsg.Response
	// ClientID and Host say who sent it.
	ClientID, Host string
	// Restricted says that ACLs may refuse the request or hide part of the answer, which is then not judged.
	Restricted bool
	// Immediate says that nothing before it on its connection can have made it wait.
	Immediate bool
	// Abandoned says that its connection was closed before the answer, which no client will read.
	Abandoned bool

	node *node
	// It arrived at that time, when that turn was the last to have ended. The node's own last had been at previousTurnAt.
	arrived, previousTurnAt time.Duration
	turn                    int
	ranFor                  time.Duration
	// metadata, topics and replicas are the node's as it arrived.
	metadata *replicas.Metadata
	topics   *topics
	replicas []replicas.ReplicaState
	// subjects are the groups or the transactional id that it may change.
	subjects []*subject
	// overlapped says that another call for one of those was open at some time while it was.
	overlapped bool
	// closed is set once it is answered, or its node has restarted, and closedTurn and closedEpoch say when.
	closed      bool
	closedTurn  int
	closedEpoch ids.LeaderEpoch
	// inDoubt says that it may yet have a record committed, although it is closed.
	inDoubt bool
	// held says that it is a JoinGroup which is known to be waiting for the end of a rebalance.
	held bool
	// written has the partitions whose offsets from this call have been committed in the log.
	written map[ids.Partition]bool
	// fetchedAsStable has those that were given out as stable while this transactional commit was open.
	fetchedAsStable []ids.Partition
}

// subject is the part that groups and transactional ids share.
type subject struct {
	name  string
	shard *shard
	// calls are those that may yet have a record committed: the open ones, and those in doubt.
	calls []*Call
}

// Watches reports whether the checker must be told of the requests of an API.
func Watches(key kmsg.Key) bool {
	switch key {
	case kmsg.FindCoordinator, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.OffsetDelete, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup,
		kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe, kmsg.DescribeGroups, kmsg.ListGroups, kmsg.DeleteGroups,
		kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn,
		kmsg.DescribeTransactions, kmsg.ListTransactions, kmsg.DescribeProducers, kmsg.WriteTxnMarkers,
		kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs:
		return true
	}
	return false
}

// Received records a request as a node reads it.
func (c *Checker) Received(id ids.Node, now time.Duration, call *Call) {
	n := c.nodes[id]
	c.now, n.open = now, append(n.open, call)
	call.node, call.arrived, call.previousTurnAt, call.turn, call.metadata, call.topics = n, now, n.lastTurn, c.turn, n.metadata, n.topics
	call.ranFor = n.ranFor
	switch r := call.Request.(type) {
	case *kmsg.DescribeProducersRequest:
		call.replicas = slices.Clone(n.replicas)
	case *kmsg.WriteTxnMarkersRequest:
		call.replicas = slices.Clone(n.replicas)
		for _, m := range r.Markers {
			c.producer(m.ProducerID).abortsAsked = append(c.producer(m.ProducerID).abortsAsked, m)
		}
	case *kmsg.AlterConfigsRequest:
		for _, resource := range r.Resources {
			c.ownSettings[resource.ResourceName] = c.ownSettings[resource.ResourceName] || resource.ResourceType == kmsg.ConfigResourceTypeGroupConfig
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		for _, resource := range r.Resources {
			c.ownSettings[resource.ResourceName] = c.ownSettings[resource.ResourceName] || resource.ResourceType == kmsg.ConfigResourceTypeGroupConfig
		}
	}
	c.attach(call)
}

// attach lists a call with the groups or the transactional id that it may change.
func (c *Checker) attach(call *Call) {
	for _, name := range groupsChangedBy(call.Request) {
		if s := shardFor(c.groupShards, name); s != nil {
			call.subjects = append(call.subjects, &s.group(name).subject)
		}
	}
	if id := transactionChangedBy(call.Request); id != nil && len(c.txnShards) > 0 {
		call.subjects = append(call.subjects, &shardFor(c.txnShards, *id).transaction(*id).subject)
	}
	for _, s := range call.subjects {
		for _, other := range s.calls {
			if !other.closed {
				other.overlapped, call.overlapped = true, true
			}
		}
		s.calls = append(s.calls, call)
	}
}

func groupsChangedBy(request kmsg.Request) []string {
	switch r := request.(type) {
	case *kmsg.JoinGroupRequest:
		return []string{r.Group}
	case *kmsg.SyncGroupRequest:
		return []string{r.Group}
	case *kmsg.HeartbeatRequest:
		return []string{r.Group}
	case *kmsg.LeaveGroupRequest:
		return []string{r.Group}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return []string{r.Group}
	case *kmsg.OffsetCommitRequest:
		return []string{r.Group}
	case *kmsg.TxnOffsetCommitRequest:
		return []string{r.Group}
	case *kmsg.OffsetDeleteRequest:
		return []string{r.Group}
	case *kmsg.DeleteGroupsRequest:
		return distinct(r.Groups)
	}
	return nil
}

func transactionChangedBy(request kmsg.Request) *string {
	switch r := request.(type) {
	case *kmsg.InitProducerIDRequest:
		return r.TransactionalID
	case *kmsg.AddPartitionsToTxnRequest:
		return &r.TransactionalID
	case *kmsg.AddOffsetsToTxnRequest:
		return &r.TransactionalID
	case *kmsg.EndTxnRequest:
		return &r.TransactionalID
	}
	return nil
}

// Answered records a call's Response as its node writes it, even to a connection that is closed.
func (c *Checker) Answered(call *Call) {
	if n := call.node; !call.closed {
		n.open, n.answered = listIf(n.open, call, false), append(n.answered, call)
	}
}

func (c *Checker) closeCall(call *Call) {
	call.closed, call.closedTurn = true, c.turn
	for _, s := range call.subjects {
		l := s.shard.latest[call.node.id]
		met := l != nil && l.last > call.turn // Otherwise the node had no coordinator for it.
		if met {
			call.closedEpoch = l.epoch
		}
		if g := s.shard.groups[s.name]; g != nil && met {
			c.noteActivity(g, call)
		}
		if !met || call.Response != nil && !call.inDoubt && (!l.ended() || !c.mayLag(s.shard.partitionLog)) {
			s.calls = listIf(s.calls, call, false)
		}
	}
}

// requestsTo yields the requests of one type that a leader may be acting on.
func requestsTo[R kmsg.Request](s *subject, l *leadership) func(func(*Call, R) bool) {
	return func(yield func(*Call, R) bool) {
		for _, call := range s.calls {
			r, ok := call.Request.(R)
			if ok && call.node == l.node && call.turn < l.last && (!call.closed || call.closedTurn >= l.first) && !yield(call, r) {
				return
			}
		}
	}
}

// wasAsked reports whether a leader may be acting on a request that passes the test.
func wasAsked[R kmsg.Request](s *subject, l *leadership, test func(R) bool) bool {
	for _, r := range requestsTo[R](s, l) {
		if test(r) {
			return true
		}
	}
	return false
}

// judge checks one answer, in the turn in which it was given.
func (c *Checker) judge(call *Call) {
	var contradiction string
	switch r := call.Request.(type) {
	case *kmsg.FindCoordinatorRequest:
		contradiction = c.judgeFindCoordinator(call, r)
	case *kmsg.ListGroupsRequest:
		contradiction = c.judgeListGroups(call, r)
	case *kmsg.ListTransactionsRequest:
		contradiction = c.judgeListTransactions(call, r)
	case *kmsg.DescribeTransactionsRequest:
		contradiction = c.judgeDescribeTransactions(call, r)
	case *kmsg.DescribeProducersRequest:
		contradiction = c.judgeDescribeProducers(call, r)
	case *kmsg.WriteTxnMarkersRequest:
		contradiction = c.judgeWriteTxnMarkers(call, r)
	case *kmsg.InitProducerIDRequest, *kmsg.AddPartitionsToTxnRequest, *kmsg.AddOffsetsToTxnRequest, *kmsg.EndTxnRequest:
		contradiction = c.judgeTransactionChange(call)
	default:
		contradiction = c.judgeGroupCall(call)
	}
	if contradiction != "" && !call.Restricted {
		c.broken(PromiseAnswerFromLog, "node %d answered a %s v%d from %s, which arrived at %v: %s\nrequest: %s\nanswer: %s", call.node.id,
			kmsg.NameForKey(call.Request.Key()), call.Request.GetVersion(), call.Host, call.arrived, contradiction, show(call.Request), show(call.Response))
	}
}

func (c *Checker) countJudged(call *Call) {
	if !call.Restricted {
		c.Judged[kmsg.Key(call.Request.Key())]++
	}
}

// coordinatorFor gives the leadership under which a call got that code from a shard, if the code can be held to the
// shard's log. If the code is wrong for whether the node led the shard, it gives a contradiction.
func (c *Checker) coordinatorFor(call *Call, s *shard, code int16) (_ *leadership, contradiction string) {
	unavailable := is(code, kerr.NotCoordinator, kerr.CoordinatorNotAvailable)
	call.inDoubt = call.inDoubt || unavailable || call.Restricted
	// A node can be elected and deposed within one turn, and answer in between as one that is loading.
	mayHaveLed := call.metadata != call.node.metadata
	if s == nil {
		return nil, unless(unavailable, "it says %s, and the coordinators' topic does not exist", codeName(code))
	}
	l := s.latest[call.node.id]
	switch {
	case l == nil || l.last <= call.turn:
		return nil, unless(unavailable || mayHaveLed, "it says %s, and does not lead %s", codeName(code), s.name)
	case l.ended() || l.first > call.turn || s.gap || call.Restricted || !isReady(call.node, s):
		return nil, ""
	case code == kerr.NotCoordinator.Code && !confirmsLeadership(call.Request):
		return nil, fmt.Sprintf("it says NOT_COORDINATOR, and has led %s since %v", s.name, l.began)
	case unavailable || code == kerr.CoordinatorLoadInProgress.Code:
		return nil, ""
	case code == kerr.PolicyViolation.Code && c.hasMemoryLimits():
		return nil, ""
	}
	return l, ""
}

func isReady(n *node, s *shard) bool {
	state := replicaOf(n.replicas, s.id)
	return state != nil && state.Ready && state.HighWatermark <= s.next
}

// hasMemoryLimits reports whether the plan has lowered a limit that a run could reach.
func (c *Checker) hasMemoryLimits() bool {
	const ample = 256 << 20
	return min(c.number("group.coordinator.max.bytes"), c.number("transaction.coordinator.max.bytes")) < ample
}

// confirmsLeadership reports whether a request may have to ask another node, and says NOT_COORDINATOR if that fails.
func confirmsLeadership(request kmsg.Request) bool {
	key := kmsg.Key(request.Key())
	return key == kmsg.OffsetFetch || key == kmsg.TxnOffsetCommit || transactionChangedBy(request) != nil
}

func is(code int16, errs ...*kerr.Error) bool {
	return slices.ContainsFunc(errs, func(e *kerr.Error) bool { return codeOf(e) == code })
}

func codeOf(e *kerr.Error) int16 {
	if e == nil {
		return 0
	}
	return e.Code
}

func codeName(code int16) string {
	if code == 0 {
		return "no error"
	}
	return kerr.TypedErrorForCode(code).Message
}

// wantCode gives a contradiction unless the code is the one that is due.
func wantCode(code int16, due *kerr.Error) string {
	if code == codeOf(due) {
		return ""
	}
	return fmt.Sprintf("it gives %s where %s is due", codeName(code), codeName(codeOf(due)))
}

// unless gives "" if something holds, and otherwise the contradiction.
func unless(holds bool, format string, args ...any) string {
	if holds {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// show writes a request, an answer or a stored value for a person to read.
func show(value any) string {
	const most = 1500
	text, _ := json.Marshal(value) // They are plain data.
	return string(text[:min(len(text), most)])
}

// distinct leaves out the items that have come before.
func distinct[T comparable](items []T) (first []T) {
	seen := map[T]bool{}
	for _, item := range items {
		if !seen[item] {
			seen[item], first = true, append(first, item)
		}
	}
	return first
}

func sameText(a, b *string) bool { return (a == nil) == (b == nil) && textOf(a) == textOf(b) }

func textOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
