package conformance

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The one topic of the subjects that are about a log, and the limits that it and its nodes have.
const (
	logTopic                       = "log"
	maxMessageBytes, maxFetchBytes = 600, 1024
	maxSessions                    = 2
	hour                           = 3_600_000
	// checkInterval is how many milliseconds pass between two runs of retention, or of the cleaner.
	checkInterval = 40
)

// logTest is the model of one topic.
type logTest struct {
	*tester
	id         [16]byte
	configs    map[string]string
	replicas   []int32
	partitions []*partition
	// producers are the idempotent ones, and transactions the transactional ones.
	producers, transactions []*producer
	// transactionCoordinator is nil until it is looked up, and after leaders have changed.
	transactionCoordinator *conn
	// made counts the records so far.
	made int64
}

// partition is the model of one log. Everything in it is committed.
type partition struct {
	index, leader, epoch int32
	// batches include those below start.
	batches    []*batch
	start, end int64
	epochs     []epochStart
	// open has the first offset of each producer's open transaction.
	open    map[int64]int64
	aborted []abortedTransaction
	// rolledBySize is the offset from which only segment.bytes has ended segments.
	rolledBySize int64
	// firstDirty is the offset below which the log has been compacted.
	firstDirty int64
}

type abortedTransaction struct{ producer, first, marker int64 }

func testLog(t *tester) {
	l := newLogTest(t, oneOf(t, 1, 1, 3), map[string]string{
		"segment.bytes": oneOf(t, "200", "500", "1500", "1000000"), "message.timestamp.type": oneOf(t, "CreateTime", "CreateTime", "CreateTime", "LogAppendTime"),
		"cleanup.policy": oneOf(t, "delete", "delete", "delete", "delete", ""),
	})
	t.takeSteps(8, step{1, l.produce})
	t.takeSteps(36, slices.Concat(l.readSteps(), []step{
		{10, l.produce}, {3, l.producePipelined}, {8, l.produceInvalid}, {8, l.produceIdempotent}, {8, l.transact},
		{4, l.fetchWhileWaiting}, {3, l.writeDuringFetch}, {1, l.hangUp}, {4, l.fetchInSession}, {3, l.deleteRecords}, {2, l.expire}, {1, l.rollByAge}, {2, l.checkFiles}, {3, l.moveLeaders}, {2, l.produceWhileFollowerStalls},
	})...)
	if len(l.replicas) == 1 || t.chance(3) {
		// What was acknowledged last is likeliest not to be durable, and indexes and producers must now be read from disk.
		oneOf(t, l.produce, l.deleteRecords, l.produceIdempotent)()
		t.restart()
		l.learnLeaders()
	} else if t.chance(2) {
		l.changeUnderMinISR()
	}
	t.takeSteps(14, append(l.readSteps(), step{10, l.produceIdempotent}, step{3, l.transact}, step{2, l.expire})...)
	l.checkFiles()
}

func (l *logTest) readSteps() []step {
	return []step{{14, l.fetch}, {14, l.listOffsets}, {3, l.offsetForLeaderEpoch}}
}

func newLogTest(t *tester, nodes int, configs map[string]string) *logTest {
	interval := strconv.Itoa(checkInterval)
	t.startCluster(nodes, false, map[string]string{
		"log.retention.check.interval.ms": interval, "log.cleaner.backoff.ms": interval, "log.initial.task.delay.ms": "0",
		"log.cleaner.dedupe.buffer.size": oneOf(t, "200", "2000"), "fetch.max.bytes": strconv.Itoa(maxFetchBytes),
		"max.incremental.fetch.session.cache.slots": strconv.Itoa(maxSessions),
	})
	configs["max.message.bytes"], configs["message.timestamp.before.max.ms"] = strconv.Itoa(maxMessageBytes), strconv.Itoa(24*hour)
	configs["max.decompressed.message.bytes"] = strconv.Itoa(2 * maxMessageBytes)
	configs["index.interval.bytes"], configs["compression.type"] = oneOf(t, "0", "150", "400", "4096"), "producer"
	if t.chance(5) {
		configs["compression.type"] = oneOf(t, codecs...)
	}
	l := &logTest{tester: t, configs: configs, replicas: shuffled(t, t.running())[:min(nodes, 2)]}
	for i := range oneOf(t, 1, 2, 3) {
		l.partitions = append(l.partitions, &partition{index: int32(i), open: map[int64]int64{}})
	}
	l.id = t.createTopic(logTopic, len(l.partitions), l.replicas, configs)
	l.learnLeaders()
	return l
}

// learnLeaders takes the leaders and epochs of a settled cluster.
func (l *logTest) learnLeaders() {
	for i, p := range l.image().Topic(logTopic).Partitions {
		l.partitions[i].leader, l.partitions[i].epoch = int32(p.Leader), int32(p.LeaderEpoch)
	}
	l.transactionCoordinator = nil
}

// moveLeaders makes the other replica the preferred one, and elects it. A fetch that waits at the old leader must hear of it.
func (l *logTest) moveLeaders() {
	if len(l.replicas) == 1 {
		return
	}
	slices.Reverse(l.replicas)
	moves := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: logTopic}
	for _, p := range l.partitions {
		moves.Partitions = append(moves.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: p.index, Replicas: l.replicas})
	}
	l.anyConn().mustSucceed(&kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{moves}})
	l.settle()
	elect := func() {
		l.anyConn().mustSucceed(&kmsg.ElectLeadersRequest{Version: 2})
		l.settle()
		l.learnLeaders()
	}
	if p := l.partitions[0]; p.leader == l.replicas[0] {
		elect()
	} else {
		f := l.newFetch(p.leader)
		f.add(l.targetOf(p), p.end, maxFetchBytes)
		f.whileWaiting(func() {
			elect()
			f.partitions[0].err = kerr.NotLeaderForPartition
		})
	}
}

// anyPartition favours the first, so that one log grows long.
func (l *logTest) anyPartition() *partition {
	return oneOf(l.tester, l.partitions[0], oneOf(l.tester, l.partitions...))
}

// ledWith draws some of the partitions that have the same leader as p.
func (l *logTest) ledWith(p *partition) []*partition {
	return someOf(l.tester, slices.DeleteFunc(slices.Clone(l.partitions), func(q *partition) bool { return q.leader != p.leader })...)
}

// target is how a request names a partition, and the error that this must bring.
type target struct {
	p            *partition
	node         int32
	topic        string
	id           [16]byte
	index, epoch int32
	err          *kerr.Error
}

func (l *logTest) targetOf(p *partition) target {
	return target{p: p, node: p.leader, topic: logTopic, id: l.id, index: p.index, epoch: -1}
}

// drawTargets names some partitions of one leader or, now and then, one partition wrongly.
// withEpoch and byID say what the request's version has.
func (l *logTest) drawTargets(withEpoch, byID bool) (targets []target) {
	if p := l.anyPartition(); !l.chance(6) {
		for _, q := range l.ledWith(p) {
			right := l.targetOf(q)
			right.epoch = oneOf(l.tester, -1, q.epoch)
			targets = append(targets, right)
		}
		return targets
	}
	return []target{l.wrongTarget(withEpoch, byID)}
}

func (l *logTest) wrongTarget(withEpoch, byID bool) target {
	for to := l.targetOf(l.anyPartition()); ; {
		switch node := oneOf(l.tester, l.running()...); l.Rand().IntN(5) {
		case 0:
			if to.topic, to.id, to.err = "absent", [16]byte{1}, kerr.UnknownTopicOrPartition; byID {
				to.err = kerr.UnknownTopicID
			}
		case 1:
			to.index, to.err = oneOf(l.tester, -1, int32(len(l.partitions))), kerr.UnknownTopicOrPartition
		case 2:
			if node != to.node {
				to.node, to.err = node, kerr.NotLeaderForPartition
			}
		case 3:
			if withEpoch && to.p.epoch > 0 {
				to.epoch, to.err = to.p.epoch-1, kerr.FencedLeaderEpoch
			}
		case 4:
			if withEpoch {
				to.epoch, to.err = to.p.epoch+1, kerr.UnknownLeaderEpoch
			}
		}
		if to.err != nil {
			return to
		}
	}
}

// namesLeader reports whether the error comes with the current leader, in the versions that can say so (KIP-951).
func (to target) namesLeader() bool {
	return to.err == kerr.NotLeaderForPartition || to.err == kerr.FencedLeaderEpoch
}

// limit is the last stable offset under isolation level 1, and otherwise the high watermark.
func (p *partition) limit(isolation int8) int64 {
	limit := p.end
	for _, first := range p.open {
		if isolation == 1 {
			limit = min(limit, max(first, p.start))
		}
	}
	return limit
}

// from returns the batches that end after an offset.
func (p *partition) from(offset int64) []*batch {
	if i := slices.IndexFunc(p.batches, func(b *batch) bool { return b.next > offset }); i >= 0 {
		return p.batches[i:]
	}
	return nil
}

// append gives a batch its offsets and leader epoch.
func (p *partition) append(b *batch) {
	b.base, b.next, b.leaderEpoch = p.end, p.end+int64(len(b.records)), p.epoch
	for i := range b.records {
		b.records[i].offset = b.base + int64(i)
	}
	if len(p.epochs) == 0 || p.epochs[len(p.epochs)-1].epoch < p.epoch {
		p.epochs = append(p.epochs, epochStart{p.epoch, b.base})
	}
	p.batches, p.end = append(p.batches, b), b.next
}
