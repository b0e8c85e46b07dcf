package worker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	defaultWindow = 24 * time.Hour
	// leastDedupeRetention keeps a short window from making countless segments.
	leastDedupeRetention = time.Hour
)

// Dedupe skips a record if one with the same id was processed successfully within
// the window. The ids are kept in a compacted topic, so they outlast restarts and
// rebalances.
//
// It catches every repeat within a partition, and within a process. Two workers
// that meet one id in different partitions at the same moment may both process it,
// so give repeats the same key.
//
// In ExactlyOnce an id is stored in the transaction, so emitted records are never
// repeated. In the other modes it is stored just after its handler returns, and a
// crash between the two lets one repeat through. Neither makes an effect in another
// system happen exactly once: only that system's own transaction can. See [SQL].
type Dedupe struct {
	// ID gives a record's id, or "" for a record that is never a repeat.
	ID func(*kgo.Record) string
	// Window is how long an id is remembered. The default is a day.
	Window time.Duration
	// Topic holds the ids. The default is "dedupe." and the group.
	Topic string
}

// HeaderID is an ID function that takes the last header of that name.
func HeaderID(name string) func(*kgo.Record) string {
	return func(r *kgo.Record) (id string) {
		for _, header := range r.Headers {
			if header.Key == name {
				id = string(header.Value)
			}
		}
		return id
	}
}

// KeyID is an ID function that takes the record's key.
func KeyID(r *kgo.Record) string { return string(r.Key) }
