// Package classic is Kafka's first group protocol, in which the members divide
// the work themselves and the coordinator only runs the meeting.
//
//	Empty ──join──▶ PreparingRebalance ──all have joined──▶ CompletingRebalance
//	  ▲                 │      ▲                                   │
//	  └──none are left──┘      └──join, leave, silence── Stable ◀──┘ the leader's SyncGroup
//
// Each meeting ends in a new generation. One member, the leader, is told what
// all the others want, and sends back an assignment for each. Both are opaque
// here: consumers put topics and partitions in them, Kafka Connect its tasks. A
// request that names an old generation is refused, which fences a member that
// slept through a rebalance.
//
// A static member has an instance id that survives its restarts. When it comes
// back it takes over its old place under a new member id, with no rebalance,
// and whoever still uses the old id is fenced.
//
// The order of writes makes every prefix sound. The header that opens a
// rebalance comes before the changes to members that caused it, and the header
// that says Stable comes after the last assignment.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package classic
