package settings

import (
	"math"
	"slices"
	"strconv"
	"time"

	"quipu/core/base/feature"
)

const (
	byVoters           = " Unset, it is the lesser of 3 and the number of voters."
	queuedRequestBytes = "134217728"
	initialTaskDelay   = "log.initial.task.delay.ms"
)

// The values of replica.selector.class (KIP-392). They name Java classes, of which Quipu loads none.
const (
	RackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
	LeaderSelector    = "org.apache.kafka.common.replica.LeaderSelector"
)

var replicationFactors = shorts(1)

// Nodes has every node setting: the node's own, and the defaults for topics and groups.
var Nodes = newTable("node", slices.Concat(nodeRows, securityRows, loginRows, listenerRows, shareNodeRows, quotaRows, tuningRows, refusedRows, defaultsFor(Topics, PerNode), defaultsFor(Groups, AtStart)))

var nodeRows = []row[Node]{
	honoured("broker.rack", texts, "", func(n *Node) any { return &n.Rack },
		"The node's rack or zone. A partition's replicas are spread over as many as there are."),
	honoured("replica.selector.class", oneOf(RackAwareSelector, LeaderSelector), RackAwareSelector, func(n *Node) any { return &n.ReplicaSelector },
		"With the first, a consumer that sets client.rack reads from an in-sync replica in that rack. With the second, all read from leaders."),
	honoured("num.partitions", ints(1), "1", func(n *Node) any { return &n.NumPartitions },
		"The partitions of a topic that is made without a count."),
	honoured("default.replication.factor", integers(Int, 1, math.MaxInt16), "", func(n *Node) any { return &n.DefaultReplicationFactor },
		"The replicas of a topic that is made without a factor."+byVoters),
	honoured("auto.create.topics.enable", booleans, "true", func(n *Node) any { return &n.AutoCreateTopics },
		"Makes a missing topic when a client asks about it, if the client allows that."),
	honoured("delete.topic.enable", booleans, "true", func(n *Node) any { return &n.DeleteTopics },
		"Lets clients delete topics through this node."),

	honoured("controller.quorum.election.timeout.ms", ints(10), "1000", func(n *Node) any { return &n.ElectionTimeout },
		"A voter that hears nothing from the controller for between one and two times this long stands for election."),
	honoured("broker.session.timeout.ms", ints(1), "9000", func(n *Node) any { return &n.BrokerSessionTimeout },
		"The controller fences a node that has been silent for this long. A process that is known to be dead is fenced at once. After two thirds of it, a node without the controller's metadata takes itself to be cut off."),
	honoured("broker.heartbeat.interval.ms", ints(1), "2000", func(n *Node) any { return &n.BrokerHeartbeatInterval },
		"How often a node tells the controller that it is alive."),
	honoured("metadata.log.max.entries.between.snapshots", ints(1), "10000", func(n *Node) any { return &n.SnapshotEntries },
		"How many entries the Raft log gains before the metadata is written as a snapshot."),
	honoured("max.feature.level", integers(Int, int64(feature.Initial), int64(feature.Highest)), strconv.Itoa(int(feature.Highest)), func(n *Node) any { return &n.MaxFeatureLevel },
		"The highest feature level that the node agrees to. Holding it at the cluster's level during an upgrade keeps the way back to the older release open."),

	honoured("replica.lag.time.max.ms", longs(1), "30000", func(n *Node) any { return &n.ReplicaLagTimeMax },
		"A follower that has not caught up for this long leaves the ISR. One that holds up writes leaves after two thirds of broker.session.timeout.ms, if the ISR can spare it."),
	honoured("replica.stale.time.ms", longs(1), day, func(n *Node) any { return &n.ReplicaStaleTime },
		"A replica that is away for this long stops holding back the removal of tombstones, and discards its log when it returns."),
	honoured("replica.fetch.max.bytes", ints(1), "1048576", func(n *Node) any { return &n.ReplicaFetchMaxBytes },
		"The most that a follower is sent for one partition at a time. A larger batch is still sent whole."),

	honoured("auto.leader.rebalance.enable", booleans, "true", func(n *Node) any { return &n.AutoLeaderRebalance },
		"Has the controller give each partition back to its first replica, once that is in sync."),
	honoured("leader.imbalance.check.interval.seconds", longs(1), "10", func(n *Node) any { return &n.LeaderImbalanceCheckInterval },
		"How often the controller looks for such partitions. It acts on one that has not changed since it last looked."),
	honoured("leader.replication.throttled.rate", longs(1), never, func(n *Node) any { return &n.LeaderThrottle },
		"The bytes a second that a node sends to the replicas which moves are adding, and to others that topics list.").within(PerNode),
	honoured("follower.replication.throttled.rate", longs(1), never, func(n *Node) any { return &n.FollowerThrottle },
		"The bytes a second that a node fetches for the replicas which moves are adding, and for others that topics list.").within(PerNode),
	honoured[Node](Cordon, listOf("*", "logs"), "", nil,
		"Keeps new replicas off the node. It is set on one running node, and only there: `quipu node drain` does so.").within(PerNode),

	honoured("max.connections", ints(1), "20000", func(n *Node) any { return &n.MaxConnections },
		"The most clients that are connected at once. It counts as at most three quarters of the limit on open files."),
	honoured("max.connections.per.ip", ints(1), "2147483647", func(n *Node) any { return &n.MaxConnectionsPerIP },
		"The most connections from one address to the client port."),
	honoured("queued.max.request.bytes", longs(1<<20).orMinusOneFor(queuedRequestBytes), queuedRequestBytes, func(n *Node) any { return &n.QueuedRequestBytes },
		"The memory for requests that are being read or served. One request at a time may go beyond it. -1, Kafka's default, stands for the default here."),
	honoured("connections.max.idle.ms", longs(1).orMinusOneFor(never), "600000", func(n *Node) any { return &n.ConnectionsMaxIdle },
		"Closes a client's connection that has been idle for this long. -1 is no limit."),
	honoured("fetch.max.bytes", ints(1024), "57671680", func(n *Node) any { return &n.FetchMaxBytes },
		"The most that one fetch returns, whatever the client asks for. A larger first batch is still sent whole."),
	honoured("max.incremental.fetch.session.cache.slots", ints(0), "1000", func(n *Node) any { return &n.MaxFetchSessions },
		"How many fetch sessions a node keeps. A client without one names all its partitions in every fetch."),
	honoured("producer.id.expiration.ms", ints(1), day, func(n *Node) any { return &n.ProducerIDExpiration },
		"A partition forgets a producer that has written nothing for this long."),

	honoured("log.retention.check.interval.ms", longs(1), "300000", func(n *Node) any { return &n.RetentionCheckInterval },
		"How often logs are checked for segments to delete."),
	honoured(initialTaskDelay, longs(0), "30000", func(n *Node) any { return &n.InitialTaskDelay },
		"How long after a node has recovered its logs they are first checked. Unless it is set, no longer than between two checks.").internal(),
	honoured("log.cleaner.backoff.ms", longs(0), "15000", func(n *Node) any { return &n.CleanerBackoff },
		"How long the cleaner rests when no log is due for compaction.").within(PerNode),
	honoured("log.cleaner.dedupe.buffer.size", longs(1), "134217728", func(n *Node) any { return &n.CleanerMapBytes },
		"The most memory that compaction uses for keys, in bytes. More keys take more passes."),
	honoured("log.scrub.interval.ms", longs(1), week, func(n *Node) any { return &n.ScrubInterval },
		"How often all stored batches are read and checked for damage."),
	honoured("log.scrub.max.bytes.per.second", longs(1), "16777216", func(n *Node) any { return &n.ScrubBytesPerSecond },
		"How fast that check may read."),
	honoured("log.write.ahead.bytes", longs(4096), "67108864", func(n *Node) any { return &n.WriteAheadBytes },
		"The most that the node's write-ahead log grows to. It takes no more than 1/32 of the disk. A change counts from the start after a clean stop."),

	honoured("offsets.topic.num.partitions", ints(1), "50", func(n *Node) any { return &n.OffsetsTopicPartitions },
		"The partitions that __consumer_offsets is made with."),
	honoured("offsets.topic.replication.factor", replicationFactors, "", func(n *Node) any { return &n.OffsetsTopicReplicationFactor },
		"The replicas that __consumer_offsets is made with."+byVoters),
	honoured("offsets.topic.segment.bytes", ints(1), "104857600", func(n *Node) any { return &n.OffsetsTopicSegmentBytes },
		"The segment.bytes that __consumer_offsets is made with."),
	honoured("offsets.retention.minutes", ints(1), "10080", func(n *Node) any { return &n.OffsetsRetention },
		"A group's offsets go when it has been empty for this long."),
	honoured("offsets.retention.check.interval.ms", longs(1), "600000", func(n *Node) any { return &n.OffsetsRetentionCheckInterval },
		"How often groups are checked for offsets to remove."),
	honoured("offset.metadata.max.bytes", integers(Int, 0, math.MaxInt16), "4096", func(n *Node) any { return &n.OffsetMetadataMaxBytes },
		"The longest text that can be committed with an offset."),

	honoured("group.initial.rebalance.delay.ms", ints(0), "0", func(n *Node) any { return &n.GroupInitialRebalanceDelay },
		"How long an empty classic group waits for more members after the first has joined."),
	honoured("group.min.session.timeout.ms", ints(0), "6000", func(n *Node) any { return &n.GroupMinSessionTimeout },
		"The shortest session timeout that a member of a classic group may ask for."),
	honoured("group.max.session.timeout.ms", ints(1), "1800000", func(n *Node) any { return &n.GroupMaxSessionTimeout },
		"The longest session timeout that a member of a classic group may ask for."),
	honoured("group.max.size", ints(1), "10000", func(n *Node) any { return &n.GroupMaxSize },
		"The most members that a classic group can have."),
	honoured("group.consumer.max.size", ints(1), "10000", func(n *Node) any { return &n.ConsumerMaxSize },
		"The most members that a group of the consumer protocol can have."),
	honoured("group.coordinator.max.bytes", longs(1<<20), "268435456", func(n *Node) any { return &n.GroupCoordinatorMaxBytes },
		"The memory for the members and offsets of all groups that a node coordinates. Past it, new ones are refused."),
	honoured("group.consumer.migration.policy", oneOf("bidirectional", "upgrade", "downgrade", "disabled").inAnyCase(), "bidirectional",
		func(n *Node) any { return &n.GroupMigrationPolicy },
		"Which way a group that has members may change protocol: upgrade is from classic to consumer. An empty group always can."),
	honoured("group.consumer.min.session.timeout.ms", ints(1), "6000", func(n *Node) any { return &n.ConsumerMinSessionTimeout },
		"The least that a group's consumer.session.timeout.ms can be."),
	honoured("group.consumer.max.session.timeout.ms", ints(1), "1800000", func(n *Node) any { return &n.ConsumerMaxSessionTimeout },
		"The most that a group's consumer.session.timeout.ms can be."),
	honoured("group.consumer.min.heartbeat.interval.ms", ints(1), "100", func(n *Node) any { return &n.ConsumerMinHeartbeatInterval },
		"The least that a group's consumer.heartbeat.interval.ms can be."),
	honoured("group.consumer.max.heartbeat.interval.ms", ints(1), "15000", func(n *Node) any { return &n.ConsumerMaxHeartbeatInterval },
		"The most that a group's consumer.heartbeat.interval.ms can be."),

	honoured("transaction.state.log.num.partitions", ints(1), "50", func(n *Node) any { return &n.TransactionTopicPartitions },
		"The partitions that __transaction_state is made with."),
	honoured("transaction.state.log.replication.factor", replicationFactors, "", func(n *Node) any { return &n.TransactionTopicReplicationFactor },
		"The replicas that __transaction_state is made with."+byVoters),
	honoured("transaction.state.log.segment.bytes", ints(1), "104857600", func(n *Node) any { return &n.TransactionTopicSegmentBytes },
		"The segment.bytes that __transaction_state is made with."),
	honoured("transaction.state.log.min.isr", ints(1), "", func(n *Node) any { return &n.TransactionTopicMinISR },
		"The min.insync.replicas that __transaction_state is made with. Unset, it is the same as for other topics."),
	honoured("transaction.max.timeout.ms", ints(1), "900000", func(n *Node) any { return &n.TransactionMaxTimeout },
		"The longest transaction timeout that a producer may ask for."),
	honoured("transaction.coordinator.max.bytes", longs(1<<20), "536870912", func(n *Node) any { return &n.TransactionCoordinatorBytes },
		"The memory for the transactional ids that a node coordinates, and their transactions' partitions. Past it, new ids are refused."),
	honoured("transactional.id.expiration.ms", ints(1), week, func(n *Node) any { return &n.TransactionalIDExpiration },
		"A transactional id that is unused for this long is forgotten."),
}

// defaultsFor makes the node settings that give another table's settings their
// defaults. They change live within the scope, unless a row names its own.
func defaultsFor[T any](table *Table[T], scope Scope) []row[Node] {
	var rows []row[Node]
	for _, r := range table.rows {
		for i, name := range r.NodeNames {
			setting := r.Setting
			setting.Name, setting.NodeNames = name, r.NodeNames[i:]
			if setting.Scope == AtStart {
				setting.Scope = scope
			}
			if unit(name) != time.Millisecond {
				setting = inCoarserUnit(setting, r.NodeNames[i-1])
			}
			rows = append(rows, row[Node]{Setting: setting})
		}
	}
	return rows
}

// inCoarserUnit adapts a setting in milliseconds to its name in minutes or hours.
func inCoarserUnit(s Setting, finer string) Setting {
	least := int64(1)
	for _, number := range []int64{0, -1} {
		if _, ok := s.Values.canonical(strconv.FormatInt(number, 10)); ok {
			least = number
		}
	}
	milliseconds, _ := strconv.ParseInt(s.Default, 10, 64)
	s.Values, s.Scope, s.NodeNames = ints(least), AtStart, nil
	s.Default = strconv.FormatInt(milliseconds/unit(s.Name).Milliseconds(), 10)
	if s.Support == Honoured {
		s.Doc = "Counts when " + finer + " is not set."
	}
	return s
}
