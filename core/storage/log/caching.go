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

// recordCaching: a topic is listed in the checkpoint before any of its records counts as
// held without an fsync, and until all of them are synced. The setting alone does not say
// what a crash may have cost, since it may have changed since. A replica that had lost
// acknowledged records with the power would be trusted.
var recordCaching = guard.NewRule(31, "record-caching", "KIP-966")

// maxCachingTime is how long a record under write.caching waits for its fsync to begin.
const maxCachingTime = 2 * time.Second

// cachingTopics is the checkpoint's list of the topics whose logs may have acknowledged unsynced records.
type cachingTopics struct {
	manager *Manager
	topics  map[ids.Topic]*cachingTopic
	// reported says that the controller has the list which this run found, so that topics may leave it.
	reported bool
}

type cachingTopic struct {
	// saved says that the topic is in the list on disk, and saving that it is about to be.
	saved, saving bool
}

// register lists the log's topic if it has write.caching set. Until the list is
// saved, the log syncs as any other does.
func (c *cachingTopics) register(l *Log) {
	if !l.wantsWriteCaching() {
		return
	}
	t := c.topics[l.partition.Topic]
	if t == nil {
		t = new(cachingTopic)
		c.topics[l.partition.Topic] = t
	}
	if l.caching = t; !t.saved && !t.saving {
		t.saving = true
		c.manager.checkpointer.request(func(err error) { t.saved, t.saving = err == nil, false })
	}
}

// pruneAndList drops the topics that no longer use write caching and are wholly synced, and gives the rest.
func (c *cachingTopics) pruneAndList() []ids.Topic {
	if c.reported && len(c.topics) > 0 {
		needed := map[ids.Topic]bool{}
		for p, l := range c.manager.logs {
			if l.config != nil && (l.wantsWriteCaching() || !l.Ready() || l.DurableEndOffset() > l.RecoveryPoint()) {
				needed[p.Topic] = true
			}
		}
		maps.DeleteFunc(c.topics, func(topic ids.Topic, _ *cachingTopic) bool { return !needed[topic] })
	}
	if c.manager.guard.DisabledBySimulator(recordCaching) {
		return nil
	}
	return slices.SortedFunc(maps.Keys(c.topics), func(a, b ids.Topic) int { return bytes.Compare(a[:], b[:]) })
}

func (l *Log) wantsWriteCaching() bool { return l.config.WriteCaching && l.config.FlushMessages != 1 }

// usesWriteCaching reports whether a batch counts as held as soon as it is written.
func (l *Log) usesWriteCaching() bool {
	return l.wantsWriteCaching() && l.caching.saved || l.manager.guard.DisabledBySimulator(syncBeforeCommit)
}

// MayHaveUsedWriteCaching reports whether a failure of the log may have cost batches that counted as held.
func (l *Log) MayHaveUsedWriteCaching() bool {
	return l.manager.caching.topics[l.partition.Topic] != nil
}
