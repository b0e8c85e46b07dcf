// Package sim runs whole clusters of real brokers inside a [world.World], harms
// them, and has the checkers of package invariants watch.
//
// A seed expands into a [Plan] (generate.go): the cluster's shape, its settings,
// the clients' work and a list of faults, all plain data that can be saved, read
// and edited. Each seed has a focus (focus.go), turns whole kinds of fault on or
// off and picks extreme settings, since a run that has a little of everything
// seldom has enough of any one thing. Faults come in episodes (styles.go).
// A [Fault] names its victim by role ("the leader of partition 2") and
// may wait for a marked situation in core ("a leader proposes a larger ISR"), so
// a plan keeps its meaning when the timing shifts.
//
// [Run] plays a plan in three phases (run.go):
//
//  1. Clients work while faults strike (inject.go). Damage is held within what
//     the cluster promises to survive, and goes right up to that edge.
//  2. In some runs, all but a few nodes are healed, and the partitions must take
//     writes (liveness.go). Then everything is. The clients must finish, and the
//     replicas converge, within [SettleTime].
//  3. The clients' histories are checked, every node must stop cleanly, and the
//     offline tools are tried on what it leaves (verify.go).
//
// After each turn of each broker's loop, its beliefs are compared with the bytes
// on all disks (watch.go), so a run ends at the event that breaks a promise and
// not at the read that would have shown it.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package sim
