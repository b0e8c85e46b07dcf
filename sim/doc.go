// Package sim runs whole clusters of real brokers in a simulated world, injects
// faults, and has the checkers of package invariants judge what happens.
//
// [Run] takes a plan through its phases (run.go):
//
//  1. Clients work while faults are injected.
//  2. In some runs, all but a few nodes are healed, and the partitions must take
//     writes (liveness.go).
//  3. Everything is healed. The clients must finish, and the replicas converge,
//     within [SettleTime].
//  4. The clients' histories are checked, and some clusters grow old or large (aging.go).
//  5. Every node must shut down cleanly, and the offline tools are tried on what it leaves (offline.go).
//
// [Campaign] runs many seeds, and [Safeguards] lists the seeds that show why each
// of core's rules is needed. The parts are packages of their own, from the bottom up:
//
//	world     virtual time, machines and coroutines; knows nothing of brokers
//	cluster   builds a cluster of real brokers in a world
//	client    a Kafka client for a world
//	workload  what the clients do, and the histories that they keep
//	plan      all that decides a run: its data, its file, and how a seed generates it
//	report    draws a run as a web page
//	watch     shows the checkers each broker after every turn
//	fault     injects faults, and restarts nodes
//	aging     takes a cluster through days, to many partitions and to the ends of its counters
//	timing    times a quiet cluster's answer to one fault
//
// Three more build on those: shrink reduces a failing plan, learn plays the
// lessons, and rig is for scripted tests.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package sim
