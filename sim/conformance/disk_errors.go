package conformance

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/invariants/errorcodes"
	"quipu/sim/cluster"
)

// failStarts has one file operation fail in each of several starts. The node may exit, and otherwise must come to serve its whole log.
// It must never take what it could not read for what is not there.
func failStarts(t *tester) {
	d := newDiskTest(t, nil, map[string]string{"segment.bytes": "300"})
	d.audit.causes[diskError], d.audit.causes[damage] = true, true
	operations := 40
	for range 6 {
		for range 3 {
			d.write(50)
		}
		if d.chance(2) {
			d.stopNode(d.n)
		} else {
			d.Sleep(time.Second / 4) // for the recovery points to be synced
			oneOf(t, d.n.Crash, d.n.PowerOff)()
			d.closeConns()
		}
		armed, before := true, d.disk.Operations()
		d.disk.AtOperation(1+d.Rand().IntN(operations), func() {
			if armed {
				d.disk.Fail(oneOf(t, simdisk.Read, simdisk.Read, simdisk.Stat, simdisk.Read|simdisk.Stat|simdisk.Write|simdisk.Name), 1)
			}
		})
		d.audit.nodeStarts(1)
		d.n.Start(cluster.Hooks{OnExit: func(error) { d.World().After(0, d.n.Crash) }})
		d.await("a node whose disk has failed once neither serves nor exits", settleTime, func() bool { return !d.n.Up() || d.n.Ready() })
		armed, operations = false, max(operations, d.disk.Operations()-before)
		d.disk.Fail(0, 0)
		if d.Sleep(margin); !d.n.Up() {
			d.startNode(d.n)
		}
		d.settle()
		d.expectBatches()
	}
}

// failReads has a read fail under each kind of reader. Each must get an error or the truth, and the next the truth.
func failReads(t *tester) {
	d := newDiskTest(t, nil, map[string]string{"segment.bytes": "300", "index.interval.bytes": "4096"})
	d.audit.causes[diskError] = true
	for range 9 {
		d.Sleep(2 * time.Millisecond)
		d.write(20)
	}
	for i := range 8 {
		if i%4 == 0 {
			d.restart()     // so that the segments have to be opened
			d.Sleep(margin) // or the error may strike the work that follows a recovery, and rightly fail the log
		}
		b := oneOf(t, d.batches...)
		ask := oneOf(t, d.lookUpByTime, d.lookUpByTime, d.readPage, d.findFirstRecord)
		d.disk.Fail(oneOf(t, simdisk.Read, simdisk.Stat), 1)
		ask(b)
		if d.disk.Fail(0, 0); !ask(b) {
			d.fail(PromiseExact, "a node cannot read the batch at offset %d, and its disk works again", b.base)
		}
	}
	absent := monitor.Position{Partition: ids.Partition{Topic: d.id.Topic, Index: 1}}
	if got := d.tryQuery(1, monitor.Query{Page: &absent}); got.Failure == "" || got.Unreachable {
		d.fail(PromiseTold, "the console is given %+v for a partition that does not exist", got)
	}
	got := d.query(1, monitor.Query{FirstRecords: []monitor.Position{absent, {Partition: d.id, Offset: ids.Offset(d.end)}}}).FirstRecords
	if len(got) != 2 || got[0].Outcome != monitor.Unknown || got[1].Outcome != monitor.NoRecord {
		d.fail(PromiseTold, "the first records of an absent partition and of a log's end are given as %+v", got)
	}
	if got := d.tryQuery(2, monitor.Query{Status: true}); !got.Unreachable {
		d.fail(PromiseTold, "the console is given %+v for a node that does not exist", got)
	}
	d.expectBatches()
}

func (d *diskTest) lookUpByTime(b *batch) (answered bool) {
	request := &kmsg.ListOffsetsRequest{Version: 5, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: diskTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: b.maxTimestamp()}},
	}}}
	got := d.conn(1).ask(request).(*kmsg.ListOffsetsResponse)
	if answered = len(errorcodes.All(got)) == 0; answered && got.Topics[0].Partitions[0].Offset != b.base {
		d.conn(1).wrong(request, "the answer is offset %d, and should be %d", got.Topics[0].Partitions[0].Offset, b.base)
	}
	return answered
}

func (d *diskTest) readPage(b *batch) (answered bool) {
	got := d.tryQuery(1, monitor.Query{Page: &monitor.Position{Partition: d.id, Offset: ids.Offset(b.next - 1), Peek: true}})
	if first, err := decodeBatch(got.Page.Batches); got.Failure == "" && (err != nil || first.base != b.base || len(first.stored) != len(got.Page.Batches) || int64(got.Page.Next) != b.next) {
		d.fail(PromiseTold, "the console asks for the one batch at offsets %d-%d, and is given %+v", b.base, b.next-1, got.Page)
	}
	return got.Failure == ""
}

func (d *diskTest) findFirstRecord(b *batch) (answered bool) {
	got := d.query(1, monitor.Query{FirstRecords: []monitor.Position{{Partition: d.id, Offset: ids.Offset(b.next - 1)}}}).FirstRecords
	want := monitor.FirstRecord{Outcome: monitor.Found, Offset: ids.Offset(b.next - 1), Timestamp: b.maxTimestamp()}
	if len(got) != 1 || got[0] != want && got[0].Outcome != monitor.Unknown {
		d.fail(PromiseTold, "the console is given %+v as a first record, and should be given %+v", got, want)
	}
	return got[0] == want
}
