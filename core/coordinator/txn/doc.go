// Package txn is the transaction coordinator (KIP-98, KIP-890). It makes writes to many
// partitions count together or not at all.
//
// It is two-phase commit in which nobody votes. A producer's records go straight
// into their partitions, flagged as transactional. The coordinator of its
// transactional id only keeps the list of those partitions, in the transaction log,
// __transaction_state. To end the transaction it writes the decision there, and from
// that moment the outcome is fixed: it, or whichever node succeeds it, sends a marker
// to every partition on the list until each has one below its high watermark.
//
//	           add               end                 markers are in
//	Empty ───────────▶ Ongoing ───────▶ PrepareCommit ─────────────▶ CompleteCommit
//	  ▲                 ▲   │                                           │
//	 init               │   └─────────▶ PrepareAbort ──▶ CompleteAbort  │
//	                    │   end, timeout, init                │         │
//	                    └─────────────────────────────────────┴─────────┘ add
//
// A node has two roles. As a [Coordinator] it serves the transactional ids whose
// partition of the transaction log it leads. A request passes through:
//
//	coordinator.go    the handlers of Kafka's APIs
//	shard.go          one partition of the transaction log: loading, limits, expiry
//	entry.go          one transactional id: its queue, its one write in flight, its timers
//	state.go          the state machine, without I/O, and its invariants
//	records.go        what is stored
//	markersender.go   sends the markers until every partition has one
//
// As a [Participant] it leads partitions that transactions write to: it verifies those
// writes with the coordinator (verify.go), and appends markers (marker.go).
//
// The hard part is that messages arrive late. Four things keep a late one harmless:
//
//   - A new producer of an id gets a higher epoch, and so does, under transaction
//     version 2, each new transaction. What carries an older one is fenced (state.go).
//   - A write that would open a transaction in a partition is first verified with
//     the coordinator, and verified again if a marker came meanwhile (verify.go).
//   - A marker is written only by the leader that it was meant for, and never
//     after a later coordinator's (marker.go).
//   - A node never serves a peer's request after a later one from that peer (peers.go).
//
// A request that comes while markers are on their way waits for them (entry.go). Kafka
// answers CONCURRENT_TRANSACTIONS there, and has the client back off.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package txn
