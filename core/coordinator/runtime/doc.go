// Package runtime is the coordinator runtime: it runs a replicated state machine on each
// partition of an internal topic that this node leads.
//
// Consumer groups and transactions need state that survives a node. They keep it as records
// in a replicated topic, and the leader of a partition of that topic is the coordinator for
// the keys that hash to it. So a coordinator needs no election and no replication of its own:
// it fails over when its partition does.
//
// The state machine of one partition is a [Shard], and lasts for one leader epoch:
//
//	elected ─▶ wait until the high watermark ─▶ Replay the log ─▶ OnLoaded ─▶ serve ─▶ OnUnloaded
//	           reaches the epoch's start        (load.go)                     (context.go)
//
// Until it is loaded, requests get COORDINATOR_LOAD_IN_PROGRESS. From then on the shard appends
// through its [Log], and gets each batch back in Replay once it is below the high watermark.
//
// Kafka's CoordinatorRuntime replays a record as soon as it is written, and keeps snapshots to
// roll the state back if the write fails. Here Replay sees only committed batches, so what it
// builds is exactly what the next coordinator will load, and nothing is ever rolled back.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package runtime
