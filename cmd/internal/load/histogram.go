package load

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// longestLatency is above every timeout here. Anything longer counts as this.
const longestLatency = 10 * time.Minute

// Histogram holds latencies, to three digits and no finer than a microsecond.
type Histogram struct {
	mutex  sync.Mutex
	micros *hdrhistogram.Histogram
}

func newHistogram() *Histogram {
	return &Histogram{micros: hdrhistogram.New(1, longestLatency.Microseconds(), 3)}
}

// since records the time since something was due. Timing from then, and not from
// when it was sent, charges a stall to all the work that it held up.
func (h *Histogram) since(due time.Time) {
	took := min(max(time.Since(due), 0), longestLatency)
	h.mutex.Lock()
	defer h.mutex.Unlock()
	_ = h.micros.RecordValue(took.Microseconds()) // it is within the range
}

// Percentile gives the latency that this many in a hundred did not exceed.
func (h *Histogram) Percentile(p float64) time.Duration {
	return time.Duration(h.micros.ValueAtPercentile(p)) * time.Microsecond
}

// A Bucket counts the latencies below its bound, and not below half of that.
type Bucket struct {
	Below time.Duration
	Count int64
}

// Buckets gives the distribution, from the first bucket that is not empty to the last.
func (h *Histogram) Buckets() (buckets []Bucket) {
	bound := time.Microsecond
	for _, bar := range h.micros.Distribution() {
		if bar.Count == 0 {
			continue
		}
		for time.Duration(bar.From)*time.Microsecond >= bound {
			if bound *= 2; len(buckets) > 0 {
				buckets = append(buckets, Bucket{Below: bound})
			}
		}
		if len(buckets) == 0 {
			buckets = append(buckets, Bucket{Below: bound})
		}
		buckets[len(buckets)-1].Count += bar.Count
	}
	return buckets
}
