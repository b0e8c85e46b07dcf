// Package consumer is the group protocol of KIP-848, in which the coordinator
// assigns partitions and no member waits for the whole group.
//
// Three numbers chase each other. The group epoch rises when members,
// subscriptions or topics change. The assignment epoch catches up when a new
// target has been computed for every member. Each member's epoch then catches up
// by itself, heartbeat by heartbeat:
//
//  1. It is told to give up what its target lacks, and keeps its old epoch.
//  2. When it reports that it has, those partitions are free and it moves to
//     the assignment epoch.
//  3. It is given each partition of its target as soon as that is free.
//
// So a partition has at most one holder at any moment, and a member that loses
// nothing never stops working.
//
// Each step is one record, written after the release that allowed it, so no
// prefix of the log shows two holders. Targets are not stored. A new coordinator
// computes them from what the members hold, and a settled group gets its own
// assignment back, at the same epoch.
//
// The first member of this protocol turns a classic group into one of these, and
// the last to go turns it back. Meanwhile the classic members take the same steps
// through their own requests.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package consumer
