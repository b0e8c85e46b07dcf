package terms

// topicSetting is a row of the table of topic settings in docs/settings.md.
type topicSetting struct {
	// nodeName is what the setting is called as a node's or the cluster's default.
	nodeName, byDefault string
}

// unlimited is the value of a count or a time that is documented as "no limit".
const unlimited = "9223372036854775807"

// topicSettings and nodeDefaults are copied from docs/settings.md, and not from the broker's
// tables, so that a change to those shows. A setting that is unset has the value "".
var topicSettings = map[string]topicSetting{
	"cleanup.policy":                 {"log.cleanup.policy", "delete"},
	"delete.retention.ms":            {"log.cleaner.delete.retention.ms", "86400000"},
	"flush.messages":                 {"log.flush.interval.messages", unlimited},
	"min.compaction.lag.ms":          {"log.cleaner.min.compaction.lag.ms", "0"},
	"min.insync.replicas":            {"min.insync.replicas", ""},
	"quipu.import.source":            {"quipu.import.source", ""}, // no node has it
	"retention.bytes":                {"log.retention.bytes", "-1"},
	"retention.ms":                   {"log.retention.ms", "604800000"},
	"unclean.leader.election.enable": {"unclean.leader.election.enable", "false"},
	"write.caching":                  {"log.write.caching", "false"},
}

var nodeDefaults = map[string]string{
	"group.consumer.heartbeat.interval.ms": "5000",
	"group.consumer.max.size":              "10000",
	"group.consumer.migration.policy":      "bidirectional",
	"group.consumer.session.timeout.ms":    "45000",
	"group.coordinator.max.bytes":          "268435456",
	"group.initial.rebalance.delay.ms":     "0",
	"group.max.session.timeout.ms":         "1800000",
	"group.max.size":                       "10000",
	"group.min.session.timeout.ms":         "6000",
	"offset.metadata.max.bytes":            "4096",
	"offsets.retention.check.interval.ms":  "600000",
	"sasl.enabled.mechanisms":              "",
	"transaction.coordinator.max.bytes":    "536870912",
	"transaction.max.timeout.ms":           "900000",
	"transactional.id.expiration.ms":       "604800000",

	"broker.heartbeat.interval.ms":             "2000",
	"broker.session.timeout.ms":                "9000",
	"controller.quorum.election.timeout.ms":    "1000",
	"default.replication.factor":               "",
	"leader.imbalance.check.interval.seconds":  "10",
	"offsets.retention.minutes":                "10080",
	"offsets.topic.replication.factor":         "",
	"producer.id.expiration.ms":                "86400000",
	"replica.lag.time.max.ms":                  "30000",
	"replica.stale.time.ms":                    "86400000",
	"transaction.state.log.min.isr":            "",
	"transaction.state.log.replication.factor": "",
}

// The internal topics, which a node creates when they are first needed.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// internalPrefix begins the name of every internal topic.
const internalPrefix = "__"

// internalSettings are those that an internal topic has, whatever the nodes' defaults.
var internalSettings = map[string]string{"cleanup.policy": "compact", "unclean.leader.election.enable": "false"}
