// Package consumer is the consumer rebalance protocol of KIP-848, in which the coordinator
// assigns partitions and no member waits for the whole group.
//
// Three epochs follow each other. The group epoch rises when members, subscriptions or topics
// change. The assignment epoch catches up when the assignor has computed a new target
// assignment (target.go). Each member epoch then catches up by reconciliation, one heartbeat
// at a time (heartbeat.go, reconcile.go):
//
//  1. The member is told to revoke the partitions that its target lacks, and keeps its old
//     epoch. Kafka calls this state UNREVOKED_PARTITIONS.
//  2. When it reports that it has revoked them, they are free, and it moves to the
//     assignment epoch.
//  3. It is given each partition of its target as soon as the last owner has revoked it.
//     Until it has them all, Kafka calls its state UNRELEASED_PARTITIONS.
//
// So a partition has at most one owner at any moment, and a member that loses nothing never
// stops working.
//
// Each step is one record, written after the revocation that allowed it, so no prefix of the
// log shows two owners. Unlike in Kafka, the target assignment is not stored. A new coordinator
// computes it from the current assignments, and since the assignors are sticky, a stable group
// gets its own assignment back, at the same epoch.
//
// The first member of this protocol upgrades a classic group, and the last to leave downgrades
// it (migrate.go). Meanwhile the classic members reconcile through their own requests
// (classic.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package consumer
