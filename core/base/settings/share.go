package settings

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/base/feature"
)

// Share is the settings of a share group, resolved.
type Share struct {
	SessionTimeout, HeartbeatInterval time.Duration

	OffsetReset   OffsetReset
	ReadCommitted bool
	OrderByKey    bool

	RecordLockDuration                 time.Duration
	DeliveryCountLimit, MaxRecordLocks int
	RenewAcknowledge                   bool
	RetryBackoff, RetryBackoffMax      time.Duration

	// DeadLetterTopic is empty for the default topic. NoDeadLetters says that it has been set to be empty.
	DeadLetterTopic           string
	NoDeadLetters, CopyRecord bool
}

// OffsetReset is where a share group starts in a partition. The zero value is the latest offset.
type OffsetReset struct {
	Earliest bool
	// ByDuration is for the first record that is at most Duration old.
	ByDuration bool
	Duration   time.Duration
}

// Shares is a node's settings for share groups.
type Shares struct {
	ShareMaxSize, ShareMaxSessions            int
	SharePartitionMaxWaiting, ShareMaxWaiting int
	DeadLetterPrefix                          string
	AutoCreateDeadLetterTopics                bool

	// ShareMin and ShareMax bound each group's own settings.
	ShareMin, ShareMax Share
}

const (
	deadLetterTopic = "errors.deadletterqueue.topic.name"
	copyRecord      = "errors.deadletterqueue.copy.record.enable"
)

func shareRow(name string, values Values, byDefault string, field func(*Share) any, doc string) row[Group] {
	return honoured(name, values, byDefault, func(g *Group) any { return field(&g.Share) }, doc).since(feature.Queues)
}

var shareRows = []row[Group]{
	shareRow("share.session.timeout.ms", ints(1), "45000", func(s *Share) any { return &s.SessionTimeout },
		"A member of a share group that is silent for this long is removed.").from("group.share.session.timeout.ms"),
	shareRow("share.heartbeat.interval.ms", ints(1), "5000", func(s *Share) any { return &s.HeartbeatInterval },
		"How often a member of a share group is told to send a heartbeat.").from("group.share.heartbeat.interval.ms"),
	shareRow("share.auto.offset.reset", offsetResets, "latest", func(s *Share) any { return func(text string) { s.OffsetReset, _ = parseOffsetReset(text) } },
		"Where a share group starts in a partition, when a member first fetches from it."),
	shareRow("share.isolation.level", oneOf("read_uncommitted", "read_committed"), "read_uncommitted",
		func(s *Share) any { return func(text string) { s.ReadCommitted = text == "read_committed" } },
		"With read_committed, records of open transactions wait, and those of aborted ones are skipped."),
	shareRow("share.record.lock.duration.ms", integers(Int, 1000, 3600000), "30000", func(s *Share) any { return &s.RecordLockDuration },
		"How long a member holds a record that it neither acknowledges nor renews.").from("group.share.record.lock.duration.ms"),
	shareRow("share.delivery.count.limit", integers(Int, 2, 25), "5", func(s *Share) any { return &s.DeliveryCountLimit },
		"A record that has been delivered this often without being accepted becomes a dead letter.").from("group.share.delivery.count.limit"),
	shareRow("share.partition.max.record.locks", integers(Int, 100, 10000), "2000", func(s *Share) any { return &s.MaxRecordLocks },
		"The most records of one partition that members hold at a time. Records that wait do not count.").from("group.share.partition.max.record.locks"),
	shareRow("share.renew.acknowledge.enable", booleans, "true", func(s *Share) any { return &s.RenewAcknowledge },
		"Lets members renew their locks."),
	shareRow("share.ordering", oneOf("none", "key"), "none", func(s *Share) any { return func(text string) { s.OrderByKey = text == "key" } },
		"With key, the records of each key in a partition are delivered one at a time, and in order."),
	shareRow("share.retry.backoff.ms", ints(0), "0", func(s *Share) any { return &s.RetryBackoff },
		"How long a record waits after its first failed delivery. The wait doubles with each further one."),
	shareRow("share.retry.backoff.max.ms", ints(0), "60000", func(s *Share) any { return &s.RetryBackoffMax },
		"The longest that such a wait becomes."),
	shareRow(deadLetterTopic, deadLetterTopics, "", func(s *Share) any { return &s.DeadLetterTopic },
		"The topic for a share group's dead letters. Unset, it is dlq.GROUP. Set to be empty, there are none, and such records are dropped."),
	shareRow(copyRecord, booleans, "false", func(s *Share) any { return &s.CopyRecord },
		"Gives each dead letter its record's key, value and headers. Unless it is set, it counts as true for dlq.GROUP."),
	noEffect[Group]("share.assignment.interval.ms", ints(0), "1000", assignsAtOnce).since(feature.Queues),
}

// applyUnsetDefaults does what depends on whether a setting has been set, and not only on its value.
func (s *Share) applyUnsetDefaults(overrides map[string]string) {
	_, named := overrides[deadLetterTopic]
	s.NoDeadLetters = named && s.DeadLetterTopic == ""
	if _, set := overrides[copyRecord]; !set && !named {
		s.CopyRecord = true
	}
}

// topicCharacters leaves out the length: a pattern that counts to 249 takes 300 KB to compile, at every start.
var topicCharacters = regexp.MustCompile(`^[a-zA-Z0-9._-]*$`)

var deadLetterTopics = Values{String, "a topic's name that does not begin with __", func(text string) (string, bool) {
	return text, len(text) <= 249 && topicCharacters.MatchString(text) && !strings.HasPrefix(text, "__") && text != "." && text != ".."
}}

var offsetResets = Values{String, "earliest, latest, or by_duration: and an ISO 8601 duration such as PT1H", func(text string) (string, bool) {
	_, ok := parseOffsetReset(text)
	return text, ok
}}

// isoDuration is what Java's Duration.parse takes, but for signs.
var isoDuration = regexp.MustCompile(`^by_duration:(?i:P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d{0,9})?)S)?)?)$`)

func parseOffsetReset(text string) (reset OffsetReset, ok bool) {
	parts := isoDuration.FindStringSubmatch(text)
	if parts == nil {
		return OffsetReset{Earliest: text == "earliest"}, text == "earliest" || text == "latest"
	}
	var seconds float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		count, _ := strconv.ParseFloat(parts[i+1], 64) // 0 for a part that is left out
		seconds += count * unit.Seconds()
	}
	reset = OffsetReset{ByDuration: true, Duration: time.Duration(min(seconds, longestDuration.Seconds()) * float64(time.Second))}
	return reset, !strings.ContainsAny(text[len(text)-1:], "PpTt")
}

// shareBound makes the row of one of the bounds on a group's setting.
func shareBound(end, name string, values Values, byDefault string, field func(*Share) any) row[Node] {
	bounds, word := func(n *Node) *Share { return &n.ShareMin }, "least"
	if end == "max" {
		bounds, word = func(n *Node) *Share { return &n.ShareMax }, "most"
	}
	return honoured("group.share."+end+"."+name, values, byDefault, func(n *Node) any { return field(bounds(n)) }, "The "+word+" that a group's share."+name+" can be.")
}

var shareNodeRows = []row[Node]{
	honoured("group.share.max.size", ints(1), "200", func(n *Node) any { return &n.ShareMaxSize },
		"The most members that a share group can have."),
	honoured("group.share.max.share.sessions", ints(1), "2000", func(n *Node) any { return &n.ShareMaxSessions },
		"The most share sessions on a node. Each member has one with every node that it fetches from."),
	honoured("group.share.partition.max.waiting.records", ints(1), "4000000", func(n *Node) any { return &n.SharePartitionMaxWaiting },
		"A share group reads no further in a partition while this many of its records there wait, for their time, their backoff or their key."),
	honoured("group.share.max.waiting.records", ints(1), "8000000", func(n *Node) any { return &n.ShareMaxWaiting },
		"The same for all share groups and partitions on a node together. Those with under 1,024 each go on."),
	honoured("errors.deadletterqueue.topic.name.prefix", texts, "dlq.", func(n *Node) any { return &n.DeadLetterPrefix },
		"What a share group's errors.deadletterqueue.topic.name must begin with.").within(PerNode).since(feature.Durability),
	honoured("errors.deadletterqueue.auto.create.topics.enable", booleans, "false", func(n *Node) any { return &n.AutoCreateDeadLetterTopics },
		"Makes the topic that a share group names for its dead letters. The default topic, dlq.GROUP, is made in any case.").within(PerNode).since(feature.Queues),

	shareBound("min", "session.timeout.ms", ints(1), "6000", func(s *Share) any { return &s.SessionTimeout }),
	shareBound("max", "session.timeout.ms", ints(1), "60000", func(s *Share) any { return &s.SessionTimeout }),
	shareBound("min", "heartbeat.interval.ms", ints(1), "100", func(s *Share) any { return &s.HeartbeatInterval }),
	shareBound("max", "heartbeat.interval.ms", ints(1), "15000", func(s *Share) any { return &s.HeartbeatInterval }),
	shareBound("min", "record.lock.duration.ms", integers(Int, 1000, 30000), "1000", func(s *Share) any { return &s.RecordLockDuration }),
	shareBound("max", "record.lock.duration.ms", integers(Int, 30000, 3600000), "60000", func(s *Share) any { return &s.RecordLockDuration }),
	shareBound("min", "delivery.count.limit", integers(Int, 2, 5), "2", func(s *Share) any { return &s.DeliveryCountLimit }),
	shareBound("max", "delivery.count.limit", integers(Int, 5, 25), "10", func(s *Share) any { return &s.DeliveryCountLimit }),
	shareBound("min", "partition.max.record.locks", integers(Int, 100, 2000), "100", func(s *Share) any { return &s.MaxRecordLocks }),
	shareBound("max", "partition.max.record.locks", integers(Int, 2000, 10000), "4000", func(s *Share) any { return &s.MaxRecordLocks }),
}

// shareConflicts holds a share group's settings to the node's bounds. As a node's settings, their names have a prefix.
func (n *Node) shareConflicts(s *Share, prefix string) (problems Problems) {
	within := func(name string, value func(*Share) int64) {
		own, least, most := prefix+"share."+name, "group.share.min."+name, "group.share.max."+name
		if value(s) < value(&n.ShareMin) {
			problems.Add(fmt.Errorf("%s (%d) must not be below %s (%d)", own, value(s), least, value(&n.ShareMin)), own, least)
		} else if value(s) > value(&n.ShareMax) {
			problems.Add(fmt.Errorf("%s (%d) must not be above %s (%d)", own, value(s), most, value(&n.ShareMax)), own, most)
		}
	}
	within("session.timeout.ms", func(s *Share) int64 { return s.SessionTimeout.Milliseconds() })
	within("heartbeat.interval.ms", func(s *Share) int64 { return s.HeartbeatInterval.Milliseconds() })
	within("record.lock.duration.ms", func(s *Share) int64 { return s.RecordLockDuration.Milliseconds() })
	within("delivery.count.limit", func(s *Share) int64 { return int64(s.DeliveryCountLimit) })
	within("partition.max.record.locks", func(s *Share) int64 { return int64(s.MaxRecordLocks) })
	problems.requireBelow(namedDuration{prefix + "share.heartbeat.interval.ms", s.HeartbeatInterval}, namedDuration{prefix + "share.session.timeout.ms", s.SessionTimeout})
	return problems
}

// protocolLists pass over share, which Kafka 4.0 needs in group.coordinator.rebalance.protocols, and later versions ignore.
var protocolLists = Values{List, textLists.Description, func(text string) (string, bool) {
	return strings.Join(slices.DeleteFunc(Items(text), func(item string) bool { return item == "share" }), ","), true
}}
