// Package group is the group coordinator: it keeps each group's members and committed offsets,
// and handles the requests about them.
//
// A group's id picks one partition of __consumer_offsets, and that partition's leader
// coordinates the group. For each partition that it leads, a node has a [Shard], which the
// coordinator runtime loads from the log and unloads with the leadership.
//
//	members.go       JoinGroup, SyncGroup, Heartbeat, LeaveGroup, ConsumerGroupHeartbeat
//	offsetcommit.go  OffsetCommit, TxnOffsetCommit
//	offsetfetch.go   OffsetFetch
//	describe.go      DescribeGroups, ConsumerGroupDescribe, ListGroups
//	delete.go        DeleteGroups, OffsetDelete
//	shares.go        ShareGroupHeartbeat, ShareGroupDescribe, and the calls of share-partitions
//	shareoffsets.go  DescribeShareGroupOffsets, AlterShareGroupOffsets, DeleteShareGroupOffsets
//
// Each handler routes its request to a shard, which is made of these packages:
//
//   - classic and consumer (KIP-848) are the two rebalance protocols. A consumer group can
//     have classic members too, so a group can migrate while it works (migrate.go);
//   - offsets stores the committed offsets, under both protocols;
//   - sharegroup is a share group, with its progress in place of offsets;
//   - grouprecord writes the records of all these, in one order.
//
// That one order makes it safe to move a partition between members. An offset commit is
// validated against the membership and queued in one step. If its member is fenced afterwards,
// that is later in the log, and the next owner is given the partition only once the log is
// committed up to there. So its OffsetFetch sees every commit that will ever count.
//
// Every reply waits until the state that it shows is committed in the log. OffsetFetch also
// waits to confirm that this node still leads, since a deposed coordinator's offsets are stale.
//
// All of a node's shards share limits on memory and on the event loop's time (budget), a view
// of the topics (catalog), and the matching of regular expressions (pattern, visibility).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package group
