package survey

import (
	"context"
	"slices"
	"sync"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
)

const (
	// sampleInterval is for a small cluster: see [Survey.SlowdownFactor].
	sampleInterval = 5 * time.Second
	// A history keeps maxSamples of each series, for at most maxGroups groups: about 6 MB.
	maxSamples, maxGroups = 360, 1000
)

// Sample is a value at a time, in Unix milliseconds.
type Sample struct {
	Time  int64
	Value float64
}

// Series is samples, oldest first.
type Series []Sample

// appendSample drops the oldest sample if the series is full. It overwrites none, since a reader may
// hold the old slice.
func (s Series) appendSample(now time.Time, value float64) Series {
	return append(s[max(len(s)+1-maxSamples, 0):], Sample{now.UnixMilli(), value})
}

// Rates are the whole cluster's, by the second.
type Rates struct{ RecordsIn, BytesIn, BytesOut Series }

// Lag is a group's lag over time.
type Lag struct {
	Series
	// Topics are all that have counted towards it.
	Topics []string
}

// History remembers the recent past, in memory, for the console's charts.
type History struct {
	mu    sync.Mutex
	rates Rates
	lags  map[string]Lag
	// statuses are from the last sample.
	statuses map[ids.Node]monitor.Status
}

// Rates gives the cluster's traffic.
func (h *History) Rates() Rates {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.rates
}

// Lag gives a group's lag, which is empty if it has not been sampled.
func (h *History) Lag(group string) Lag {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lags[group]
}

// SampleInterval is the pause between two samples of this cluster.
func (s *Survey) SampleInterval() time.Duration {
	return sampleInterval * time.Duration(s.SlowdownFactor())
}

// Run takes samples until the context ends.
func (h *History) Run(ctx context.Context, surveyor *Surveyor) {
	for pause := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if s, err := Begin(ctx, surveyor); err == nil {
			answers := s.AskAll(monitor.Query{Status: true, Groups: true})
			groups, whole := s.Groups(answers)
			h.addSample(time.Now(), answers, groups, whole)
			pause = s.SampleInterval()
		}
	}
}

func (h *History) addSample(now time.Time, answers Answers, groups []Group, whole bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.addRates(now, answers)
	if whole || h.lags == nil { // only then is a group that is not there known to be gone
		kept := map[string]Lag{}
		for _, g := range groups {
			if lag, had := h.lags[g.ID]; had {
				kept[g.ID] = lag
			}
		}
		h.lags = kept
	}
	for _, g := range groups {
		past, had := h.lags[g.ID]
		if lag, known := g.Lag(); known && len(g.Progress) > 0 && (had || len(h.lags) < maxGroups) {
			topics := slices.Concat(past.Topics, g.Topics())
			slices.Sort(topics)
			h.lags[g.ID] = Lag{past.appendSample(now, float64(lag)), slices.Compact(topics)}
		}
	}
}

// addRates turns the nodes' counters into rates, each by that node's own uptime. The counters of a node
// that has restarted count from zero.
func (h *History) addRates(now time.Time, answers Answers) {
	var recordsIn, bytesIn, bytesOut float64
	statuses := map[ids.Node]monitor.Status{}
	for node, answer := range answers {
		if answer.Failure != "" {
			continue
		}
		is := answer.Status
		was, seen := h.statuses[node]
		if is.Uptime < was.Uptime || is.Traffic.BytesIn < was.Traffic.BytesIn || is.Traffic.BytesOut < was.Traffic.BytesOut {
			was = monitor.Status{}
		}
		if seconds := (is.Uptime - was.Uptime).Seconds(); seen && seconds > 0 {
			recordsIn += float64(is.Traffic.RecordsIn-was.Traffic.RecordsIn) / seconds
			bytesIn += float64(is.Traffic.BytesIn-was.Traffic.BytesIn) / seconds
			bytesOut += float64(is.Traffic.BytesOut-was.Traffic.BytesOut) / seconds
		}
		statuses[node] = is
	}
	if r := h.rates; h.statuses != nil {
		h.rates = Rates{r.RecordsIn.appendSample(now, recordsIn), r.BytesIn.appendSample(now, bytesIn), r.BytesOut.appendSample(now, bytesOut)}
	}
	h.statuses = statuses
}
