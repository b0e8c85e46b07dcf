package main

// A row is one line of the table: a figure that a workload gives on a size of cluster.
type row struct {
	workload, figure string
	nodes            int
	title            string
	better           direction
	// These are the advantages that Quipu aims for, on its defaults and with write caching, or zero.
	target, cachingTarget float64
}

type direction bool

const (
	higher direction = true
	lower  direction = false
)

// What a load's figure is called with these added.
const (
	costSuffix   = " cost"
	memorySuffix = " memory"
	p50Suffix    = " p50"
	p99Suffix    = " p99"
)

var rows = []row{
	{"small", "small", 1, "small: requests a second", higher, 0.9, 1.8},
	{"small", "small", 3, "small: requests a second", higher, 1.5, 3},
	{"small", "small cost", 1, "small: processor µs a request", lower, 0, 0},
	{"small", "small cost", 3, "small: processor µs a request", lower, 0, 0},
	{"synced", "synced", 1, "small, Kafka syncing too: requests a second", higher, 9, 0},
	{"wide", "wide", 1, "wide: requests a second", higher, 1, 0},
	{"wide", "wide", 3, "wide: requests a second", higher, 3, 0},
	{"bulk", "bulk-produce", 1, "bulk produce: MB a second", higher, 0.95, 0},
	{"bulk", "bulk-produce", 3, "bulk produce: MB a second", higher, 1.5, 0},
	{"bulk", "bulk-fetch", 1, "bulk fetch: MB a second", higher, 0.95, 0},
	{"bulk", "bulk-fetch", 3, "bulk fetch: MB a second", higher, 1.2, 0},
	{"client", "client", 3, "client: records a second", higher, 1.5, 0},
	{"client", "client cost", 3, "client: processor µs a record", lower, 0, 0},
	{"client", "client memory", 3, "client: resident MB a node", lower, 15, 0},
	{"latency", "latency p50", 3, "latency: p50 in ms", lower, 2, 0},
	{"latency", "latency p99", 3, "latency: p99 in ms", lower, 3, 0},
	{"offsets", "offsets", 3, "offsets: commits a second", higher, 2.5, 0},
	{"transactions", "transactions", 3, "transactions: commits a second", higher, 5, 0},
	{"queue", "queue", 3, "queue: records accepted a second", higher, 2, 0},
	{"queue", "queue-by-key", 3, "queue, in order by key: records a second", higher, 0.5, 0},
	{"failover", "failover", 3, "failover: longest wait in ms", lower, 50, 0},
	{"start", "start", 1, "start: ms to the first record", lower, 100, 0},
	{"start", "start memory", 1, "start: resident MB", lower, 15, 0},
	{"partitions", "partitions", 1, "partitions: seconds to make them", lower, 10, 0},
	{"partitions", "partitions restart", 1, "partitions: seconds to restart after SIGKILL", lower, 50, 0},
	{"partitions", "partitions clean restart", 1, "partitions: seconds to start after a clean stop", lower, 50, 0},
	{"partitions", "partitions memory", 1, "partitions: resident MB", lower, 7, 0},
}

// ownBaselines has the figures that Kafka cannot give. Each is compared with another of Quipu's own.
var ownBaselines = map[string]string{"queue-by-key": "queue"}
