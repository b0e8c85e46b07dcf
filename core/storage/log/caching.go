package log

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// syncBeforeCommit: without write.caching, a record counts as held by a replica only
// once it is synced there. Otherwise a power cut on all replicas at once takes
// records that were acknowledged.
var syncBeforeCommit = guard.NewRule(27, "sync-before-commit", "Jepsen on NATS 2.12.1")

// recordCaching: a topic is noted on disk before any of its records counts as held
// without a sync, and until all of them are synced. The setting alone does not say
// what a crash may have cost, since it may have changed since. A replica that had lost
// acknowledged records with the power would be trusted.
var recordCaching = guard.NewRule(31, "record-caching", "KIP-966")

// cachingTime is how long a record under write.caching waits for its sync to begin.
const cachingTime = 2 * time.Second

// caching keeps the checkpoint's list of the topics whose logs may be ahead of their syncs.
type caching struct {
	store  *Manager
	topics map[ids.Topic]*cachingTopic
	// reported says that the cluster has heard the list which this run found.
	reported bool
}

type cachingTopic struct {
	// saved says that the topic is on the list on disk, and saving that it is about to be.
	saved, saving bool
}

// follow puts the log's topic on the list if its settings ask for caching. Until
// that is saved, the log syncs as any other does.
func (c *caching) follow(l *Log) {
	if !l.wantsCaching() {
		return
	}
	t := c.topics[l.partition.Topic]
	if t == nil {
		t = new(cachingTopic)
		c.topics[l.partition.Topic] = t
	}
	if l.caching = t; !t.saved && !t.saving {
		t.saving = true
		c.store.checkpoint.request(func(err error) { t.saved, t.saving = err == nil, false })
	}
}

// list drops the topics that no longer cache and are wholly synced, and gives the rest.
func (c *caching) list() []ids.Topic {
	if c.reported && len(c.topics) > 0 {
		needed := map[ids.Topic]bool{}
		for p, l := range c.store.logs {
			if l.config != nil && (l.wantsCaching() || !l.serving || l.durableEnd > l.progress.RecoveryPoint) {
				needed[p.Topic] = true
			}
		}
		maps.DeleteFunc(c.topics, func(topic ids.Topic, _ *cachingTopic) bool { return !needed[topic] })
	}
	if !c.store.guard.Holds(recordCaching) {
		return nil
	}
	return slices.SortedFunc(maps.Keys(c.topics), func(a, b ids.Topic) int { return bytes.Compare(a[:], b[:]) })
}

func (l *Log) wantsCaching() bool { return l.config.WriteCaching && l.config.FlushMessages != 1 }

// caches reports whether a batch counts as held as soon as it is written.
func (l *Log) caches() bool {
	return l.wantsCaching() && l.caching.saved || !l.store.guard.Holds(syncBeforeCommit)
}

// MayHaveUsedWriteCaching reports whether a failure of the log may have cost batches that counted as held.
func (l *Log) MayHaveUsedWriteCaching() bool { return l.store.caching.topics[l.partition.Topic] != nil }
