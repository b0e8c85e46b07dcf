package log

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
)

var compacting = []string{"cleanup.policy=compact", "segment.bytes=1", "min.cleanable.dirty.ratio=0"}

func newCompacted(t tester, options ...string) *fixture {
	return newFixture(t, 1, slices.Concat(compacting, options)...)
}

// latest gives each key's last record, as a consumer who builds a table would.
func latest(seen []string) map[string]string {
	table := map[string]string{}
	for _, r := range seen {
		key, value, _ := strings.Cut(r[strings.Index(r, ":")+1:], "=")
		if table[key] = r; value == "" {
			delete(table, key)
		}
	}
	return table
}

// clean merges the segments into one as it compacts them, a few times over.
func (f *fixture) clean() {
	f.set("segment.bytes", "100000")
	f.world.RunFor(5 * time.Second)
	f.set("segment.bytes", "1")
	f.must(f.failed)
}

// rebuilt is the producer state of a new replica that copies the log.
func (f *fixture) rebuilt() *producerstate.State {
	state := producerstate.New()
	for _, b := range f.all() {
		state.Apply(&b, 0)
	}
	state.OnHighWatermarkAdvanced(MaxOffset)
	return state
}

// underRule runs a story with a rule on and off. It must end well only with the rule.
func underRule(t *testing.T, rule string, options []string, story func(*fixture) (well bool)) {
	t.Helper()
	if !story(newFixture(t, 1, options...)) {
		t.Errorf("the story ends badly with %s on", rule)
	}
	if story(newFixture(t, 1, append([]string{"-" + rule}, options...)...)) {
		t.Errorf("the story ends well with %s off, so it shows nothing", rule)
	}
}

func TestCompactionKeepsEachKeysLatestValueWithItsOffsetAndCodec(t *testing.T) {
	f := newCompacted(t)
	zstd := record.PlainHeader()
	zstd.Attributes = record.Attributes(record.Zstd)
	f.write(f.batch(zstd, "a=1", "b=1", "c=1"))
	f.put("b=2", "c=2", "b=3", "z=1")
	f.clean()
	f.sees("0:a=1 4:c=2 5:b=3 6:z=1")
	f.equal("codec", f.all()[0].Codec(), record.Zstd)
	f.equal("files", f.files(), []string{"00.index", "00.log", "06.log", "06.snapshot"})
	f.restart()
	f.equal("cleaned", f.FirstDirtyOffset(), ids.Offset(6))
}

func TestKeysThatDoNotFitAreCompactedInSeveralPasses(t *testing.T) {
	f := newCompacted(t, "log.cleaner.dedupe.buffer.size=200", "min.cleanable.dirty.ratio=0.9")
	f.write(f.batch(record.PlainHeader(), numbered(40)...), f.batch(record.PlainHeader(), numbered(40)...))
	f.put("z=1")
	f.clean()
	f.equal("records left", len(f.visible()), 41)
	f.equal("several passes", f.marks[markSeveralPass.Name] > 3, true)
}

func TestCompactionHeedsTheDirtyRatioAndTheLags(t *testing.T) {
	f := newCompacted(t, "min.compaction.lag.ms=20000", "min.cleanable.dirty.ratio=0.9", "max.compaction.lag.ms=100000")
	f.world.RunFor(500 * time.Millisecond)
	f.put("a=1", "a=2", "b=1")
	f.clean()
	f.sees("0:a=1 1:a=2 2:b=1")
	f.world.RunFor(20 * time.Second)
	f.sees("1:a=2 2:b=1")
	f.put("a=3")
	f.world.RunFor(50 * time.Second)
	f.sees("1:a=2 2:b=1 3:a=3")
	f.world.RunFor(3 * time.Minute)
	f.sees("2:b=1 3:a=3")
}

func TestCompactionKeepsWhatANewReplicaNeedsOfAProducer(t *testing.T) {
	underRule(t, "keep-last-batch", compacting, func(f *fixture) bool {
		f.put("first=1")
		f.write(f.batch(record.Header{Producer: 7}, "a=1"))
		f.put("a=2", "y=1", "z=1")
		f.clean()
		f.sees("0:first=1 2:a=2 3:y=1 4:z=1")
		_, err := f.rebuilt().CheckBatch(record.Header{Producer: 7, BaseSequence: 1}, nil)
		return err == nil
	})
}

func TestANonEmptyReadGivesAnEmptiedBatchOnlyAtTheLimit(t *testing.T) {
	for _, merged := range []bool{true, false} {
		f := newCompacted(t)
		for producer, pair := range []string{"a=1", "a=2", "b=1", "a=3", "a=4", "a=5", "c=1", "a=6", "z=1"} {
			f.write(f.batch(record.Header{Producer: ids.Producer(producer)}, pair))
		}
		f.AdvanceHighWatermark(f.LogEndOffset())
		if f.world.RunFor(5 * time.Second); merged {
			f.put("a=7", "y=1")
			f.clean()
		}
		read := func(from, limit ids.Offset) (bases []string) {
			for from < limit {
				slice, batches, err := f.fetchBy(f.ReadNonEmpty, from, limit, 1<<20, true)
				f.must(err)
				for _, b := range batches {
					bases = append(bases, fmt.Sprint(b.BaseOffset, "x", b.Count))
				}
				if slice.NextOffset <= from {
					t.Fatalf("a read from %d got no further", from)
				}
				from = slice.NextOffset
			}
			return bases
		}
		f.equal("batches up to a record", read(0, 7), []string{"2x1", "6x1"})
		f.equal("batches up to an emptied one", read(1, 6), []string{"2x1", "5x0"})
	}
}

func TestANonEmptyReadDoesNotRepeatABatchWhoseLastRecordsAreGone(t *testing.T) {
	f := newCompacted(t)
	f.write(f.batch(record.PlainHeader(), "a=1", "b=1", "a=2", "c=1", "d=1"), f.batch(record.Header{Producer: 7}, "c=2"))
	f.put("c=3", "d=2", "z=1")
	f.clean()
	for from, want := range []ids.Offset{0, 0, 0, 6, 6, 6, 6} {
		_, batches, err := f.fetchBy(f.ReadNonEmpty, ids.Offset(from), MaxOffset, 1<<20, true)
		f.must(err)
		f.equal(fmt.Sprint("the first batch from ", from), batches[0].BaseOffset, want)
	}
}

func TestMarkerStaysAsLongAsItsRecords(t *testing.T) {
	underRule(t, "marker-outlives-data", append([]string{"delete.retention.ms=0", "producer.id.expiration.ms=100"}, compacting...), func(f *fixture) bool {
		f.SetMinFirstDirtyOffset(MaxOffset)
		f.write(f.batch(transactional(7, 0), "a=1"), f.marker(7, true), f.batch(transactional(8, 0), "b=1"), f.marker(8, false))
		f.put("y=1", "z=1")
		f.clean()
		f.sees("0:a=1 4:y=1 5:z=1")
		f.equal("the abort marker is gone", slices.ContainsFunc(f.all(), func(b record.Batch) bool { return b.Producer == 8 }), false)
		_, open := f.rebuilt().FirstUnstableOffset()
		return !open
	})
}

func TestMarkerStaysAsLongAsASnapshotShowsItsTransactionOpen(t *testing.T) {
	f := newCompacted(t, "delete.retention.ms=0", "producer.id.expiration.ms=100")
	f.SetMinFirstDirtyOffset(MaxOffset)
	f.write(f.batch(transactional(7, 0), "a=1"))
	f.put("x=1")
	f.write(f.marker(7, false))
	f.put("y=1", "z=1")
	f.AdvanceLogStartOffset(1, nil)
	f.clean()
	f.TruncateTo(3, Delete) // replays the log from its oldest snapshot
	f.awaitReady()
	f.put("y=2")
	f.sees("1:x=1 3:y=2")
}

func TestUncommittedRecordsDisplaceNothing(t *testing.T) {
	stories := map[string]func(*fixture){
		"above the high watermark": func(f *fixture) { f.write(f.batch(record.PlainHeader(), "a=2"), f.batch(record.PlainHeader(), "z=1")) },
		"in an open transaction": func(f *fixture) {
			f.write(f.batch(transactional(7, 0), "a=2"))
			f.put("z=1")
		},
		"with an uncommitted marker": func(f *fixture) {
			f.write(f.batch(transactional(7, 0), "a=2"))
			f.put("z=1")
			f.write(f.marker(7, true))
		},
	}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			underRule(t, "clean-committed-only", compacting, func(f *fixture) bool {
				f.put("a=1")
				story(f)
				f.clean()
				return slices.Contains(f.visible(), "0:a=1")
			})
		})
	}
}

func TestTombstoneWaitsUntilEveryReplicaHasCleanedPastIt(t *testing.T) {
	underRule(t, "clean-with-all-replicas", append([]string{"delete.retention.ms=0"}, compacting...), func(f *fixture) bool {
		f.put("a=1", "a=", "y=1", "z=1")
		f.SetMinFirstDirtyOffset(1)
		f.clean()
		waited := slices.Contains(f.visible(), "1:a=")
		f.restart()
		f.SetMinFirstDirtyOffset(2)
		f.clean()
		f.sees("2:y=1 3:z=1")
		return waited
	})
}

func TestTombstonesTimeStartsAtItsFirstCleaning(t *testing.T) {
	underRule(t, "tombstone-horizon", []string{"segment.bytes=1", "delete.retention.ms=60000"}, func(f *fixture) bool {
		f.put("a=1", "a=", "y=1", "z=1")
		f.world.RunFor(2 * time.Minute)
		f.set("cleanup.policy", "compact")
		f.SetMinFirstDirtyOffset(MaxOffset)
		f.world.RunFor(50 * time.Second)
		stayed := slices.Contains(f.visible(), "1:a=")
		f.restart()
		f.SetMinFirstDirtyOffset(MaxOffset)
		f.world.RunFor(15 * time.Second)
		f.sees("2:y=1 3:z=1")
		return stayed
	})
}

func TestCleanerFindsDamageAndCopiesNone(t *testing.T) {
	for name, position := range map[string]int64{"a record": 66, "the leader epoch": 15} {
		t.Run(name, func(t *testing.T) {
			f := newCompacted(t)
			f.put("a=1", "a=2", "z=1")
			f.rest()
			f.flip(1, position)
			f.until("the failure", func() bool { return f.failed != nil })
			damage, _ := errors.AsType[*Damage](f.failed)
			f.equal("file", damage.File, f.path+"/"+segment.FileName(1, segment.LogSuffix))
			f.equal("the older value is still there", slices.Contains(f.files(), "00.log") && f.FirstDirtyOffset() == 0, true)
		})
	}
}

func TestMergingDoesNotKeepOldRecordsFromExpiring(t *testing.T) {
	f := newFixture(t, 1, "cleanup.policy=compact,delete", "segment.ms=1000", "retention.ms=40000", "min.cleanable.dirty.ratio=0")
	for _, pair := range numbered(30) {
		f.put(pair)
		f.world.RunFor(2 * time.Second)
	}
	f.equal("the start has moved", f.LogStartOffset() >= 7 && f.LogStartOffset() <= 11, true)
}

// changelog is a compacted log's model: all that was committed, in order.
type changelog struct {
	*fixture
	history  []string
	open     map[ids.Producer][]string
	sequence int32
}

func (c *changelog) produce(t *rapid.T) {
	c.sequence++
	producer, h := ids.Producer(rapid.IntRange(-2, 1).Draw(t, "producer")), record.PlainHeader()
	if producer >= 0 {
		h = transactional(producer, c.sequence)
	}
	var pairs, records []string
	for i := range rapid.IntRange(1, 3).Draw(t, "records") {
		pair := rapid.SampledFrom([]string{"a=1", "a=2", "a=", "b=1", "b=", "c=1", "d=1", "d=", "=1"}).Draw(t, "pair")
		pairs, records = append(pairs, pair), append(records, fmt.Sprint(c.NextOffset()+ids.Offset(i), ":", pair))
	}
	c.history = append(c.history, records...)
	if c.write(c.batch(h, pairs...)); producer >= 0 {
		c.open[producer] = append(c.open[producer], records...)
	}
	c.AdvanceHighWatermark(c.LogEndOffset())
}

func (c *changelog) end(producer ids.Producer, commit bool) {
	if !commit {
		c.history = slices.DeleteFunc(c.history, func(r string) bool { return slices.Contains(c.open[producer], r) })
	}
	delete(c.open, producer)
	c.write(c.marker(producer, commit))
	c.AdvanceHighWatermark(c.LogEndOffset())
}

func (c *changelog) check() {
	c.must(c.failed)
	stable := slices.DeleteFunc(slices.Clone(c.history), func(r string) bool {
		var offset ids.Offset
		_, err := fmt.Sscanf(r, "%d:", &offset)
		return err != nil || offset >= c.LastStableOffset()
	})
	// A reader can be overtaken by the removal of a tombstone, which is allowed
	// once delete.retention.ms has passed. So this one reads until it was not.
	var seen []string
	for passes := -1; passes != c.marks["log: a tombstone was removed"]; {
		passes, seen = c.marks["log: a tombstone was removed"], c.visible()
	}
	c.equal("each key's value", latest(seen), latest(stable))
	c.equal("records that were never committed", slices.DeleteFunc(seen, func(r string) bool { return slices.Contains(stable, r) }), []string(nil))
}

func TestCompactionNeverChangesAKeysCommittedValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &changelog{open: map[ids.Producer][]string{}, fixture: newFixture(t, rapid.Uint64().Draw(t, "seed"),
			"cleanup.policy=compact", "flush.messages=1", "min.cleanable.dirty.ratio=0", "delete.retention.ms=5", "log.cleaner.backoff.ms=10", "segment.ms=200",
			"segment.bytes="+rapid.SampledFrom([]string{"1", "300", "2000"}).Draw(t, "segment"),
			"producer.id.expiration.ms="+rapid.SampledFrom([]string{"10", "1000000"}).Draw(t, "expiration"),
			"log.cleaner.dedupe.buffer.size="+rapid.SampledFrom([]string{"1", "100000"}).Draw(t, "map"))}
		c.SetMinFirstDirtyOffset(MaxOffset)
		t.Repeat(map[string]func(*rapid.T){
			"produce": c.produce, "produce more": c.produce, "check": func(*rapid.T) { c.check() },
			"elect": func(*rapid.T) { c.epoch++ },
			"end": func(t *rapid.T) {
				c.end(ids.Producer(rapid.IntRange(0, 1).Draw(t, "producer")), rapid.Bool().Draw(t, "commit"))
			},
			"wait": func(t *rapid.T) {
				c.world.RunFor(time.Duration(rapid.IntRange(1, 300).Draw(t, "milliseconds")) * time.Millisecond)
			},
			"truncate": func(*rapid.T) {
				end := c.LogEndOffset()
				c.write(c.batch(record.PlainHeader(), "a=never"), c.batch(record.PlainHeader(), "b=never"))
				c.TruncateTo(end, Delete)
				c.awaitReady()
			},
			"crash": func(t *rapid.T) {
				rapid.SampledFrom([]func(){c.machine.Crash, c.machine.PowerOff}).Draw(t, "how")()
				c.boot()
				c.must(c.failed)
				c.AdvanceHighWatermark(c.LogEndOffset())
				c.SetMinFirstDirtyOffset(MaxOffset)
			},
		})
		c.end(0, false)
		c.end(1, true)
		c.world.RunFor(5 * time.Second)
		c.check()
		c.equal("records left", len(c.visible()), len(latest(c.history)))
		_, open := c.rebuilt().FirstUnstableOffset()
		c.equal("a new replica finds a transaction open", open, false)
	})
}
