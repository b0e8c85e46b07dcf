package log

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

func (f *fixture) spans(start, end ids.Offset) {
	f.t.Helper()
	f.equal("start and end", []ids.Offset{f.LogStartOffset(), f.LogEndOffset()}, []ids.Offset{start, end})
}

func TestQuietLogExpiresToItsEndAndKeepsItsOffsets(t *testing.T) {
	f := newFixture(t, 1, "retention.ms=30000", "segment.bytes=220")
	f.put(numbered(6)...)
	f.world.RunFor(20 * time.Second)
	f.put("late=1")
	f.restart()
	f.world.RunFor(9 * time.Second)
	f.spans(0, 7)
	f.world.RunFor(3 * time.Second)
	f.spans(6, 7)
	f.world.RunFor(20 * time.Second)
	f.equal("files", f.files(), []string{"07.snapshot"})
	f.machine.PowerOff()
	f.boot()
	f.spans(7, 7)
	f.put("next=1")
	f.sees("7:next=1")
	if _, _, err := f.fetch(6, 8, 1000, true); !errors.Is(err, kerr.OffsetOutOfRange) {
		t.Errorf("a read of deleted records gave %v", err)
	}
}

func TestRetentionBySizeCountsOnlyWhatIsCommitted(t *testing.T) {
	f := newFixture(t, 1, "segment.bytes=220", "retention.bytes=140")
	f.put(numbered(4)...)
	f.write(f.batch(record.PlainHeader(), "a=1"), f.batch(record.PlainHeader(), "b=2"))
	f.world.RunFor(2 * time.Second)
	f.spans(0, 6)
	f.AdvanceHighWatermark(5)
	f.world.RunFor(2 * time.Second)
	f.spans(3, 6)
}

func TestRetentionBySizeLeavesAtLeastThatMuch(t *testing.T) {
	f := newFixture(t, 1, threeToASegment...)
	fillAndRestart(f)
	f.set("retention.bytes", "289")
	f.world.RunFor(2 * time.Second)
	f.spans(3, 10)
	f.set("retention.bytes", "288")
	f.world.RunFor(2 * time.Second)
	f.equal("size", f.Size(), int64(288))
}

func TestRetentionBySizeCountsOnlyWhatIsWritten(t *testing.T) {
	f := newFixture(t, 1, "retention.bytes=1")
	f.put("a=1")
	f.set("segment.bytes", "1")
	f.burst(1)
	f.retention.runPeriodicCheck()
	f.spans(0, 1)
}

func TestRetentionStaysBelowTheHighWatermark(t *testing.T) {
	underRule(t, "clean-committed-only", []string{"retention.ms=1", "segment.bytes=1"}, func(f *fixture) bool {
		f.put("a=1")
		f.write(f.batch(record.PlainHeader(), "b=1"))
		f.world.RunFor(3 * time.Second)
		f.AdvanceLogStartOffset(2, nil)
		return f.LogStartOffset() == 1
	})
}

func TestSegmentIsClosedAtItsAge(t *testing.T) {
	f := newFixture(t, 1, "segment.ms=100")
	f.put("a=1", "b=1")
	f.world.RunFor(100 * time.Millisecond)
	f.put("c=1")
	f.rest()
	f.equal("files", f.files(), []string{"00.index", "00.log", "02.log", "02.snapshot"})
}

func TestProducerOutlivesItsRecordsButNotItsOwnTime(t *testing.T) {
	underRule(t, "producer-outlives-data", []string{"retention.ms=1000", "producer.id.expiration.ms=60000"}, func(f *fixture) bool {
		b := f.batch(record.Header{Producer: 7}, "a=1")
		f.write(b)
		f.AdvanceHighWatermark(1)
		f.world.RunFor(10 * time.Second)
		f.restart()
		f.spans(1, 1)
		duplicate, _ := f.ProducerState().CheckBatch(b.Header, nil)
		f.world.RunFor(time.Minute)
		f.equal("producers", f.ProducerState().Len(), 0)
		return duplicate != nil
	})
}

func TestFollowerStartsOverWithTheLeadersState(t *testing.T) {
	leader, follower := newFixture(t, 1, "segment.bytes=1"), newFixture(t, 2)
	follower.put("old=1")
	leader.write(leader.batch(transactional(7, 0), "a=aborted"))
	leader.epoch = 4
	leader.write(leader.batch(transactional(7, 1), "b=aborted"), leader.marker(7, false))
	leader.put("c=1")
	leader.AdvanceLogStartOffset(1, nil)
	leader.rest()
	leader.must(leader.call("the snapshot", func(done func(error)) {
		leader.OldestSnapshot(func(base ids.Offset, snapshot []byte, err error) {
			leader.equal("bad snapshots are refused", follower.TruncateFullyAndStartAt(base+1, snapshot, Delete) != nil && follower.TruncateFullyAndStartAt(base, snapshot[1:], Delete) != nil, true)
			done(errors.Join(err, follower.TruncateFullyAndStartAt(base, snapshot, Delete)))
		})
	}))
	follower.awaitReady()
	follower.machine.PowerOff()
	follower.boot()
	follower.spans(1, 1)
	follower.must(follower.AppendAsFollower(leader.all(), nil))
	follower.rest()
	follower.AdvanceHighWatermark(4)
	follower.sees("3:c=1")
	follower.equal("aborted", follower.ProducerState().AbortedTxns(0, 4), leader.ProducerState().AbortedTxns(0, 4))
	follower.equal("epochs", follower.state.EpochsFrom(0), leader.state.EpochsFrom(0))
}

func TestFullDiskRefusesInTimeAndRecoversByItself(t *testing.T) {
	f := newFixture(t, 1, "segment.bytes=100000")
	f.machine.Disk().SetCapacity(1 << 20)
	f.restart()
	for f.manager.CheckSpace() == nil {
		f.put("a=" + strings.Repeat("x", 5000))
		f.must(f.failed)
	}
	if err := f.manager.CheckSpace(); !errors.Is(err, kerr.KafkaStorageError) || f.Size() < 900_000 || f.manager.CheckSpaceForInternalTopics() != nil {
		t.Fatalf("at %d bytes CheckSpace gives %v, and CheckSpaceForInternalTopics %v", f.Size(), err, f.manager.CheckSpaceForInternalTopics())
	}
	f.equal("records that can be read", len(f.visible()), int(f.LogEndOffset()))
	f.set("retention.bytes", "500000")
	f.until("room", func() bool { return f.manager.CheckSpace() == nil })
}

func TestRetentionFreesADiskThatSomethingElseHasFilled(t *testing.T) {
	f := newFixture(t, 1, "segment.ms=5000", "segment.bytes=220")
	all := fillAndRestart(f)
	f.machine.Disk().SetCapacity(f.machine.Disk().Used() + 20)
	f.world.RunFor(10 * time.Second)
	f.must(f.failed)
	f.equal("records", f.visible(), all)
	f.set("retention.ms", "1")
	f.world.RunFor(5 * time.Second)
	f.equal("files", f.files(), []string{"10.snapshot"})
}
