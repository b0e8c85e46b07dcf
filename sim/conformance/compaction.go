package conformance

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// neverCompact is a min.compaction.lag.ms that no record reaches.
const neverCompact = 1000 * hour

// testCompaction writes with the cleaner held back, lets it run, and reads what is left.
func testCompaction(t *tester) {
	l := newLogTest(t, oneOf(t, 1, 1, 1, 3), map[string]string{
		"cleanup.policy": "compact", "segment.bytes": oneOf(t, "200", "500"), "min.compaction.lag.ms": strconv.Itoa(neverCompact),
		"min.cleanable.dirty.ratio": oneOf(t, "0", "0.5", "0.7"), "delete.retention.ms": oneOf(t, "0", "86400000"), "retention.bytes": "1",
	})
	for round := range 2 {
		t.takeSteps(int(t.between(4, 16)), step{6, l.produce}, step{2, l.produceIdempotent}, step{5, l.transact}, step{1, l.produceInvalid})
		if round == 1 && len(l.replicas) == 1 && t.chance(2) {
			t.restart()
			l.learnLeaders()
		}
		l.compact()
		t.takeSteps(10, append(l.readSteps(), step{3, l.produceIdempotent}, step{1, l.deleteRecords})...)
	}
	if l.checkFiles(); t.chance(3) {
		l.compactByAge()
	}
}

// compactByAge sets max.compaction.lag.ms, which ends the active segment and overrides min.cleanable.dirty.ratio (KIP-354).
func (l *logTest) compactByAge() {
	for _, p := range l.partitions {
		for _, s := range sealedBelow(append(l.segments(p.leader, p), segment{}), p.limit(1)) {
			p.firstDirty = s.next
		}
	}
	l.setLogConfig("min.compaction.lag.ms", 0)
	l.setLogConfig("max.compaction.lag.ms", checkInterval)
	l.Sleep(6 * dueTime)
	for _, p := range l.partitions {
		l.readCompacted(p)
	}
}

// compact lowers min.compaction.lag.ms until the cleaner has done all that it may.
func (l *logTest) compact() {
	l.Sleep(dueTime) // for the segments to be sealed and synced
	var lag int64
	if records := l.partitions[0].records(0, l.partitions[0].end); len(records) > 0 && l.chance(3) {
		// No record comes of age during the wait, since timestamps are a timeStep apart or very recent.
		lag = max(l.Wall()-oneOf(l.tester, records...).timestamp-timeStep/2, hour)
	}
	for _, p := range l.partitions {
		p.firstDirty = l.compactedBelow(p, lag)
	}
	l.setLogConfig("min.compaction.lag.ms", lag)
	l.Sleep(5 * dueTime) // A tombstone goes in a later pass than the one that meets it, and a marker later still.
	l.setLogConfig("min.compaction.lag.ms", neverCompact)
	for _, p := range l.partitions {
		l.readCompacted(p)
	}
}

// compactedBelow is the first dirty offset that the cleaner must reach, under that min.compaction.lag.ms.
func (l *logTest) compactedBelow(p *partition, lag int64) int64 {
	cleanable := sealedBelow(l.segments(p.leader, p), p.limit(1))
	if i := slices.IndexFunc(cleanable, func(s segment) bool { return s.base >= p.firstDirty && l.Wall()-s.greatestTimestamp < lag }); i >= 0 {
		cleanable = cleanable[:i]
	}
	dirty := slices.DeleteFunc(slices.Clone(cleanable), func(s segment) bool { return s.base < p.firstDirty })
	if ratio, _ := strconv.ParseFloat(l.configs["min.cleanable.dirty.ratio"], 64); len(dirty) == 0 || float64(totalSize(dirty)) < ratio*float64(totalSize(cleanable)) {
		return p.firstDirty
	}
	return dirty[len(dirty)-1].next
}

// survivors lists the records that compaction must have left, other than markers.
func (l *logTest) survivors(p *partition) (kept []record) {
	last := map[string]int64{}
	for _, b := range p.batches {
		for _, r := range b.records {
			if !b.control() && (!b.aborted || r.offset >= p.firstDirty) {
				if kept = append(kept, r); r.offset < p.firstDirty {
					last[r.key] = r.offset
				}
			}
		}
	}
	return slices.DeleteFunc(kept, func(r record) bool {
		return r.offset < p.firstDirty && (r.offset != last[r.key] || r.value == "" && l.configs["delete.retention.ms"] == "0")
	})
}

// readCompacted reads a whole log, requires it to have just the survivors, and makes its batches the model's.
func (l *logTest) readCompacted(p *partition) {
	var batches []*batch
	var records []record
	for offset := p.start; offset < p.end; {
		f := l.newFetch(p.leader)
		f.request.Version, f.request.IsolationLevel = 12, 0
		f.name([]*fetchedPartition{f.add(l.targetOf(p), offset, maxFetchBytes)})
		sent := f.mustSucceed(f.request).(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches
		for first := true; first || len(sent) > 0; first = false {
			b, err := decodeBatch(sent)
			if err != nil || b.next <= offset || b.base >= p.end {
				f.wrong(f.request, "a compacted log gives no valid batch after offset %d: %v", offset, err)
			}
			was, same := p.from(b.base)[0], b.batchHeader
			if same.attributes = same.attributes&^(deleteHorizonBit|codecBits) | was.attributes&(deleteHorizonBit|codecBits); same != was.batchHeader {
				f.wrong(f.request, "compaction has made the batch %+v of %+v", b.batchHeader, was.batchHeader)
			}
			if b.aborted = was.aborted; !b.control() {
				records = append(records, b.records...)
			}
			batches, sent, offset = append(batches, b), sent[len(b.stored):], b.next
		}
	}
	if want := l.survivors(p); !slices.Equal(records, want) {
		l.fail(PromiseDue, "partition %d should be compacted below offset %d, which leaves the records at %v, and it has others, at %v. Its segments are %+v, under %v",
			p.index, p.firstDirty, offsetsOf(want), offsetsOf(records), l.segments(p.leader, p), l.configs)
	}
	p.batches = batches
}

func offsetsOf(records []record) (offsets []int64) {
	for _, r := range records {
		offsets = append(offsets, r.offset)
	}
	return offsets
}
