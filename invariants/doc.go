// Package invariants holds the checkers that judge a run, one package for each
// job. A checker takes plain data and returns the first promise that was broken,
// as a [Violation]. docs/guarantees.md lists the promises.
//
// Most checkers look at a cluster from the outside, as Jepsen does. Their input
// is a history: every operation of the clients, with its call time, its return
// time and its result.
//
//	history       one partition: no lost, duplicated or reordered write; linearizability
//	groups        consumer groups: one owner for a partition, fencing, committed offsets
//	transactions  atomicity, read_committed, the bank workload, exactly-once processing
//	workers       retries, dead letters and their replay
//	queues        share groups: locks, order by key, delays and dead letters
//	quotas        byte rates and throttle times
//	copies        an imported partition, against its source
//	access        passwords and ACLs
//	sessions      tokens and re-authentication
//	expiry        what has a lifetime goes neither early nor late
//	errorcodes    each response carries only error codes that real clients expect
//
// Others look at it from the inside, which only the simulator can:
//
//	replicas      what each node believes, against the bytes on every disk
//	answers       what clients are told under faults, against the node and the committed log
//	consensus     Raft's messages, against what each Raft log has synced
//	coordinators  each group and transaction answer, against what the coordinator's log has committed
//	elections     each change of the metadata, against the documented rules
//	liveness      when a partition must take writes although faults go on
//
// Package terms gives them the settings that the promises depend on, from the plan and the
// documented defaults. Package linearize runs porcupine for them, and package disklog parses segment files.
//
// The checkers import nothing from the broker but its types for numbers. A checker
// that shared the broker's arithmetic would share its mistakes. For the same
// reason each checker has tests that feed it a wrong run, and see it fail.
//
// A history may come from the simulator or from real processes. Its times need
// only be from one clock.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package invariants
