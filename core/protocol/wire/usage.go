package wire

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// LatencyBuckets are the upper bounds of the buckets of a [Latency] histogram.
var LatencyBuckets = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Latency is how long one API's calls took, from the turn of the loop that received
// each to the turn that queued its reply. So it costs no reading of a clock.
type Latency struct {
	Key kmsg.Key
	// Counts has a place for each of the LatencyBuckets, and one for longer calls.
	Counts [len(LatencyBuckets) + 1]int64
	// Micros is the calls' total time. In nanoseconds, long polls would overflow it within days.
	Micros int64
}

func (t *Latency) add(took time.Duration) {
	bucket := 0
	for bucket < len(LatencyBuckets) && took > LatencyBuckets[bucket] {
		bucket++
	}
	t.Counts[bucket]++
	t.Micros += took.Microseconds()
}

// Usage is what clients have asked of a server.
type Usage struct {
	Connections int
	// Listeners has those with names.
	Listeners []ListenerUsage
	// APIs has those that have been called.
	APIs []Latency
}

// ListenerUsage is one listener's share.
type ListenerUsage struct {
	Name        string
	Connections int
}

// Usage copies the counters. The server may be nil.
func (s *Server) Usage() (u Usage) {
	if s == nil {
		return u
	}
	for _, l := range s.listeners {
		if u.Connections += l.connections; l.Name != "" {
			u.Listeners = append(u.Listeners, ListenerUsage{l.Name, l.connections})
		}
	}
	for key, latency := range s.latencies {
		if latency != (Latency{}) {
			latency.Key = kmsg.Key(key)
			u.APIs = append(u.APIs, latency)
		}
	}
	return u
}
