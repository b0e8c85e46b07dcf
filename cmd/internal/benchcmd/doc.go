// Package benchcmd is `quipu bench`: it runs the workloads of package load on a
// cluster that is already up, and prints what they found.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package benchcmd
