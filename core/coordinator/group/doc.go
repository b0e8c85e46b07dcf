// Package group is the group coordinator: it keeps each group's members and
// committed offsets, and answers the requests about them.
//
// A group's id picks one partition of the offsets topic, and that partition's
// leader coordinates the group. For each partition that it leads, a node has a
// [Shard], which is loaded from the log and dropped with the leadership. A shard
// joins four parts:
//
//   - classic and consumer are the two protocols for membership. A consumer group
//     can have classic members too, so a group changes protocol while it works;
//   - offsets is the one store of committed offsets, under both;
//   - ledger puts the writes of all three in one order.
//
// That one order is what makes a handover safe. A commit is checked against the
// membership and queued in one step. If its author is removed afterwards, the
// removal is behind it in the log, and the next owner hears of its partitions
// only once that is committed. So it finds every commit that will ever count.
//
// Every reply waits until what it shows is durable. A fetch of offsets also waits
// for proof that this node still leads, since a deposed leader's offsets are old.
//
// All of a node's shards share a budget of memory and of time on the loop, and the
// matching of patterns, which is done off the loop.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package group
