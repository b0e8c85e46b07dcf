// Package fault injects a plan's faults into a cluster, and stands in for the
// people and programs around it: the supervisor that restarts a process, and the
// operator who does what a node's error message asks.
//
// An [Injector] waits for each fault's time and mark, resolves its roles to hosts
// (injector.go), and applies it to a process (process.go), the network
// (network.go), a running node's disk (disk.go) or a stopped node's data folder
// (datadir.go, raftlog.go).
//
// Faults stay within what the cluster promises to survive, and go right up to that
// edge. One that would destroy the last whole copy of a partition, or the Raft
// logs of a majority of the voters, is skipped. Without that, a lost record could
// not be told from a bug. The checker is told of all damage that is done.
//
// Since the injector alone starts and ends processes, it also judges each exit
// (supervisor.go): a node may exit only when it is told to, or with a cause.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package fault
