package worker

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	defaultWindow = 24 * time.Hour
	// minDedupeRetention keeps a short window from making countless segments.
	minDedupeRetention = time.Hour
)

// Dedupe skips a record if its group has processed one of the same topic with the same
// id, successfully and within the window. The ids are kept in a compacted topic, so
// they outlast restarts and rebalances.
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
	// Topic holds the ids. The default is "dedupe." and the scope, or else the group.
	Topic string
	// Scope, unless empty, takes the place of the group and the topic: all the records
	// of the workers that name it share their ids.
	Scope string
}

// scoped joins an id to where it counts. Each part is quoted, so that none can pass for the end of another.
func scoped(id, scope, group, topic string) string {
	if scope != "" {
		return fmt.Sprintf("scope %q %s", scope, id)
	}
	return fmt.Sprintf("group %q topic %q %s", group, topic, id)
}

// warnOfUnscopedIDs is for a store that holds ids from before they had scopes.
func warnOfUnscopedIDs(remark func(string, ...any), store string) {
	remark("ids that an earlier version stored have no scope: until they are forgotten, they count for every group and topic that uses " + store)
}

// noIDWarningDelay is how long records may come with no id before the worker says that none has one.
const noIDWarningDelay = 5 * time.Second

// idSearch notices an ID function that finds nothing, as with a misspelt header.
type idSearch struct {
	found       atomic.Bool
	firstMissed atomic.Pointer[time.Time]
}

func (s *idSearch) observe(id string) {
	if id != "" {
		s.found.Store(true)
	} else if s.firstMissed.Load() == nil {
		s.firstMissed.Store(new(time.Now()))
	}
}

func (w *worker) warnIfNoIDs(delay time.Duration) {
	if missed := w.idSearch.firstMissed.Load(); missed != nil && !w.idSearch.found.Load() && time.Since(*missed) >= delay {
		w.warnOnce("no record so far has an id to deduplicate by, so no repeat is skipped")
	}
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
