package conformance

import "github.com/twmb/franz-go/pkg/kmsg"

// config is a topic's or a group's config, as docs/settings.md gives it.
type config struct {
	name string
	// nodeName is the node setting that gives it its default.
	nodeName, byDefault string
	kind                kmsg.ConfigType
	// valid and invalid values lie on both sides of its limits.
	valid, invalid []string
	// clusterWide says that it cannot be set for one node.
	clusterWide bool
}

const (
	noLimit = "9223372036854775807"

	boolean, text, integer, long, double, list = kmsg.ConfigTypeBoolean, kmsg.ConfigTypeString, kmsg.ConfigTypeInt, kmsg.ConfigTypeLong, kmsg.ConfigTypeDouble, kmsg.ConfigTypeList
)

func values(all ...string) []string { return all }

// The default of min.insync.replicas is a majority, and is left out here.
var topicConfigs = []config{
	{"cleanup.policy", "log.cleanup.policy", "delete", list, values("compact", "delete", "compact,delete"), values("shred"), false},
	{"max.message.bytes", "message.max.bytes", "1048588", integer, values("200", "400", "2147483647"), values("-1", "2147483648", "big"), false},
	{"retention.ms", "log.retention.ms", "604800000", long, values("-1", "86400000"), values("-2", "1.5"), false},
	{"min.insync.replicas", "min.insync.replicas", "", integer, values("1", "3"), values("0"), true},
	{"compression.type", "compression.type", "producer", text, values("uncompressed", "producer"), values("brotli", ""), false},
	{"delete.retention.ms", "log.cleaner.delete.retention.ms", "86400000", long, values("0", noLimit), values("-1"), false},
	{"flush.messages", "log.flush.interval.messages", noLimit, long, values("1", "5"), values("0"), false},
	{"flush.ms", "log.flush.interval.ms", noLimit, long, values("0", "500"), values("-1"), false},
	{"index.interval.bytes", "log.index.interval.bytes", "4096", integer, values("0", "100"), values("-1"), false},
	{"max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", noLimit, long, values("86400000"), values("0"), false},
	{"min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", "0", long, values("0", "1000"), values("-1"), false},
	{"message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", "3600000", long, values("0", noLimit), values("-1"), false},
	{"message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", noLimit, long, values("60000"), values("-1"), false},
	{"message.timestamp.type", "log.message.timestamp.type", "CreateTime", text, values("LogAppendTime", "CreateTime"), values("Now"), false},
	{"min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", "0.5", double, values("0.25", "0.75"), values("-0.1", "1.1"), false},
	{"retention.bytes", "log.retention.bytes", "-1", long, values("-1", "1000000"), values("all"), false},
	{"segment.bytes", "log.segment.bytes", "1073741824", integer, values("1", "1000"), values("0"), false},
	{"segment.ms", "log.roll.ms", "604800000", long, values("3600000"), values("0"), false},
	{"unclean.leader.election.enable", "unclean.leader.election.enable", "false", boolean, values("true", "false"), values("yes"), true},
	{"write.caching", "log.write.caching", "false", boolean, values("true", "false"), values("1"), true},
}

// A group's timeouts must also be within the node's bounds for them.
var groupConfigs = []config{
	{"consumer.session.timeout.ms", "group.consumer.session.timeout.ms", "45000", integer, values("20000", "1800000"), values("5999", "1800001"), false},
	{"consumer.heartbeat.interval.ms", "group.consumer.heartbeat.interval.ms", "5000", integer, values("100", "15000"), values("99", "15001"), false},
}

// nodeDefaults are the documented defaults of node settings that only a restart changes.
var nodeDefaults = map[string]string{
	"allow.everyone.if.no.acl.found": "false", "auto.create.topics.enable": "true", "connection.failed.authentication.delay.ms": "100",
	"connections.max.idle.ms": "600000", "delete.topic.enable": "true", "fetch.max.bytes": "57671680", "group.consumer.max.size": "10000",
	"group.consumer.max.heartbeat.interval.ms": "15000", "group.consumer.max.session.timeout.ms": "1800000", "group.consumer.migration.policy": "bidirectional",
	"group.consumer.min.heartbeat.interval.ms": "100", "group.consumer.min.session.timeout.ms": "6000", "group.initial.rebalance.delay.ms": "0",
	"group.max.session.timeout.ms": "1800000", "group.max.size": "10000", "group.min.session.timeout.ms": "6000", "leader.imbalance.check.interval.seconds": "10",
	"log.cleaner.dedupe.buffer.size": "134217728", "log.retention.check.interval.ms": "300000", "log.scrub.interval.ms": "604800000",
	"max.incremental.fetch.session.cache.slots": "1000", "num.partitions": "1", "offset.metadata.max.bytes": "4096", "offsets.retention.check.interval.ms": "600000",
	"offsets.retention.minutes": "10080", "offsets.topic.segment.bytes": "104857600", "producer.id.expiration.ms": "86400000", "replica.fetch.max.bytes": "1048576",
	"quota.window.num": "11", "quota.window.size.seconds": "1", "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
	"replica.lag.time.max.ms": "30000", "replica.stale.time.ms": "86400000", "sasl.login.timeout.ms": "10000", "transaction.max.timeout.ms": "900000",
	"transaction.state.log.segment.bytes": "104857600", "transactional.id.expiration.ms": "604800000",
}
