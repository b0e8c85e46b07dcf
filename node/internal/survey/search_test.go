package survey

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/replication/replica"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
	"quipu/net/filter"
)

// hit is a record that a search should find.
type hit struct {
	Place
	timestamp int64
}

func compareHits(a, b hit) int {
	return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

// drawnTopic has a log of batches for each partition. Producer 7's are aborted.
type drawnTopic struct {
	logs [][]record.Batch
	// want has the committed records with the key "wanted", from timestamp 100 on.
	want []hit
}

func drawTopic(t *rapid.T, jitter int64) (d drawnTopic) {
	for partition := range rapid.SampledFrom([]int{1, 3, SearchWidth + 5}).Draw(t, "partitions") {
		var log []record.Batch
		header, now := record.PlainHeader(), int64(80)
		for range rapid.IntRange(0, 4).Draw(t, "batches") {
			h, aborted := header, rapid.IntRange(0, 5).Draw(t, "aborted") == 0
			if h.BaseOffset += rapid.SampledFrom([]ids.Offset{0, 0, 9}).Draw(t, "gap"); aborted {
				h.Attributes, h.Producer = record.Transactional, 7
			}
			var records []record.Record
			for i, key := range rapid.SliceOfN(rapid.SampledFrom([]string{"wanted", "other"}), 1, 4).Draw(t, "keys") {
				now += rapid.Int64Range(-jitter, 20).Draw(t, "later")
				if records = append(records, record.Record{Timestamp: max(now, 1), Key: []byte(key)}); key == "wanted" && now >= 100 && !aborted {
					d.want = append(d.want, hit{Place{partition, h.BaseOffset + ids.Offset(i)}, now})
				}
			}
			log = append(log, record.Build(h, records))
			header.BaseOffset = log[len(log)-1].NextOffset()
		}
		d.logs = append(d.logs, log)
	}
	return d
}

func (d drawnTopic) leader(id ids.Partition) replica.Status {
	status := replica.Status{Ready: true}
	if log := d.logs[id.Index]; len(log) > 0 {
		status.Bounds.HighWatermark = log[len(log)-1].NextOffset()
	}
	return status
}

// readPage gives two batches.
func (d drawnTopic) readPage(at monitor.Position) (monitor.Page, error) {
	page, batches := monitor.Page{Aborted: []producerstate.AbortedTxn{{Producer: 7, MarkerOffset: 1000}}}, 0
	for _, b := range d.logs[at.Partition.Index] {
		if b.NextOffset() > at.Offset && batches < 2 {
			if page.Next = b.NextOffset(); batches > 0 || b.MaxTimestamp >= at.NotBefore {
				page.Batches, batches = append(page.Batches, b.Bytes...), batches+1
			}
		}
	}
	return page, nil
}

func (d drawnTopic) search(limit int) *Search[hit] {
	wanted := &filter.Filter{From: time.UnixMilli(100)}
	wanted.SetKey("wanted")
	return &Search[hit]{
		Topic: &monitor.Topic{}, Last: len(d.logs) - 1, Filter: wanted, Limit: limit, Leader: d.leader, ReadPage: d.readPage,
		NewRow: func(partition int, r *record.Record) hit { return hit{Place{partition, r.Offset}, r.Timestamp} },
	}
}

// runToTheEnd goes on from run to run, each with a new budget.
func runToTheEnd(t *rapid.T, s *Search[hit], reads, bytes int) (all []hit) {
	for cursor, runs := (&Cursor{}), 0; cursor != nil; runs++ {
		s.Budget = &Budget{Reads: reads, Bytes: bytes, Deadline: time.Now().Add(time.Hour)}
		found := s.Run(*cursor)
		if len(found.Rows) > s.Limit || s.Budget.Reads < 0 || runs > 10_000 || found.Rest != nil && len(found.Rest.Begun) > SearchWidth {
			t.Fatalf("run %d has %d rows and %d reads left, and goes on at %v", runs, len(found.Rows), s.Budget.Reads, found.Rest)
		}
		all, cursor = append(all, found.Rows...), found.Rest
	}
	return all
}

func TestASearchFindsEachMatchOnceWhereverItIsCutOff(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := drawTopic(t, 15)
		s, calls := d.search(rapid.IntRange(1, 8).Draw(t, "limit")), 0
		failEvery := rapid.IntRange(2, 9).Draw(t, "failures")
		s.ReadPage = func(at monitor.Position) (monitor.Page, error) {
			if calls++; calls%failEvery == 0 {
				return monitor.Page{}, errors.New("no answer")
			}
			return d.readPage(at)
		}
		got := runToTheEnd(t, s, rapid.IntRange(1, 6).Draw(t, "reads"), rapid.SampledFrom([]int{1, 200, 1 << 20}).Draw(t, "bytes"))
		if slices.SortFunc(got, compareHits); !slices.Equal(got, d.want) {
			t.Fatalf("found %v, want %v", got, d.want)
		}
	})
}

func TestASearchGivesTheOldestMatchOfAnyPartitionFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := drawTopic(t, 0)
		if len(d.logs) > SearchWidth {
			d.logs = d.logs[:SearchWidth]
		}
		got := runToTheEnd(t, d.search(rapid.IntRange(5, 50).Draw(t, "limit")), 1000, 1<<20)
		if !slices.IsSortedFunc(got, func(a, b hit) int { return cmp.Compare(a.timestamp, b.timestamp) }) {
			t.Fatalf("found %v", got)
		}
	})
}

func TestASearchSaysWhatItCouldNotRead(t *testing.T) {
	s := drawnTopic{logs: make([][]record.Batch, 2)}.search(10)
	s.Budget = &Budget{Reads: 9, Bytes: 9, Deadline: time.Now().Add(time.Hour)}
	s.Leader = func(id ids.Partition) replica.Status {
		return replica.Status{Ready: id.Index == 0, Bounds: replica.Bounds{HighWatermark: 5}}
	}
	s.ReadPage = func(monitor.Position) (monitor.Page, error) { return monitor.Page{Next: 5, Skipped: 20 << 20}, nil }
	found := s.Run(Cursor{})
	if !slices.Equal(found.Skipped, []Place{{0, 0}}) || !slices.Equal(found.Failed, []Failure{{1, errNoLeader}}) || !slices.Equal(found.Rest.Begun, []Place{{1, 0}}) {
		t.Errorf("got %+v, and to go on %+v", found, found.Rest)
	}
}
