package txn_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

const long = 10 * time.Minute

func TestTransactionsFollowEachOtherWithoutARetry(t *testing.T) {
	inBothVersions(t, func(t *testing.T, v2 bool) {
		b := start(t, 3)
		p := b.newProducer(v2, long)
		for _, value := range strings.Fields("a B c d E f") {
			// Markers are slow, so each transaction begins before the last is complete.
			b.World.Network().Delay(host(b.coordinator()), host(b.leaderOf("t", 0)), 20*time.Millisecond)
			p.put(0, value)
			p.put(1, value)
			b.want("end", p.endAt(b.coordinator(), value >= "a"), nil)
		}
		b.awaitRead(0, "a c d f")
		b.awaitRead(1, "a c d f")
	})
}

func TestALateWriteNeitherHangsNorJoinsTheNextTransaction(t *testing.T) {
	inBothVersions(t, func(t *testing.T, v2 bool) {
		b := start(t, 3)
		p := b.newProducer(v2, long)
		p.put(0, "aborted")
		late := *p
		b.want("abort", p.abort(), nil)
		p.put(1, "next")
		b.want("the late write", late.write(0, "late"), map[bool]error{false: kerr.InvalidTxnState, true: kerr.InvalidProducerEpoch}[v2])
		p.put(0, "next")
		b.want("commit", p.commit(), nil)
		b.awaitRead(0, "next")
	})
}

// The kinds of peer message, for holding some up while others flow.
const firstControlKind, lastControlKind, replyKind = 10, 49, 71

func TestAWriteThatAMarkerOvertakesIsCheckedAgain(t *testing.T) {
	b := start(t, 3)
	p, leader := b.newProducer(false, long), b.leaderOf("t", 0)
	p.put(1, "the links are up")
	b.want("add", p.add(0), nil)
	release := b.World.Network().Hold(host(b.coordinator()), host(leader), replyKind, replyKind)
	conn, write := b.Dial(leader), p.produceRequest(0, record.Transactional, "overtaken")
	conn.Send(9, write)
	b.World.RunFor(100 * time.Millisecond) // the coordinator says yes
	b.want("abort", p.abort(), nil)
	b.World.RunFor(100 * time.Millisecond) // the marker is written
	release()
	answer, err := conn.Receive(write)
	b.want("the answer", err, nil)
	b.want("the write", answer.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode, kerr.InvalidTxnState.Code)
	b.awaitRead(0, "")
}

func TestADeposedCoordinatorCannotLetAWriteIn(t *testing.T) {
	b := start(t, 5, "broker.session.timeout.ms=10000", "broker.heartbeat.interval.ms=500")
	p := b.newProducer(false, long)
	b.want("add", p.add(0), nil)
	old, leader := b.coordinator(), b.leaderOf("t", 0)
	for b.metadataNode = b.Broker(1).View().Controller; b.metadataNode == old || b.metadataNode == leader; b.metadataNode = b.Broker(1).View().Controller {
		b.Machine(b.metadataNode).Pause(3 * time.Second)
		b.World.RunFor(4 * time.Second)
	}
	// The coordinator loses its session. Neither it nor the leader hears of that.
	b.World.Network().Hold(host(old), host(b.metadataNode), firstControlKind, lastControlKind)
	b.World.RunFor(9 * time.Second)
	b.World.Network().Hold(host(b.metadataNode), host(old), firstControlKind, lastControlKind)
	b.World.Network().Hold(host(b.metadataNode), host(leader), firstControlKind, lastControlKind)
	b.Await("a new coordinator", func() bool { return b.coordinator() != old && b.coordinator() != ids.NoNode })
	b.awaitState("Ongoing")
	b.want("abort", p.abort(), nil)
	b.awaitState("CompleteAbort")
	b.want("the leader", b.leaderOf("t", 0), leader)
	b.want("a late write", p.write(0, "late"), kerr.NotEnoughReplicas)
	b.awaitRead(0, "")
}

func TestALateEndDoesNotDecideTheNextTransaction(t *testing.T) {
	b := start(t, 1)
	p := b.newProducer(true, long)
	p.put(0, "first")
	retry, late, contrary := *p, *p, *p
	b.want("commit", p.commit(), nil)
	b.want("a retry", []any{retry.commit(), retry.epoch}, []any{nil, p.epoch})
	b.want("the opposite", contrary.abort(), kerr.InvalidTxnState)
	p.put(0, "half")
	b.want("the late one", late.commit(), kerr.ProducerFenced)
	b.awaitRead(0, "first ...")
}

func TestALateMarkerDoesNotEndTheNextTransaction(t *testing.T) {
	b := start(t, 5, "broker.session.timeout.ms=60000", "replica.lag.time.max.ms=60000")
	p, coordinator, leader := b.newProducer(false, long), host(b.coordinator()), host(b.leaderOf("t", 0))
	b.want("a transaction that brings the link up", []error{p.add(0), p.commit()}, []error{nil, nil})
	b.awaitState("CompleteCommit")
	// The coordinator hears nothing and dials anew, a little after it has sent a
	// marker that is slow. The leader has no cause to give the first link up.
	b.World.Network().Stall(leader, coordinator, time.Minute)
	b.World.RunFor(4500 * time.Millisecond)
	b.World.Network().Stall(coordinator, leader, 4*time.Second)
	b.want("the slow marker's transaction", []error{p.add(0), p.commit()}, []error{nil, nil})
	b.awaitState("CompleteCommit")
	p.put(0, "open")
	b.World.RunFor(4 * time.Second)
	b.want("after the first copy has come", b.read(0), "...")
}

func TestADecidedTransactionIsFinishedByTheNextCoordinator(t *testing.T) {
	inBothVersions(t, func(t *testing.T, v2 bool) {
		b := start(t, 3, "replica.lag.time.max.ms=500")
		p := b.newProducer(v2, long)
		p.put(0, "a")
		p.put(1, "b")
		first, leader, retry := b.coordinator(), b.leaderOf("t", 0), *p
		b.World.Network().Cut(host(first), host(leader))
		b.want("commit", p.commit(), nil)
		b.want("while no marker gets through", []any{b.describe().State, b.read(0)}, []any{"PrepareCommit", "..."})
		b.Machine(first).Crash()
		b.metadataNode = leader
		b.World.Network().Heal()
		b.Await("a new coordinator", func() bool { return b.coordinator() != first && b.coordinator() != ids.NoNode })
		b.awaitRead(0, "a")
		b.awaitRead(1, "b")
		b.want("the commit, asked again", retry.commit(), nil)
	})
}

func TestADeposedCoordinatorDoesNotTakeOneCommitForAnother(t *testing.T) {
	b := start(t, 3)
	p := b.newProducer(false, long)
	p.put(0, "first")
	b.want("commit", p.commit(), nil)
	b.awaitState("CompleteCommit")
	old := b.coordinator()
	b.metadataNode = b.leaderOf("t", 0)
	for node := range ids.Node(3) {
		b.World.Network().Cut(host(old), host(node+1))
		b.World.Network().Cut(host(node+1), host(old))
	}
	b.Await("a new coordinator", func() bool { return b.coordinator() != old && b.coordinator() != ids.NoNode })
	b.awaitState("CompleteCommit")
	p.put(0, "second")
	b.want("a commit at the old one", p.endAt(old, true), kerr.NotCoordinator)
}

func TestATimeoutOutlivesARestartAndItsProducerMayComeBack(t *testing.T) {
	inBothVersions(t, func(t *testing.T, v2 bool) {
		b := start(t, 1)
		p := b.newProducer(v2, 10*time.Second)
		p.put(0, "slow")
		b.World.RunFor(6 * time.Second)
		b.Restart(1)
		b.awaitState("Ongoing")
		b.World.RunFor(5 * time.Second)
		b.want("the state", b.describe().State, "CompleteAbort")
		b.want("a write and a commit", []error{p.write(0, "late"), p.commit()}, []error{kerr.InvalidProducerEpoch, kerr.ProducerFenced})
		b.want("a new epoch", p.init(), nil)
		p.put(0, "quick")
		b.want("commit", p.commit(), nil)
		b.awaitRead(0, "quick")
	})
}

func TestAFencedProducerHasNoWayBack(t *testing.T) {
	inBothVersions(t, func(t *testing.T, v2 bool) {
		b := start(t, 1)
		zombie := b.newProducer(v2, long)
		zombie.put(0, "zombie")
		p := b.newProducer(v2, long)
		b.want("once the successor has its answer", b.read(0), "")
		fenced := error(kerr.ProducerFenced)
		b.want("its writes", []error{zombie.write(0, "a"), zombie.write(1, "b")}, []error{kerr.InvalidProducerEpoch, kerr.InvalidProducerEpoch})
		b.want("all else", []error{zombie.add(1), zombie.commit(), zombie.abort(), zombie.init()}, []error{fenced, fenced, fenced, fenced})
		p.put(0, "alive")
		b.want("commit", p.commit(), nil)
		b.awaitRead(0, "alive")
		b.awaitRead(1, "")
	})
}

func TestWhatNoTransactionMayDoIsRefusedAndLeavesNothing(t *testing.T) {
	b := start(t, 1)
	p := b.newProducer(false, long)
	b.want("an end with nothing begun", []error{p.commit(), p.abort()}, []error{kerr.InvalidTxnState, kerr.InvalidTxnState})
	p.put(0, "open")
	b.want("a plain write inside", p.send(0, 0, "plain"), kerr.InvalidTxnState)
	b.want("a marker of its own", p.send(0, record.Transactional|record.Control, "marker"), kerr.InvalidRecord)
	b.want("a partition that does not exist", p.add(2), kerr.UnknownTopicOrPartition)
	other := *p
	other.id++
	b.want("another producer id", []error{other.write(1, "x"), other.commit()}, []error{kerr.InvalidProducerIDMapping, kerr.InvalidProducerIDMapping})
	mixed := p.produceRequest(0, record.Transactional, "also open")
	mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, other.produceRequest(1, record.Transactional, "x").Topics[0].Partitions...)
	results := ask[*kmsg.ProduceResponse](b, 1, 9, mixed).Topics[0].Partitions
	b.want("two producers in one request", []int16{results[0].ErrorCode, results[1].ErrorCode}, []int16{0, kerr.InvalidProducerIDMapping.Code})
	for _, timeout := range []int32{0, 900_001} {
		greedy := producer{testCluster: b, timeoutMs: timeout, id: -1, epoch: -1}
		b.want("a timeout out of range", greedy.init(), kerr.InvalidTransactionTimeout)
	}
	tooLong := &kmsg.InitProducerIDRequest{TransactionalID: new(strings.Repeat("x", 5000)), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}
	b.want("an id over the limit", ask[*kmsg.InitProducerIDResponse](b, 1, 4, tooLong).ErrorCode, kerr.InvalidRequest.Code)
	b.want("the readers", []string{b.read(0), b.read(1)}, []string{"...", ""})
	b.want("commit", p.commit(), nil)
	b.awaitRead(0, "open also open")
}

func TestOnlyAnIdleIDExpires(t *testing.T) {
	b := start(t, 1, "transactional.id.expiration.ms=5000")
	p := b.newProducer(true, long)
	p.put(0, "a")
	b.World.RunFor(20 * time.Second)
	b.want("commit", p.commit(), nil)
	b.awaitState("TRANSACTIONAL_ID_NOT_FOUND")
	b.Restart(1)
	b.awaitState("TRANSACTIONAL_ID_NOT_FOUND")
	b.want("its next write", p.write(0, "b"), kerr.InvalidProducerIDMapping)
	before := p.id
	b.want("a new start, under a new id", []any{p.init(), p.id != before}, []any{nil, true})
}

func TestAProducerOutlivesItsEpochs(t *testing.T) {
	b := start(t, 1)
	p, conn := b.newProducer(true, long), b.Dial(1)
	for p.epoch < math.MaxInt16-1 {
		p.epoch = rig.Ask[*kmsg.EndTxnResponse](conn, 5, &kmsg.EndTxnRequest{TransactionalID: "id", ProducerID: p.id, ProducerEpoch: p.epoch}).ProducerEpoch
		b.want("the epoch is given", p.epoch > 0, true)
	}
	p.put(0, "last")
	retry, late := *p, *p
	b.want("commit", []any{p.commit(), p.id != late.id, p.epoch}, []any{nil, true, int16(0)})
	b.Restart(1)
	b.awaitState("CompleteCommit")
	b.want("a retry", []any{retry.commit(), retry.id, retry.epoch}, []any{nil, p.id, p.epoch})
	b.want("a late write", late.write(0, "late"), kerr.InvalidProducerEpoch)
	p.put(0, "first")
	b.want("commit", p.commit(), nil)
	b.awaitRead(0, "last first")
}

func TestATopicMadeAgainIsNoPartOfTheOldTransaction(t *testing.T) {
	b := start(t, 3)
	p := b.newProducer(false, long)
	p.put(0, "gone")
	ask[*kmsg.DeleteTopicsResponse](b, 1, 5, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}, TimeoutMillis: 5000})
	b.makeTopic()
	b.want("a write", p.write(0, "stray"), kerr.InvalidTxnState)
	b.want("commit", p.commit(), nil)
	b.awaitState("CompleteCommit")
	b.awaitRead(0, "")
}

func TestAnOperatorMayAbortButNotCommit(t *testing.T) {
	b := start(t, 1)
	p := b.newProducer(false, long)
	p.put(0, "open")
	writeMarker := func(commit bool, epoch int16) error {
		r := ask[*kmsg.WriteTxnMarkersResponse](b, 1, 1, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.id, ProducerEpoch: epoch, Committed: commit, CoordinatorEpoch: 1000,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}},
		}}})
		return kerr.ErrorForCode(r.Markers[0].Topics[0].Partitions[0].ErrorCode)
	}
	b.want("a commit, and another epoch", []error{writeMarker(true, p.epoch), writeMarker(false, p.epoch+1)}, []error{kerr.ClusterAuthorizationFailed, kerr.InvalidProducerEpoch})
	b.want("before", b.read(0), "...")
	b.want("an abort, and its retry", []error{writeMarker(false, p.epoch), writeMarker(false, p.epoch)}, []error{nil, nil})
	b.want("after", b.read(0), "")
	b.want("abort", p.abort(), nil)
	b.awaitState("CompleteAbort") // the epoch that the operator gave has not shut the coordinator out
}

func TestAListHoldsWhatPassesEveryFilter(t *testing.T) {
	b := start(t, 1)
	p := b.newProducer(true, long)
	p.put(0, "open")
	b.World.RunFor(time.Second)
	type filters = kmsg.ListTransactionsRequest
	for i, c := range []struct {
		filters filters
		want    int
	}{
		{filters{}, 1},
		{filters{StateFilters: []string{"Ongoing", "Empty"}, ProducerIDFilters: []int64{p.id}, DurationFilterMillis: 500, TransactionalIDPattern: new("i|i.")}, 1},
		{filters{StateFilters: []string{"Empty"}}, 0},
		{filters{ProducerIDFilters: []int64{p.id + 1}}, 0},
		{filters{DurationFilterMillis: 5000}, 0},
		{filters{TransactionalIDPattern: new("i")}, 0},
	} {
		if got := ask[*kmsg.ListTransactionsResponse](b, 1, 2, &c.filters); len(got.TransactionStates) != c.want || got.ErrorCode != 0 {
			t.Errorf("filters %d give %+v", i, got)
		}
	}
	b.want("a broken pattern", ask[*kmsg.ListTransactionsResponse](b, 1, 2, &filters{TransactionalIDPattern: new("(")}).ErrorCode, kerr.InvalidRegularExpression.Code)
}

func TestATransactionGoesByAThirdNodeWhereItsCoordinatorCannotReachALeader(t *testing.T) {
	inBothVersions(t, func(t *testing.T, v2 bool) {
		b := start(t, 3)
		p := b.newProducer(v2, long)
		coordinator, leader := host(b.coordinator()), host(b.leaderOf("t", 0))
		b.World.Network().Cut(coordinator, leader)
		b.World.Network().Cut(leader, coordinator)
		b.World.RunFor(time.Minute)
		b.want("the coordinator and the leader", host(b.coordinator())+host(b.leaderOf("t", 0)), coordinator+leader)
		if !v2 {
			b.want("add", p.add(0), nil)
		}
		for until := b.World.Now() + 20*time.Second; p.write(0, "a") != nil; b.World.RunFor(time.Second) {
			b.want("the write is still in time", b.World.Now() < until, true)
		}
		b.want("the commit", p.commit(), nil)
		b.awaitRead(0, "a")
	})
}
