package copies

import (
	"slices"
	"testing"
)

func TestEachWayInWhichACopyCanDifferBreaksItsPromise(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*Partition)
		promise string
	}{
		"the same":             {func(*Partition) {}, ""},
		"the source compacted": {func(p *Partition) { p.Source.Records = p.Source.Records[1:] }, ""},
		"a record missing":     {func(p *Partition) { p.Copy.Records = p.Copy.Records[1:] }, PromiseNothingMissed},
		"a record moved":       {func(p *Partition) { p.Copy.Records[1].Offset = 4 }, PromiseNothingInvented},
		"a record changed":     {func(p *Partition) { p.Copy.Records[1].Contents = "c" }, PromiseNothingInvented},
		"a producer id":        {func(p *Partition) { p.Copy.Records[0].ProducerID = 7 }, PromiseNoProducerIDs},
		"an early start":       {func(p *Partition) { p.Copy.Start = 1 }, PromiseSameBounds},
		"a late start":         {func(p *Partition) { p.Copy.Start = 3 }, PromiseSameBounds},
		"a short end":          {func(p *Partition) { p.Copy.End = 6 }, PromiseSameBounds},
		"a write while closed": {func(p *Partition) { p.Copy.Records[1].Produced = true }, PromiseClosed},
		"an import after one":  {func(p *Partition) { p.Opened, p.Copy.Records[0].Produced = true, true }, PromiseClosed},
		"a write after opening": {func(p *Partition) {
			p.Opened, p.Copy.Records = true, append(p.Copy.Records, Record{Offset: 7, Produced: true})
		}, ""},
	} {
		records := []Record{{Offset: 2, Contents: "a", ProducerID: -1}, {Offset: 5, Contents: "b", ProducerID: -1}}
		p := &Partition{Offered: map[int64][]string{}, Through: 7, Started: 2, Source: Log{2, 7, records}, Copy: Log{2, 7, slices.Clone(records)}}
		p.Offer(records, 2, 7)
		c.change(p)
		if v := p.Check(); v == nil && c.promise != "" || v != nil && v.Promise != c.promise {
			t.Errorf("%s: got %v, want %q", name, v, c.promise)
		}
	}
}
