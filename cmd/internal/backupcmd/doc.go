// Package backupcmd is `quipu backup`, with list, verify and prune, and `quipu restore`.
//
// Both are clients. Package transfer reads and writes the cluster, and package backup the store.
//
//	save.go       a backup, in rounds: what the cluster has, where its partitions end, and the records up to there
//	continuity.go whether a partition's saved records can be added to, or it has to be saved anew
//	catalog.go    the cluster's description, to and from its stored form
//	selection.go  which topics a restore takes, and from which backups
//	restore.go    a restore's steps
//	refill.go     its records; groups.go and cluster.go have the rest
//	retention.go  what it does about records that are past their retention
//
// Neither keeps any state of its own. A backup goes on from the newest manifest. A restore goes on from the
// target, whose topics say where they end and which backup they come from.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package backupcmd
