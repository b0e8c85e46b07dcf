// Package catalog is all that groups need to know of the cluster: which topics
// exist, and how many partitions each has.
//
// The cluster's metadata changes at every election, but a group cares only when
// a topic comes, grows or goes. The catalog counts those changes alone, so a
// heartbeat learns that there is nothing to do by comparing two numbers.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package catalog
