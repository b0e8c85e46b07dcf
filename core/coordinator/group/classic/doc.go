// Package classic is the classic rebalance protocol, in which one member computes the
// assignment and the coordinator only collects the members and passes it on.
//
//	Empty ──join──▶ PreparingRebalance ──all have joined──▶ CompletingRebalance
//	  ▲                 │      ▲                                   │
//	  └──none are left──┘      └──join, leave, timeout── Stable ◀──┘ the leader's SyncGroup
//
// A rebalance has two phases. In the join phase (join.go) the coordinator holds each JoinGroup
// until all members have sent one. Then it starts a new generation, and tells one member, the
// group's leader, what all have subscribed to. In the sync phase (rebalance.go) it holds each
// SyncGroup until the leader's brings the assignments. A request that names an old generation
// is rejected, which fences a member that missed a rebalance.
//
// Subscriptions and assignments are opaque here: consumers put topics and partitions in them,
// and Kafka Connect its tasks. So eager and cooperative rebalancing (KIP-429) look the same to
// the coordinator. A cooperative member just keeps its partitions, and rejoins a second time
// after it has revoked some.
//
// A static member (KIP-345) has an instance id that survives its restarts. When it comes back
// it takes over its assignment under a new member id, with no rebalance, and whoever still
// uses the old id is fenced.
//
// Writes are ordered so that every prefix of the log is a valid group. The group metadata that
// starts a rebalance comes before the changes to members that caused it, and the one that says
// Stable comes after the last assignment.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package classic
