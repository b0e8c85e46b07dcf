package coordinators

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The first versions that know PRODUCER_FENCED.
const initWithFenced, othersWithFenced = 4, 2

// maxQueueTime is how long a request waits for the transaction before it, until it gets CONCURRENT_TRANSACTIONS.
const maxQueueTime = time.Second

// transactionOutcome is an answer from a transaction coordinator.
type transactionOutcome struct {
	code int16
	// producer is nil if the answer has no place for one.
	producer    *producerEpoch
	knowsFenced bool
}

func (o transactionOutcome) wants(due *kerr.Error) string {
	if due == kerr.ProducerFenced && !o.knowsFenced {
		due = kerr.InvalidProducerEpoch
	}
	return wantCode(o.code, due)
}

// outcomeOf reads an answer. It gives ok false if there is nothing more to judge in it.
func outcomeOf(call *Call) (o transactionOutcome, contradiction string, ok bool) {
	o.knowsFenced = call.Request.GetVersion() >= othersWithFenced
	switch answer := call.Response.(type) {
	case *kmsg.InitProducerIDResponse:
		o = transactionOutcome{answer.ErrorCode, &producerEpoch{answer.ProducerID, answer.ProducerEpoch}, answer.Version >= initWithFenced}
	case *kmsg.AddOffsetsToTxnResponse:
		o.code = answer.ErrorCode
	case *kmsg.EndTxnResponse:
		if o.code = answer.ErrorCode; answer.Version >= endTxnBumpsEpoch {
			o.producer = &producerEpoch{answer.ProducerID, answer.ProducerEpoch}
		}
	case *kmsg.AddPartitionsToTxnResponse:
		codes, contradiction := codesOfKnownPartitions(call, answer)
		if o.code = cmp.Or(codes...); contradiction != "" || len(codes) != 1 {
			return o, cmp.Or(contradiction, unless(len(codes) == 0, "the partitions are added together, and have different outcomes")), false
		}
	}
	return o, "", true
}

// codesOfKnownPartitions gives the distinct codes of the partitions that exist, and checks those of the others.
func codesOfKnownPartitions(call *Call, answer *kmsg.AddPartitionsToTxnResponse) (codes []int16, contradiction string) {
	asked := call.Request.(*kmsg.AddPartitionsToTxnRequest).Topics
	if call.inDoubt = call.topics != call.node.topics; call.inDoubt {
		return nil, ""
	}
	if !slices.EqualFunc(asked, answer.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic, shown kmsg.AddPartitionsToTxnResponseTopic) bool {
		return t.Topic == shown.Topic && slices.EqualFunc(t.Partitions, shown.Partitions, func(index int32, p kmsg.AddPartitionsToTxnResponseTopicPartition) bool { return index == p.Partition })
	}) {
		return nil, "it is about other partitions"
	}
	for _, t := range answer.Topics {
		for _, p := range t.Partitions {
			if call.topics.named(t.Topic).has(p.Partition) {
				codes = append(codes, p.ErrorCode)
			} else {
				contradiction = cmp.Or(contradiction, wantCode(p.ErrorCode, kerr.UnknownTopicOrPartition))
			}
		}
	}
	return distinct(codes), contradiction
}

func (c *Checker) judgeTransactionChange(call *Call) string {
	call.inDoubt = call.Restricted
	o, contradiction, ok := outcomeOf(call)
	id := transactionChangedBy(call.Request)
	switch {
	case !ok:
		return contradiction
	case o.code != 0 && o.producer != nil && *o.producer != noProducer:
		return "it gives a producer id or an epoch with an error"
	case id == nil:
		return c.judgeIdempotentInit(call, o)
	}
	s, invalid := c.stepOf(call)
	if invalid != nil {
		// AddOffsetsToTxn first needs the offsets topic.
		return unless(o.code == invalid.Code || o.code == kerr.CoordinatorNotAvailable.Code, "the request is invalid, and is due %s", invalid.Message)
	}
	// An InitProducerID that has had to wait too long may have begun an abort.
	call.inDoubt = call.inDoubt || o.code == kerr.ConcurrentTransactions.Code
	shard := shardFor(c.txnShards, *id)
	l, contradiction := c.coordinatorFor(call, shard, o.code)
	if l == nil {
		return contradiction
	}
	c.noteLoaded(l)
	c.countJudged(call)
	if o.code == kerr.ConcurrentTransactions.Code {
		// Requests that wait together fail together, and the first of them may be a write's check, which cannot be seen.
		return unless(c.now-l.began >= maxQueueTime, "it gives CONCURRENT_TRANSACTIONS, and has led %s for only %v", shard.name, c.now-l.began)
	}
	states := shard.transaction(*id).states.during(call, l, true)
	if contradiction = explain(o, s, states, call.overlapped); contradiction != "" {
		return fmt.Sprintf("%s (by offsets %d to %d of %s, %q is first %v and last %v)", contradiction, states[0].offset, states[len(states)-1].offset, shard.name, *id, states[0].state, states.latest())
	}
	return ""
}

// explain looks for a state from which a request's step gives the answer, and leads to what is committed.
func explain(o transactionOutcome, s step, states history[transaction], overlapped bool) (contradiction string) {
	for i, v := range states {
		// A record can hold a completion or a write's own partition together with the request's step.
		met := []transaction{*v.state}
		if v.state.isPrepared() {
			met = append(met, v.state.completed())
		}
		if last := met[len(met)-1]; last.State != dead && !last.isOpen() && i+1 < len(states) {
			met = append(met, last.begun(), transaction{})
		}
		for _, t := range met {
			next, err := s(t)
			said := o.wants(err)
			if said == "" && err == nil {
				said = checkOutcomeCommitted(o, next, states[i:])
			}
			if said == "" {
				return ""
			}
			if err != kerr.ConcurrentTransactions {
				contradiction = cmp.Or(contradiction, said)
			}
		}
	}
	if overlapped && len(states) > 1 { // Several requests may share a record, and the states between them are not stored.
		known := o.code != 0 || o.producer == nil || states.any(func(t *transaction) bool { return t.Current.ID == o.producer.ID && t.Current.Epoch >= o.producer.Epoch })
		return unless(known, "producer and epoch %v are not committed", o.producer)
	}
	return cmp.Or(contradiction, "the request had to wait")
}

func checkOutcomeCommitted(o transactionOutcome, next transaction, states history[transaction]) string {
	return states.some(func(stored *transaction) string {
		switch {
		case !next.matches(stored) && (next.isOpen() || !next.begun().matches(stored)):
			return fmt.Sprintf("it reports %v, which is not committed", &next)
		case o.producer != nil && *o.producer != stored.Current:
			return fmt.Sprintf("the producer and epoch are %v", stored.Current)
		}
		return ""
	})
}

// checkTxnCommitRefused requires a cause, in the transaction log, for a TxnOffsetCommit that is refused for its transaction's sake.
func (a *groupAnswer) checkTxnCommitRefused(r *kmsg.TxnOffsetCommitRequest, offsets partition, code int16) string {
	s := shardFor(a.txnShards, r.TransactionalID)
	if s == nil || s.gap || a.mayLag(s.partitionLog) {
		return ""
	}
	states := s.transaction(r.TransactionalID).states
	return states[states.indexAfter(a.call.turn):].some(func(t *transaction) string {
		due := t.fencing(producerEpoch{r.ProducerID, r.ProducerEpoch})
		switch {
		case due != nil && code == kerr.InvalidProducerEpoch.Code: // The partition refuses an old epoch by itself.
			return ""
		case due == kerr.ProducerFenced:
			due = kerr.InvalidProducerEpoch
		case due != nil || r.Version >= txnCommitAddsPartition || t.State == ongoing && slices.Contains(t.partitions, offsets):
		case r.Version >= txnCommitAbortable:
			due = kerr.TransactionAbortable
		default:
			due = kerr.InvalidTxnState
		}
		return wantCode(code, due)
	})
}

func (c *Checker) judgeDescribeTransactions(call *Call, r *kmsg.DescribeTransactionsRequest) string {
	var answered []string
	for _, shown := range call.Response.(*kmsg.DescribeTransactionsResponse).TransactionStates {
		if answered = append(answered, shown.TransactionalID); shown.TransactionalID == "" {
			if contradiction := wantCode(shown.ErrorCode, kerr.InvalidRequest); contradiction != "" {
				return contradiction
			}
			continue
		}
		s := shardFor(c.txnShards, shown.TransactionalID)
		l, contradiction := c.coordinatorFor(call, s, shown.ErrorCode)
		if l != nil && call.topics == call.node.topics {
			c.noteLoaded(l)
			c.countJudged(call)
			contradiction = s.transaction(shown.TransactionalID).states.during(call, l, false).some(func(t *transaction) string { return t.checkDescribed(&shown, call.topics) })
		}
		if contradiction != "" {
			return fmt.Sprintf("for %q: %s", shown.TransactionalID, contradiction)
		}
	}
	return unless(slices.Equal(answered, distinct(r.TransactionalIDs)), "it is about the ids %q", answered)
}

func (t *transaction) checkDescribed(shown *kmsg.DescribeTransactionsResponseTransactionState, known *topics) string {
	if t.State == dead {
		return wantCode(shown.ErrorCode, kerr.TransactionalIDNotFound)
	}
	var partitions []partition
	count := 0
	for _, named := range shown.Topics {
		partitions, count = append(partitions, known.existing(named.Topic, named.Partitions)...), count+len(named.Partitions)
	}
	due := known.withoutDeleted(t.partitions)
	slices.SortFunc(partitions, partition.Compare)
	slices.SortFunc(due, partition.Compare)
	if shown.ErrorCode == 0 && shown.State == t.State.String() && (producerEpoch{shown.ProducerID, shown.ProducerEpoch}) == t.Current &&
		shown.TimeoutMillis == t.TimeoutMs && shown.StartTimestamp == t.Started && count == len(due) && slices.Equal(partitions, due) {
		return ""
	}
	return fmt.Sprintf("what is committed is %v, with the start time %d", t, t.Started)
}

func (c *Checker) judgeListTransactions(call *Call, r *kmsg.ListTransactionsRequest) string {
	answer := call.Response.(*kmsg.ListTransactionsResponse)
	led, steady := ledShards(call, c.txnShards)
	pattern := compilePattern(cmp.Or(textOf(r.TransactionalIDPattern), "(?s).*"))
	unknown := slices.DeleteFunc(distinct(r.StateFilters), func(name string) bool {
		return name == "PrepareEpochFence" || slices.Contains(transactionStateNames, name)
	})
	switch {
	case !steady || call.Abandoned || len(led) > 0 && answer.ErrorCode == kerr.CoordinatorLoadInProgress.Code:
		return ""
	case pattern == nil:
		return wantCode(answer.ErrorCode, kerr.InvalidRegularExpression)
	case answer.ErrorCode != 0 || !slices.Equal(answer.UnknownStateFilters, unknown):
		return cmp.Or(wantCode(answer.ErrorCode, nil), fmt.Sprintf("the unknown states are %q", unknown))
	}
	c.countJudged(call)
	listed := map[string]*kmsg.ListTransactionsResponseTransactionState{}
	for i, shown := range answer.TransactionStates {
		s := shardFor(c.txnShards, shown.TransactionalID)
		if led[s] == nil || listed[shown.TransactionalID] != nil {
			return fmt.Sprintf("it lists %q twice, or does not coordinate it", shown.TransactionalID)
		}
		listed[s.transaction(shown.TransactionalID).name] = &answer.TransactionStates[i]
	}
	for _, s := range c.txnShards {
		if led[s] == nil {
			continue
		}
		c.noteLoaded(led[s])
		for _, id := range slices.Sorted(maps.Keys(s.transactions)) {
			states := s.transactions[id].states.during(call, led[s], false)
			if contradiction := states.some(func(t *transaction) string {
				return c.checkTransactionListed(call, t, pattern.MatchString(id), listed[id])
			}); contradiction != "" {
				return fmt.Sprintf("%q %s", id, contradiction)
			}
		}
	}
	return ""
}

// checkTransactionListed checks an id's entry in a listing, or with nil that it has none.
func (c *Checker) checkTransactionListed(call *Call, t *transaction, matchesPattern bool, shown *kmsg.ListTransactionsResponseTransactionState) string {
	r := call.Request.(*kmsg.ListTransactionsRequest)
	passes := t.State != dead && matchesPattern && (len(r.StateFilters) == 0 || slices.Contains(r.StateFilters, t.State.String())) &&
		(len(r.ProducerIDFilters) == 0 || slices.Contains(r.ProducerIDFilters, t.Current.ID))
	// Its age is taken at some moment while the call was open.
	olderAt := func(at time.Duration) bool {
		return r.DurationFilterMillis < 0 || c.wallAtZero+at.Milliseconds()-t.Started > r.DurationFilterMillis
	}
	timeUnknown := c.clockJumped && r.DurationFilterMillis >= 0
	if shown == nil && (!passes || !olderAt(call.arrived) || timeUnknown) ||
		shown != nil && passes && (olderAt(c.now) || timeUnknown) && shown.ProducerID == t.Current.ID && shown.TransactionState == t.State.String() {
		return ""
	}
	return fmt.Sprintf("is listed as %s, and is %v since %d", show(shown), t, t.Started)
}
