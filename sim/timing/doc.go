// Package timing holds a cluster to its timeouts: neither early nor late.
//
// Under many faults at once, a node that is fenced too soon or a follower that is dropped too
// late loses no record, and cannot be told from bad luck. So at the end of a run the nodes
// are started again, on fast hardware and with a new topic. One fault then strikes, and each
// step of the cluster's answer must come within the times that the settings document.
//
// The checkers of packages replicas, elections and consensus go on watching. That is all that
// some of these faults need, such as an ISR change that is applied while its leader waits in vain.
//
//	timing.go     the cluster, its client, and how a step is timed
//	nodes.go      fencing, controller elections, controlled shutdown and preferred leaders
//	followers.go  ISR changes, stalled disks and throttles
//
// Like every package outside quipu/node, it is there to be read, not imported.
package timing
