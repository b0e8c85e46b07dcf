package sharefetch_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

func TestAGroupSkipsNothingOfAPartitionThatIsAddedAfterItsStart(t *testing.T) {
	for addedAfter, want := range map[bool]string{true: "+0-0x1", false: ""} {
		q := startQueue(t, nil)
		if !addedAfter {
			q.addPartition()
		}
		q.join("m").fetch(9, 0)
		q.Restart(1)
		if q.wait(time.Second); addedAfter {
			q.addPartition()
		}
		q.partition, q.last = 1, 1
		q.produce("-", nil)
		q.same("the first fetch from it", q.join("m").fetch(9, time.Second), want)
	}
}

// startBesideASuspect gives a member that holds a record of partition 1. The first of partition 0 is
// due for its last delivery, after a member has died with it.
func startBesideASuspect(t *testing.T) *member {
	q := startQueue(t, nil)
	q.set("share.delivery.count.limit=2", "share.record.lock.duration.ms=4000")
	q.addPartition()
	q.produce("-", nil)
	dying := q.join("dying")
	q.same("the first delivery", dying.fetch(9, 0), "0-0x1")
	q.partition, q.last = 1, 1
	q.produce("---", nil)
	m := q.join("m")
	q.same("the other partition", m.fetch(1, 0), "+0-0x1")
	dying.conn.Close()
	q.wait(1100 * time.Millisecond) // Its last delivery waits for a second.
	return m
}

func TestAMemberThatFetchesAheadStillGetsARecordThatMustBeItsOnlyOne(t *testing.T) {
	m := startBesideASuspect(t)
	q := m.queue
	q.same("while it holds one", m.fetch(1, 0), "")
	m.ack(0, 0, accept)
	q.same("once it holds none", m.fetch(9, 0), "0-0x2")
	q.same("meanwhile", m.fetch(9, 0), "")
	q.partition = 0
	m.ack(0, 0, accept)
	q.same("afterwards", m.fetch(9, 0), "+1-2x1")
}

func TestASlowRecordHoldsUpAnIsolatedOneForALocksTimeAtMost(t *testing.T) {
	m := startBesideASuspect(t)
	q := m.queue
	for range 2 {
		q.same("within a lock's time", m.fetch(9, 0), "")
		q.wait(2 * time.Second)
		q.same("renewing", m.ack(0, 0, renew), "ok")
	}
	q.same("after it", m.fetch(9, 0), "0-0x2")
	q.partition = 0
	m.ack(0, 0, accept)
	q.same("afterwards", m.fetch(9, 0), "+1-2x1")
}

func TestARecordThatLeavesTheLogFreesItsKeyThoughItsLetterCannotBeWritten(t *testing.T) {
	q := startQueue(t, nil)
	q.set("share.ordering=key", "errors.deadletterqueue.topic.name=dlq.missing")
	q.produce("a", nil)
	q.produce("a", nil)
	m := q.join("m")
	q.same("the first", m.fetch(9, 0), "0-0x1")
	rig.Ask[kmsg.Response](q.admin(), 2, &kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}},
	}}})
	q.same("rejecting", m.ack(0, 0, reject), "ok")
	q.same("the next", m.fetch(9, 3*time.Second), "1-1x1")
	q.same("removed", q.status().Stored.Removed, 1)
}
