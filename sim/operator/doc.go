// Package operator judges what a node tells its operator, and what it holds on to.
//
// The figures behind /metrics and the console are worked out from state that the other checkers
// compare with the disks. So they are judged against that state, in the same turn of the node's loop.
// Records that one node reads for another's console are judged against the leader's files.
package operator
