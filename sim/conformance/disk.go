package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/invariants/disklog"
	"quipu/sim/cluster"
)

// diskTest is a lone node with one partition, whose disk is held to docs/storage.md: what is synced and when, and what it costs.
type diskTest struct {
	*tester
	n    *cluster.Node
	disk *simdisk.Disk
	id   ids.Partition
	// batches are those of the log, as they are stored.
	batches []*batch
	end     int64
}

const diskTopic = "stored"

// slowTicks keep a lone node that is idle for minutes cheap.
var slowTicks = map[string]string{"controller.quorum.election.timeout.ms": "5000", "broker.session.timeout.ms": "20000", "broker.heartbeat.interval.ms": "5000"}

func newDiskTest(t *tester, settings, configs map[string]string) *diskTest {
	t.extraSettings = slowTicks
	t.startCluster(1, false, settings)
	t.steadyHardware()
	d := &diskTest{tester: t, n: t.node(1), disk: t.node(1).Disk()}
	d.id.Topic = t.createTopic(diskTopic, 1, []int32{1}, configs)
	return d
}

func testDisk(t *tester) {
	oneOf(t, syncInTime, syncInTime, cacheWrites, cacheWrites, fillDisk, scrubInTime, loseWriteAheadLog, boundRecovery, rebuildIndex, recreateTopic)(t)
}

func (d *diskTest) newBatch(size int) *batch {
	b := &batch{batchHeader: batchHeader{producer: -1, producerEpoch: -1, sequence: -1}}
	for range oneOf(d.tester, 1, 1, 3) {
		b.records = append(b.records, record{timestamp: d.Wall(), value: fmt.Sprint(d.end, strings.Repeat(".", size))})
		size = 0
	}
	return b
}

// send writes a batch, which must get that error.
func (d *diskTest) send(b *batch, err *kerr.Error) {
	d.conn(1).expectCodes(produceRequest(12, -1, []write{{target: target{topic: diskTopic}, encoded: b.encode()}}), err)
	if err == nil {
		b.base, b.next = d.end, d.end+int64(len(b.records))
		d.batches, d.end = append(d.batches, b), b.next
	}
}

func (d *diskTest) write(size int) { d.send(d.newBatch(size), nil) }

// expectBatches reads the whole log from the node, which must give just the model's batches.
func (d *diskTest) expectBatches() {
	due := d.batches
	for offset := int64(0); offset < d.end; {
		request, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		asked.FetchOffset, asked.PartitionMaxBytes = offset, 4<<20
		request.Version, request.ReplicaID, request.MaxBytes = 12, -1, 4<<20
		request.Topics = []kmsg.FetchRequestTopic{{Topic: diskTopic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		got := d.conn(1).mustSucceed(request).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		for first, sent := true, got.RecordBatches; first || len(sent) > 0; first = false {
			b, err := decodeBatch(sent)
			if err != nil || got.HighWatermark != d.end || b.next <= offset {
				d.conn(1).wrong(request, "a log that ends at %d has the high watermark %d, and gives no valid batch: %v", d.end, got.HighWatermark, err)
			} else if len(b.records) > 0 && (len(due) == 0 || b.base != due[0].base || b.next != due[0].next || b.records[0].value != due[0].records[0].value) {
				d.conn(1).wrong(request, "the log has a batch at offsets %d-%d, and %d others are still due", b.base, b.next-1, len(due))
			} else if len(b.records) > 0 {
				due = due[1:]
			}
			sent, offset = sent[len(b.stored):], b.next
		}
	}
	if len(due) > 0 {
		d.fail(PromiseExact, "the log lacks its batch at offset %d", due[0].base)
	}
}

func (d *diskTest) files() []disklog.Segment { return d.n.Storage.StoredSegments(d.id) }

func (d *diskTest) pathOf(name string) string { return d.n.Storage.Folder(d.id) + "/" + name }

// expectSynced requires that the segments would survive a power cut as they are, or that they would not.
func (d *diskTest) expectSynced(want bool, when string) {
	synced := !slices.ContainsFunc(d.files(), func(s disklog.Segment) bool {
		durable, _ := d.disk.Durable(d.pathOf(s.Name))
		return s.Bytes != nil && !bytes.Equal(durable, s.Bytes)
	})
	if synced != want {
		d.fail(PromiseDisk, "%s, the segments are synced: %t, and should be: %t", when, synced, want)
	}
}

// expectSyncs requires that something takes from least to most fsyncs.
func (d *diskTest) expectSyncs(least, most int, what string, do func()) {
	before := d.disk.Syncs()
	if do(); d.disk.Syncs()-before < least || d.disk.Syncs()-before > most {
		d.fail(PromiseDisk, "%s takes %d fsyncs, and should take %d to %d", what, d.disk.Syncs()-before, least, most)
	}
}

// expectRest requires that a node which has caught up leaves its disk alone, and closes the segments.
func (d *diskTest) expectRest() {
	d.Sleep(70 * time.Second)
	before := d.disk.Operations()
	if d.Sleep(65 * time.Second); d.disk.Operations() != before {
		d.fail(PromiseDisk, "a node that has been idle for 70 s makes %d file operations in the next 65", d.disk.Operations()-before)
	}
	if open := d.disk.OpenPaths(); slices.ContainsFunc(open, func(name string) bool { return strings.HasPrefix(name, d.pathOf("")) }) {
		d.fail(PromiseForgets, "a node that has been idle for over two minutes has these files open: %v", slices.Sorted(slices.Values(open)))
	}
}

func (d *diskTest) cutPower() {
	d.killAll(true)
	d.settle()
	d.expectBatches()
}

// syncInTime: a small write costs an fsync of the write-ahead log, and its segment is synced within a minute. A large one syncs its segment.
func syncInTime(t *tester) {
	d := newDiskTest(t, nil, nil)
	d.write(0)
	for range 2 {
		d.Sleep(6 * time.Second)
		d.expectSyncs(10, 12, "a burst of ten small writes", func() {
			for range 10 {
				d.write(100)
			}
			d.Sleep(300 * time.Millisecond) // The recovery points follow, about ten times a second.
		})
		if d.expectSynced(false, "just after small writes"); d.chance(2) {
			d.Sleep(time.Minute + time.Second)
			d.expectSynced(true, "a minute after small writes")
			continue
		}
		size := len(d.n.Storage.File(cluster.WriteAheadFile))
		d.expectSyncs(1, 4, "a large write", func() { d.write(70 << 10) })
		if d.expectSynced(true, "after a large write"); len(d.n.Storage.File(cluster.WriteAheadFile)) > size {
			d.fail(PromiseDisk, "a large write makes the write-ahead log grow")
		}
	}
	if d.write(0); d.chance(2) {
		d.expectRest()
	} else {
		d.stopNode(d.n)
		d.expectSynced(true, "after a clean stop")
		d.startNode(d.n)
		d.settle()
	}
	d.expectBatches()
}

// cacheWrites: under write.caching no write waits for an fsync. One follows two seconds later, or sooner by flush.ms or flush.messages.
func cacheWrites(t *tester) {
	configs, due := map[string]string{"write.caching": "true"}, oneOf(t, 2*time.Second, 300*time.Millisecond)
	if due < 2*time.Second {
		configs["flush.ms"] = "300"
	}
	d := newDiskTest(t, nil, configs)
	d.write(0)
	for range 3 {
		d.Sleep(8 * time.Second)
		d.expectSyncs(0, 0, "a write under write.caching", func() { d.write(10) })
		d.Sleep(due / 2)
		d.write(10)
		d.Sleep(due/2 - Prompt)
		d.expectSynced(false, "before flush.ms or two seconds have passed")
		d.Sleep(2 * Prompt)
		d.expectSynced(true, "after flush.ms or two seconds")
	}
	switch d.write(0); d.Rand().IntN(3) {
	case 0:
		d.Sleep(3 * time.Second)
		d.setConfigs(configResource{ofTopic, diskTopic}, map[string]string{"flush.messages": "4"})
		for i := range 4 {
			b := d.newBatch(0)
			b.records = b.records[:1]
			d.send(b, nil)
			d.Sleep(margin)
			d.expectSynced(i == 3, fmt.Sprintf("%d records after a sync, under flush.messages=4", i+1))
		}
	case 1:
		d.setConfigs(configResource{ofTopic, diskTopic}, map[string]string{"flush.ms": "50"})
		d.Sleep(2 * Prompt)
		d.expectSynced(true, "after flush.ms was lowered")
	case 2:
		d.setConfigs(configResource{ofTopic, diskTopic}, map[string]string{"write.caching": "false"})
		d.Sleep(Prompt)
		d.expectSynced(true, "after write.caching was switched off")
	}
	if d.chance(2) {
		d.expectRest()
	}
	d.expectBatches()
}

// fillDisk: with only a sixteenth of the disk free, writes are refused and commits are not. They resume within a second of there being room.
func fillDisk(t *tester) {
	d := newDiskTest(t, map[string]string{"log.write.ahead.bytes": "4096"}, nil)
	d.coordinator(0)
	d.write(0)
	d.audit.causes[fullDisk] = true
	leaveFree := func(sixtyFourths int64, full bool) {
		d.disk.SetCapacity(d.disk.Used() * 64 / (64 - sixtyFourths))
		d.metrics(1)
		d.Sleep(time.Second)
		if got := d.metrics(1).Disk; got.Full != full || (got.Free*64/got.Total-sixtyFourths)/2 != 0 {
			d.fail(PromiseTold, "with %d/64 of its disk free, the node reports %+v", sixtyFourths, got)
		}
	}
	for range 3 {
		d.write(200 << 10)
	}
	d.Sleep(6 * time.Second)
	leaveFree(5, false)
	d.write(0)
	leaveFree(3, true)
	d.send(d.newBatch(0), kerr.KafkaStorageError)
	d.expectLogged(1, "the disk is nearly full")
	d.conn(1).mustSucceed(commitRequest("g", diskTopic, ""))
	d.expectBatches()
	d.disk.SetCapacity(2 * d.disk.Used())
	d.Sleep(time.Second)
	d.write(0)
	d.expectLogged(1, "the disk has room again")
	// The node's own writes use up the rest. It must stop by itself, before one fails.
	for reserve := 2 * d.disk.Used() / 16; d.metrics(1).Disk.Free > reserve+5000; {
		d.write(int(min(d.metrics(1).Disk.Free-reserve, 150<<10)) - 3000)
		d.Sleep(time.Second)
	}
	d.write(12_000)
	d.Sleep(time.Second)
	d.send(d.newBatch(0), kerr.KafkaStorageError)
	d.disk.SetCapacity(0)
}

// scrubInTime: a scrub finds a flipped bit within its interval, and the replica then stays out of service, also across a restart.
func scrubInTime(t *tester) {
	const interval = 4 * time.Second
	d := newDiskTest(t, map[string]string{"log.scrub.interval.ms": "4000"}, map[string]string{"segment.bytes": oneOf(t, "300", "1000000")})
	for range 8 {
		d.write(50)
	}
	d.Sleep(interval * 3 / 2) // The first scrub has found nothing.
	damaged := oneOf(t, slices.DeleteFunc(d.files(), func(s disklog.Segment) bool { return len(s.Bytes) == 0 })...)
	d.n.Storage.FlipBit(d.pathOf(damaged.Name), oneOf(t, len(damaged.Bytes)-1, atLeaderEpoch+3))
	if d.Sleep(interval / 4); d.metrics(1).Failed > 0 {
		d.fail(PromiseDisk, "a log is scrubbed again before log.scrub.interval.ms has passed")
	}
	d.audit.causes[damage], d.audit.causes[downtime] = true, true
	d.await("a scrub has not found a flipped bit", interval, func() bool { return d.n.View().Replicas[0].Failed })
	d.expectLogged(1, "a replica is out of service")
	if d.Sleep(Prompt); d.chance(2) {
		d.killAll(true)
		d.await("the node has not started", settleTime, d.n.Ready)
	}
	d.Sleep(3 * time.Second)
	if d.expectLogged(1, "still without a leader"); d.metrics(1).Failed != 1 || d.n.Broker().Readiness() == nil || d.logged(1, "still without a leader") > 2 {
		d.fail(PromiseTold, "a lone node with a damaged log counts %d failed replicas, has said %d times why it has no leader, and its readiness is %v",
			d.metrics(1).Failed, d.logged(1, "still without a leader"), d.n.Broker().Readiness())
	}
	d.anyConn().mustSucceed(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new(diskTopic)}}})
	d.await("the node is not ready, and its damaged topic is deleted", 2*time.Second, func() bool { return d.n.Broker().Readiness() == nil })
}

// loseWriteAheadLog removes or empties it under the node, which must notice within about five seconds of its next write.
func loseWriteAheadLog(t *tester) {
	d := newDiskTest(t, nil, nil)
	d.write(0)
	d.Sleep(time.Second)
	d.write(0)
	if d.audit.causes[damage] = true; d.chance(2) {
		d.disk.Remove(cluster.WriteAheadFile)
	} else {
		d.disk.Truncate(cluster.WriteAheadFile, 0)
	}
	d.write(0)
	d.Sleep(5*time.Second + Prompt)
	d.expectLogged(1, "removed or emptied while the node ran")
	d.expectSynced(true, "after the write-ahead log was lost")
	d.write(0)
	d.expectSynced(false, "after a small write to a new write-ahead log")
	d.cutPower()
}

// boundRecovery: a mid-segment snapshot is saved at a clean stop after 64 KiB, and 30 seconds after a log has grown by 1 MiB.
func boundRecovery(t *tester) {
	d, stops := newDiskTest(t, nil, nil), t.chance(2)
	expectSnapshot := func(want bool, when string) {
		if saved := d.n.Storage.File(d.pathOf(strings.TrimSuffix(d.files()[0].Name, ".log") + ".index")); len(saved) > 0 != want {
			d.fail(PromiseDisk, "%s, the active segment has a snapshot: %t, and should have: %t", when, !want, want)
		}
	}
	idempotent := d.newBatch(0)
	idempotent.producer, idempotent.producerEpoch, idempotent.sequence = d.conn(1).mustSucceed(&kmsg.InitProducerIDRequest{}).(*kmsg.InitProducerIDResponse).ProducerID, 0, 0
	if d.send(idempotent, nil); stops {
		d.write(66 << 10)
		d.stopNode(d.n)
		expectSnapshot(true, "after a clean stop")
		d.startNode(d.n)
		d.settle()
	} else {
		d.write(550 << 10)
		d.write(550 << 10)
		d.Sleep(29 * time.Second)
		expectSnapshot(false, "29 s after 1 MiB was written")
		d.Sleep(2 * time.Second)
		expectSnapshot(true, "31 s after 1 MiB was written")
	}
	d.write(0)
	d.cutPower()
	d.conn(1).mustSucceed(produceRequest(12, -1, []write{{target: target{topic: diskTopic}, encoded: idempotent.encode()}})) // a retry
	d.expectBatches()
}

// rebuildIndex spoils or removes a closed segment's index while the node is down. It is written again, as it was, when it is first needed.
func rebuildIndex(t *tester) {
	d := newDiskTest(t, nil, map[string]string{"segment.bytes": "400", "index.interval.bytes": "100"})
	for range 12 {
		d.write(50)
	}
	d.stopNode(d.n)
	name := d.pathOf(strings.TrimSuffix(d.files()[d.Rand().IntN(2)].Name, ".log") + ".index")
	size := len(d.n.Storage.File(name))
	if d.chance(2) {
		d.disk.Remove(name)
	} else {
		d.disk.Truncate(name, size-1)
	}
	d.startNode(d.n)
	d.settle()
	d.expectBatches()
	if d.Sleep(Prompt); len(d.n.Storage.File(name)) < size-8 || len(d.n.Storage.File(name)) == size-1 {
		d.fail(PromiseDisk, "%s had %d bytes, was lost, and has %d after its segment was read", name, size, len(d.n.Storage.File(name)))
	}
}

// recreateTopic deletes a topic and makes it again. No producer id is given twice. A producer from before may go on with its sequence, and a later one may not skip.
func recreateTopic(t *tester) {
	d, seen := newDiskTest(t, nil, nil), map[int64]bool{}
	newProducer := func() *batch {
		b, request := d.newBatch(0), &kmsg.InitProducerIDRequest{}
		b.producer, b.producerEpoch, b.sequence = d.conn(1).mustSucceed(request).(*kmsg.InitProducerIDResponse).ProducerID, 0, 0
		if seen[b.producer] {
			d.conn(1).wrong(request, "producer id %d is handed out twice", b.producer)
		}
		seen[b.producer] = true
		return b
	}
	for range 3 {
		old := newProducer()
		d.send(old, nil)
		d.anyConn().mustSucceed(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new(diskTopic)}}})
		if d.Sleep(Prompt); slices.ContainsFunc(d.disk.Folders(cluster.LogsFolder), func(name string) bool { return strings.HasPrefix(name, diskTopic) }) {
			d.fail(PromiseForgets, "a deleted topic's folder is still among %v", d.disk.Folders(cluster.LogsFolder))
		}
		d.id.Topic, d.batches, d.end = d.createTopic(diskTopic, 1, []int32{1}, nil), nil, 0
		d.restart()
		next, late := d.newBatch(0), newProducer()
		next.producer, next.producerEpoch, next.sequence, late.sequence = old.producer, 0, int32(len(old.records)), 5
		d.send(next, nil)
		d.send(late, kerr.UnknownProducerID)
		d.expectBatches()
	}
}
