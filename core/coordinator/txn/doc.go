// Package txn makes writes to many partitions count together or not at all.
//
// It is two-phase commit in which nobody votes. A producer's records go straight
// into their partitions, flagged as transactional. The coordinator of its
// transactional id only keeps the list of those partitions, in a journal. To end
// the transaction it writes the decision there, and from that moment the outcome
// is fixed: it, or whichever node succeeds it, sends a marker to every partition
// on the list until each has committed one.
//
//	           add               end                 markers are in
//	Empty ───────────▶ Ongoing ───────▶ PrepareCommit ─────────────▶ CompleteCommit
//	  ▲                 ▲   │                                           │
//	 init               │   └─────────▶ PrepareAbort ──▶ CompleteAbort  │
//	                    │   end, timeout, init                │         │
//	                    └─────────────────────────────────────┴─────────┘ add
//
// The hard part is that messages arrive late. Four things keep a late one harmless:
//
//   - A new producer of an id gets a higher epoch, and so does, under transaction
//     version 2, each new transaction. What carries an older one is refused (status.go).
//   - A write that would open a transaction in a partition is first checked with
//     the coordinator, and checked again if a marker came meanwhile (admit.go).
//   - A marker is written only by the leader that it was meant for, and never
//     after a later coordinator's (marker.go).
//   - Of two connections from one node, only the newer is heard (courier.go).
//
// A request that comes while markers are on their way waits for them, where Kafka
// has the client back off (entry.go). So no commit waits for a timer.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package txn
