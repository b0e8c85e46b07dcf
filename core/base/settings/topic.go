package settings

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"quipu/core/base/feature"
)

// Topic is a topic's settings, resolved. It is never changed, so jobs may read it.
// Times are in milliseconds, like the record timestamps that they are compared with.
type Topic struct {
	MaxMessageBytes int
	// MaxDecompressedBytes bounds each record of a compressed batch.
	MaxDecompressedBytes int
	// Compression is "producer", "uncompressed", or a codec's name.
	Compression string
	// CompressionLevel is the level for that codec, if it has levels.
	CompressionLevel                          int
	LogAppendTime                             bool
	TimestampBeforeMaxMs, TimestampAfterMaxMs int64

	// MinInSyncReplicas is 0 for a majority of the replicas. All nodes must agree
	// on these two, so brokers act on the values in the metadata's image instead.
	MinInSyncReplicas     int
	UncleanLeaderElection bool
	// WriteCaching lets records be committed before they are synced. It too is taken from the image.
	WriteCaching bool
	// FlushMessages and FlushMs are Never unless set.
	FlushMessages, FlushMs int64

	ThrottledLeaders, ThrottledFollowers ReplicaList

	SegmentBytes, SegmentMs int64
	IndexIntervalBytes      int

	Delete, Compact bool
	// RetentionMs and RetentionBytes are negative for no limit.
	RetentionMs, RetentionBytes                               int64
	DeleteRetentionMs, MinCompactionLagMs, MaxCompactionLagMs int64
	MinCleanableDirtyRatio                                    float64

	TakesDeadLetters bool
	// ImportState is empty unless the topic is [Topic.Importing], and ImportSource unless it ever was.
	ImportState, ImportSource string
}

// Never is the value of a count or a time in [Topic] that is never reached. Take
// care not to add to it.
const Never = math.MaxInt64

const (
	never   = "9223372036854775807"
	day     = "86400000"
	week    = "604800000"
	noTiers = "Quipu has no tiered storage."
	// largestRecord is Kafka's default for max.decompressed.message.bytes, and its most.
	largestRecord = math.MaxInt32 - 8
)

// Topics has every topic setting of Apache Kafka 4.4. Rows are resolved in this order.
var Topics = newTable("topic", append([]row[Topic]{
	honoured("max.message.bytes", ints(0), "1048588", func(t *Topic) any { return &t.MaxMessageBytes },
		"The largest record batch that is taken, in bytes after compression.").from("message.max.bytes"),
	honoured("max.decompressed.message.bytes", integers(Int, 1, largestRecord), strconv.Itoa(largestRecord), func(t *Topic) any { return &t.MaxDecompressedBytes },
		"The largest record that is taken in a compressed batch, in bytes once it is decompressed.").from("max.decompressed.message.bytes").since(feature.Durability),
	honoured("compression.type", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), "producer", func(t *Topic) any { return &t.Compression },
		"The codec of stored batches. With producer, each is stored as it came; otherwise the leader compresses it anew if need be.").from("compression.type"),
	compressionLevel("gzip", integers(Int, 1, 9).or("-1"), "-1"),
	compressionLevel("lz4", integers(Int, 1, 17), "9"),
	compressionLevel("zstd", integers(Int, -131072, 22), "3"),
	honoured("message.timestamp.type", oneOf("CreateTime", "LogAppendTime"), "CreateTime", func(t *Topic) any { return t.setTimestampType },
		"Whether records keep the producer's time, or get the leader's.").from("log.message.timestamp.type"),
	honoured("message.timestamp.before.max.ms", longs(0), never, func(t *Topic) any { return &t.TimestampBeforeMaxMs },
		"How far a producer's timestamp may lie behind the leader's clock.").from("log.message.timestamp.before.max.ms"),
	honoured("message.timestamp.after.max.ms", longs(0), "3600000", func(t *Topic) any { return &t.TimestampAfterMaxMs },
		"How far a producer's timestamp may lie ahead of the leader's clock.").from("log.message.timestamp.after.max.ms"),

	honoured("min.insync.replicas", ints(1), "", func(t *Topic) any { return &t.MinInSyncReplicas },
		"How many replicas must be in sync for records to be committed. Unset, it is a majority of the replicas; it never counts as more than their number.").from("min.insync.replicas").within(ClusterWide),
	honoured("unclean.leader.election.enable", booleans, "false", func(t *Topic) any { return &t.UncleanLeaderElection },
		"Lets a replica that may lack committed records lead when no other can. Those records are then lost.").from("unclean.leader.election.enable").within(ClusterWide),
	honoured("write.caching", booleans, "false", func(t *Topic) any { return &t.WriteCaching },
		"Commits records once they are written, as Kafka does, and syncs them within seconds. A power cut on all in-sync replicas can then lose acknowledged records.").
		from("log.write.caching").within(ClusterWide).since(feature.Durability),
	honoured("flush.messages", longs(1), never, func(t *Topic) any { return &t.FlushMessages },
		"Under write.caching, syncs the log after this many records. With 1, on any topic, a record is synced before it is read or acknowledged, also with acks=1.").from("log.flush.interval.messages"),
	honoured("flush.ms", longs(0), never, func(t *Topic) any { return &t.FlushMs },
		"Under write.caching, syncs the log when a record has been unsynced for this long, if that is sooner than the two seconds after which it is synced anyway.").from("log.flush.interval.ms"),

	honoured("leader.replication.throttled.replicas", replicaLists, "", func(t *Topic) any { return t.ThrottledLeaders.set },
		"The replicas that, as leaders, keep to leader.replication.throttled.rate with any follower that is out of sync."),
	honoured("follower.replication.throttled.replicas", replicaLists, "", func(t *Topic) any { return t.ThrottledFollowers.set },
		"The replicas that keep to follower.replication.throttled.rate while they are out of sync."),

	honoured("segment.bytes", ints(1), "1073741824", func(t *Topic) any { return &t.SegmentBytes },
		"Starts a new segment when the current one would pass this size. A segment always holds at least one batch.").from("log.segment.bytes"),
	honoured("internal.segment.bytes", ints(1), "", func(t *Topic) any { return t.overrideSegmentBytes },
		"Takes the place of segment.bytes. Tests that are written for Kafka use it for segments under 1 MiB.").since(feature.Durability).internal(),
	honoured("segment.ms", longs(1), week, func(t *Topic) any { return &t.SegmentMs },
		"Starts a new segment when the current one is this old.").from("log.roll.ms", "log.roll.hours"),
	honoured("index.interval.bytes", ints(0), "4096", func(t *Topic) any { return &t.IndexIntervalBytes },
		"The bytes of log between two entries of a segment's index.").from("log.index.interval.bytes"),

	honoured("cleanup.policy", listOf("compact", "delete"), "delete", func(t *Topic) any { return t.setCleanupPolicy },
		"With delete, old segments go. With compact, the latest record of each key stays, and records need a key. An empty list keeps everything.").from("log.cleanup.policy"),
	honoured("retention.ms", longs(-1), week, func(t *Topic) any { return &t.RetentionMs },
		"Under the delete policy, a segment goes when its newest record is this old. -1 is no limit.").from("log.retention.ms", "log.retention.minutes", "log.retention.hours"),
	honoured("retention.bytes", longs(math.MinInt64), "-1", func(t *Topic) any { return &t.RetentionBytes },
		"Under the delete policy, a partition's oldest segment goes when the rest hold this much. -1 is no limit.").from("log.retention.bytes"),
	honoured("delete.retention.ms", longs(0), day, func(t *Topic) any { return &t.DeleteRetentionMs },
		"How long a tombstone stays after compaction first meets it.").from("log.cleaner.delete.retention.ms"),
	honoured("min.compaction.lag.ms", longs(0), "0", func(t *Topic) any { return &t.MinCompactionLagMs },
		"Records younger than this are not compacted.").from("log.cleaner.min.compaction.lag.ms"),
	honoured("max.compaction.lag.ms", longs(1), never, func(t *Topic) any { return &t.MaxCompactionLagMs },
		"A record this old makes its log due for compaction, however little of the log is new.").from("log.cleaner.max.compaction.lag.ms"),
	honoured("min.cleanable.dirty.ratio", ratios, "0.5", func(t *Topic) any { return &t.MinCleanableDirtyRatio },
		"A log is due for compaction when this share of it has not been compacted yet.").from("log.cleaner.min.cleanable.ratio"),

	honoured("errors.deadletterqueue.group.enable", booleans, "false", func(t *Topic) any { return &t.TakesDeadLetters },
		"Lets share groups name the topic in their errors.deadletterqueue.topic.name.").defaultOnlyBelow(feature.Queues),
	noEffect[Topic]("segment.index.bytes", ints(4), "10485760", "An index takes the room that it needs, and never ends a segment.").from("log.index.size.max.bytes").onceDefaultOnly(),
	noEffect[Topic]("segment.jitter.ms", longs(0), "0", "Segments end at their age, with no random part.").from("log.roll.jitter.ms", "log.roll.jitter.hours").onceDefaultOnly(),
	noEffect[Topic]("file.delete.delay.ms", longs(0), "60000", "Deleting a segment needs no delay, since its readers keep it open.").from("log.segment.delete.delay.ms").onceDefaultOnly(),
	noEffect[Topic]("preallocate", booleans, "false", "Segments grow as they are written.").from("log.preallocate").onceDefaultOnly(),
	// In Kafka too, these do nothing to a topic without remote.storage.enable.
	noEffect[Topic]("remote.log.copy.disable", booleans, "false", noTiers).onceDefaultOnly(),
	noEffect[Topic]("remote.log.delete.on.disable", booleans, "false", noTiers).onceDefaultOnly(),
	noEffect[Topic]("remote.copy.lag.bytes", longs(-1), "-1", noTiers).from("log.remote.copy.lag.bytes").onceDefaultOnly(),
	noEffect[Topic]("remote.copy.lag.ms", longs(-1), "0", noTiers).from("log.remote.copy.lag.ms").onceDefaultOnly(),
	noEffect[Topic]("local.retention.bytes", longs(-2), "-2", noTiers).from("log.local.retention.bytes").onceDefaultOnly(),
	noEffect[Topic]("local.retention.ms", longs(-2), "-2", noTiers).from("log.local.retention.ms").onceDefaultOnly(),

	defaultOnly[Topic]("remote.storage.enable", booleans, "false", noTiers),
}, importRows...))

func compressionLevel(codec string, levels Values, byDefault string) row[Topic] {
	name := "compression." + codec + ".level"
	field := func(t *Topic) any {
		return func(level string) {
			if t.Compression == codec {
				t.CompressionLevel, _ = strconv.Atoi(level)
			}
		}
	}
	return honoured(name, levels, byDefault, field, "The level at which the leader compresses when compression.type is "+codec+".").from(name)
}

func (t *Topic) overrideSegmentBytes(value string) {
	if value != "" {
		t.SegmentBytes, _ = strconv.ParseInt(value, 10, 64)
	}
}

func (t *Topic) setTimestampType(value string) { t.LogAppendTime = value == "LogAppendTime" }

func (t *Topic) setCleanupPolicy(value string) {
	t.Delete, t.Compact = slices.Contains(Items(value), "delete"), slices.Contains(Items(value), "compact")
}

// conflicts finds settings that are each valid but contradict one another. As a
// node's settings, their names have a prefix.
func (t *Topic) conflicts(prefix string) (problems Problems) {
	if least, most := prefix+"min.compaction.lag.ms", prefix+"max.compaction.lag.ms"; t.MinCompactionLagMs > t.MaxCompactionLagMs {
		problems.Add(fmt.Errorf("%s (%d) must not be above %s (%d)", least, t.MinCompactionLagMs, most, t.MaxCompactionLagMs), least, most)
	}
	return problems
}

// Topic resolves a topic's settings from its own and the cluster's live
// defaults, which go by their node names. Either map may be nil.
func (n *Node) Topic(clusterDefaults, overrides map[string]string) *Topic {
	return Topics.resolve(Layers{{FromTopic, overrides}, {FromCluster, clusterDefaults}, n.Started()})
}

// CheckTopic says why a topic's setting cannot have the value, if it cannot.
func CheckTopic(name, value string) error { return Topics.Check(name, value) }

// CheckTopicSettings checks all of a topic's own settings, each alone and then together.
func CheckTopicSettings(overrides map[string]string) error { return TopicProblems(overrides).Err() }

// TopicProblems lists what [CheckTopicSettings] finds.
func TopicProblems(overrides map[string]string) Problems {
	return append(checkEach(overrides, Topics.Check), TopicConflicts(overrides)...)
}

// TopicConflicts finds the settings of a topic that are each valid but do not go together.
func TopicConflicts(overrides map[string]string) Problems {
	return Topics.keepRealConflicts(overrides, Topics.resolve(Layers{{FromTopic, overrides}}).conflicts(""))
}
