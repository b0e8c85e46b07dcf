// Package recovery rebuilds a log from its folder: at startup, after a failed write or
// fsync, and to truncate it. A truncation is a recovery that stops early, so there is
// one way to rebuild a log, and every failover exercises it. At startup it does the
// work of Kafka's LogLoader.
//
// Recovery starts at the newest snapshot, and replays batches until one is bad or the
// files end. What that means depends on the recovery point, up to which the log is
// known to have been synced:
//
//	snapshot              recovery point
//	   ├───── synced ───────────┼───── perhaps not synced ─────
//	     a bad batch here         a bad batch here is a torn tail:
//	     is damage: the log       it is truncated with all that follows,
//	     refuses to open          and the log opens
//
// At startup the tail is first copied to logs/set-aside, since the last fsync before a power cut
// may have left no recovery point. What this process's own failed write left is only truncated.
//
// Kafka truncates in both cases. But a batch before the recovery point may have been
// acknowledged, and a replica that dropped it would look healthy and could be elected.
//
// cases.go has the whole table of cases and decisions. recovery.go:Run has the steps,
// and truncate.go carries out a cut.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package recovery
