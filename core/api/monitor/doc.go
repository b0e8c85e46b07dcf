// Package monitor is what a node tells its operator: the lines that it logs when
// the cluster changes, the numbers behind /metrics, and the data from which
// the console is drawn.
//
// Counting costs the hot path a few additions. Each counter is a plain integer
// that belongs to the loop, like all other state, and a reader gets a copy that
// is made on the loop. Gauges are not kept at all, but worked out when asked for.
//
// No node knows everything. A group's offsets are with its coordinator, and the
// ends of its partitions with their leaders, so lag takes both. Any node can
// therefore put a [Query] to any other, on the peer port. Nothing here checks
// who wants to know: that is for the caller, before it shows an answer.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package monitor
