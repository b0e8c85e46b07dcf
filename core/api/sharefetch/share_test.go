package sharefetch_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/protocol/auth"
	"quipu/core/share/inflight"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

const (
	accept, release, reject, renew = inflight.Accept, inflight.Release, inflight.Reject, inflight.Renew
	notHeld                        = "INVALID_RECORD_STATE"
)

func TestALockLastsItsTimeAndOnlyItsHolderAcknowledges(t *testing.T) {
	q := startQueue(t, nil)
	q.set("share.record.lock.duration.ms=1000")
	q.produce("----", nil)
	a, b := q.join("a"), q.join("b")
	q.same("a fetch that does not wait", a.fetch(3, 0), "0-2x1")
	q.same("the other's", b.fetch(9, 0), "3-3x1")
	q.same("another's record", b.ack(2, 3, accept), notHeld)
	q.same("a vast range", a.ack(0, math.MaxInt64, accept), "INVALID_REQUEST")
	q.same("too few types", a.ack(0, 2, accept, accept), "INVALID_REQUEST")
	q.same("its own, which the errors have left", b.ack(3, 3, accept), "ok")
	q.same("the same again", b.ack(3, 3, accept), notHeld)
	q.wait(800 * time.Millisecond)
	q.same("renewing", a.ack(1, 1, renew), "ok")
	q.same("before any lock's end", b.fetch(9, 50*time.Millisecond), "")
	q.same("after the end of two", b.fetch(9, 500*time.Millisecond), "0-0x2 2-2x2")
	q.same("an expired lock", a.ack(0, 0, accept), notHeld)
	a.conn.Close()
	q.same("after a connection has closed", b.fetch(9, 100*time.Millisecond), "1-1x2")
}

func TestWaitingRecordsTakeNoLocksAndSurviveARestart(t *testing.T) {
	q := startQueue(t, nil)
	q.set("share.partition.max.record.locks=100", "share.ordering=key", "share.retry.backoff.ms=1000", "share.retry.backoff.max.ms=1500")
	q.produce(strings.Repeat("-", 500)+"a", nil, q.in(time.Minute))
	q.produce("abb", nil)
	m := q.join("m")
	q.same("past the delayed", m.fetch(9, time.Second), "502-502x1")
	for i, backoff := range []time.Duration{1000, 1500} {
		m.ack(502, 502, release)
		q.same("within the backoff", m.fetch(9, (backoff-100)*time.Millisecond), "")
		q.same("after it", m.fetch(9, 200*time.Millisecond), []string{"502-502x2", "502-502x3"}[i])
	}
	m.ack(502, 502, accept)
	q.Restart(1)
	q.wait(time.Second)
	m = q.join("m")
	q.same("after a restart", m.fetch(9, time.Second), "503-503x1")
	status := q.status()
	q.same("backlog, in flight, delayed, behind", []any{status.Backlog(), status.InFlight, status.Delayed, status.BehindKey}, []int{503, 1, 501, 1})
	m.ack(503, 503, accept)
	q.same("when they are due", m.fetch(999, 59*time.Second), "0-99x1")
}

func TestANewOrderingWaitsUntilNoRecordIsHeld(t *testing.T) {
	q := startQueue(t, nil)
	q.set()
	q.produce("aaab", nil)
	m := q.join("m")
	m.fetch(1, 0)
	q.set("share.ordering=key")
	q.same("while one is held", m.fetch(9, time.Second), "")
	m.ack(0, 0, accept)
	q.same("afterwards", m.fetch(9, time.Second), "1-1x1 3-3x1")
}

func TestCompactionOfAWaitingRecordFreesItsKeyAndIsReported(t *testing.T) {
	q := startQueue(t, []string{"log.cleaner.backoff.ms=3000"}, "cleanup.policy=compact", "segment.bytes=1", "min.cleanable.dirty.ratio=0.01")
	logged := q.Logged("had not settled")
	q.set("share.ordering=key")
	q.produce("a", nil, q.in(time.Hour))
	q.produce("a", nil)
	m := q.join("m")
	q.same("behind its key", m.fetch(9, 0), "")
	q.produce("z", nil, q.in(time.Hour))
	q.same("after compaction", m.fetch(9, 20*time.Second), "1-1x1")
	q.same("removed, and lines", []any{q.status().Stored.Removed, len(*logged)}, []int{1, 1})
}

func TestAPartitionWaitsAtTheLimitOnWaitingRecords(t *testing.T) {
	q := startQueue(t, []string{"group.share.partition.max.waiting.records=2"})
	q.set()
	q.produce("--", nil, q.in(10*time.Second))
	m := q.join("m")
	m.fetch(9, 0)
	q.produce("-", nil)
	q.same("at the limit", []any{m.fetch(9, time.Second), strings.Contains(q.status().Paused, "max.waiting.records")}, []any{"", true})
	q.same("when they are due", m.fetch(9, 20*time.Second), "0-1x1")
	m.ack(0, 1, accept)
	q.same("below the limit", m.fetch(9, time.Second), "2-2x1")
}

func TestProduceRefusesATimeThatDoesNotParseOrIsPastRetention(t *testing.T) {
	q := startQueue(t, nil, "retention.ms=60000")
	q.same("soon", q.produce("-", nil, record.RecordHeader{Key: record.DeliverAtHeader, Value: []byte("soon")}), "INVALID_RECORD")
	q.same("within retention", q.produce("-", nil, q.in(time.Minute)), "ok")
	q.same("past it", q.produce("-", nil, q.in(61*time.Second)), "INVALID_RECORD")
	q.same("in a letter", q.produce("-", nil, q.in(time.Hour), record.RecordHeader{Key: "__dlq.errors.topic"}), "ok")
}

func TestADeadLetterWaitsForItsHoldersRightsAndTheNextLeaderFinishesIt(t *testing.T) {
	q := startQueue(t, []string{"sasl.enabled.mechanisms=PLAIN"})
	logged := q.Logged("User:bob, who last held the record, lacks the")
	q.set("share.ordering=key")
	q.produce("aab", []byte("value"))
	q.admin().MakeUser("bob")
	q.admin().Grant("bob", auth.Allow("", auth.Read, auth.Topic("t")), auth.Allow("", auth.Read, auth.Group("g")))
	m := q.joinOn(q.DialAs(1, "bob"), "m")
	m.fetch(1, 0)
	q.same("rejecting", m.ack(0, 0, reject), "ok")
	q.same("the other key", m.fetch(9, time.Second), "2-2x1")
	q.same("the problem", []any{q.status().LetterProblem, len(*logged)}, []any{"User:bob, who last held the record, lacks the Create right and the Write right on topic dlq.g", 1})
	q.admin().Grant("bob", auth.Allow("", auth.Create, auth.Topic("dlq.g")))
	q.wait(2 * time.Second)
	q.same("with Create", q.status().LetterProblem, "User:bob, who last held the record, lacks the Write right on topic dlq.g")
	q.Restart(1)
	q.admin().Grant("bob", auth.Allow("", auth.Write, auth.Topic("dlq.g")))
	q.wait(5 * time.Second)
	q.same("without a member", q.letters("dlq.g"), []string{"0:5"})
	q.same("the start offset", q.status().Stored.Start, 1)
}

func TestLettersGoToANamedTopicInPiecesThatItTakes(t *testing.T) {
	q := startQueue(t, nil)
	q.set("errors.deadletterqueue.topic.name=dlq.named", "errors.deadletterqueue.copy.record.enable=true")
	q.admin().Create(rig.Topic("dlq.named", 1, 1, "max.message.bytes=1000"))
	noise := make([]byte, 2000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	q.produce("-", noise)
	q.produce("---", noise[:400])
	q.produce("-", make([]byte, 2000))
	m := q.join("m")
	m.fetch(9, 0)
	m.ack(0, 4, reject)
	q.same("the problem", q.status().LetterProblem, "topic dlq.named does not have errors.deadletterqueue.group.enable=true")
	q.alter(kmsg.ConfigResourceTypeTopic, "dlq.named", "errors.deadletterqueue.group.enable=true")
	q.wait(2 * time.Second)
	q.same("those that fit", q.letters("dlq.named"), []string{"1:400", "2:400", "3:400", "4:2000"})
	q.same("the large one", strings.Contains(q.status().LetterProblem, "max.message.bytes of topic dlq.named allows 1000"), true)
	q.set("errors.deadletterqueue.copy.record.enable=false")
	q.wait(2 * time.Second)
	status := q.status()
	q.same("without its contents", []any{q.letters("dlq.named")[4], status.Backlog(), status.LetterProblem}, []any{"0:0", 0, ""})
}

func TestMembersAndSessionsHaveLimitsAndAGroupsIDIsOfOneKind(t *testing.T) {
	q := startQueue(t, []string{"group.share.max.size=2", "group.share.max.share.sessions=1"})
	a, b, conn := q.join("a"), q.join("b"), q.Dial(1)
	q.same("a third member", heartbeat(conn, "g", "c"), "GROUP_MAX_SIZE_REACHED")
	a.fetch(1, 0)
	q.same("a second session", b.fetch(1, 0), "SHARE_SESSION_LIMIT_REACHED")
	a.epoch++
	q.same("a skipped epoch", a.fetch(1, 0), "INVALID_SHARE_SESSION_EPOCH")
	commit := func(group string) string {
		return nameOf(rig.Ask[*kmsg.OffsetCommitResponse](conn, 9, &kmsg.OffsetCommitRequest{Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}},
		}}}).Topics[0].Partitions[0].ErrorCode)
	}
	q.same("committing", []string{commit("g"), commit("plain"), heartbeat(conn, "plain", "a")}, []string{"GROUP_ID_NOT_FOUND", "ok", "GROUP_ID_NOT_FOUND"})
	join := &kmsg.JoinGroupRequest{Group: "g", SessionTimeoutMillis: 10_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}}}
	q.same("a classic member", nameOf(rig.Ask[*kmsg.JoinGroupResponse](conn, 5, join).ErrorCode), "INCONSISTENT_GROUP_PROTOCOL")
}

func TestAGroupStartsAtTheLatestRecordOrByDuration(t *testing.T) {
	for reset, want := range map[string]string{"latest": " then 2-2x1", "by_duration:PT1M": "1-1x1 then 2-2x1"} {
		q := startQueue(t, nil)
		q.set()
		q.alter(kmsg.ConfigResourceTypeGroupConfig, "g", "share.auto.offset.reset="+reset)
		q.produce("-", nil)
		q.wait(2 * time.Minute)
		q.produce("-", nil)
		m := q.join("m")
		first := m.fetch(9, 0)
		q.produce("-", nil)
		q.same(reset, first+" then "+m.fetch(9, 0), want)
	}
}

func TestShareGroupsNeedTheirFeatureLevel(t *testing.T) {
	q := startQueue(t, []string{"max.feature.level=2"})
	q.same("joining, and a setting", []string{heartbeat(q.Dial(1), "g", "a"), q.alter(kmsg.ConfigResourceTypeGroupConfig, "g", "share.ordering=key")},
		[]string{"UNSUPPORTED_VERSION", "UNSUPPORTED_VERSION"})
}
