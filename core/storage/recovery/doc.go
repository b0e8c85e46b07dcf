// Package recovery rebuilds a log from its folder: at startup, after a failed write or
// fsync, and to truncate it. A truncation is a recovery that stops early, so there is
// one way to rebuild a log, and every failover exercises it.
//
// Recovery starts at the newest snapshot, and replays batches until one is bad or the
// files end. What that means depends on the recovery point, up to which the log is
// known to have been synced:
//
//	snapshot              recovery point
//	   ├───── synced ───────────┼───── perhaps not synced ─────
//	     a bad batch here         a bad batch here is a torn tail:
//	     is damage: the log       it is set aside with all that follows,
//	     refuses to open          and the log opens
//
// Kafka truncates in both cases. But a batch before the recovery point may have been
// acknowledged, and a replica that dropped it would look healthy and could be elected.
//
// cases.go has the whole table of cases and decisions. recovery.go:Run has the steps,
// and truncate.go carries out a cut.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package recovery
