// Package meta is a node's membership of its cluster: its copy of the cluster's
// state, and its way of asking for changes. The rest of core imports only this
// package. The work is done by four below it, best read in this order:
//
//   - image: the state, the records that change it, and every rule of election.
//   - controller: the clocks that the Raft leader keeps on the other nodes.
//   - quorum: the Raft group, from its founding on.
//   - raftlog: Raft's file.
//
// # A request's way
//
// A [Member] numbers each request and sends it to the controller, which puts it
// in the log unread. Every node applies it, and keeps the result under that
// number. The sender finds the result in its own image. So an answer always
// comes after its effect is visible on this node, there is no reply to lose, and
// the sender can repeat itself freely: a number that has a result is skipped.
//
// # A node's life
//
// A starting node registers, which ends its last run at once and gives this one
// a new broker epoch. Until it has applied that record, its image may be of any
// age, and it shows it to nobody. It then sends heartbeats. If the controller
// misses them it fences the node, and a node that finds itself fenced asks to
// come back. A node that is told to stop first hands over what it leads.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package meta
