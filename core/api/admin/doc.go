// Package admin answers the requests that describe and change the cluster: its
// nodes, its topics, their settings, and where their replicas and the coordinators
// are. It keeps no state that matters. It reads the node's image of the metadata,
// and asks package meta for changes.
//
// Any node takes any of these requests, whichever is the controller. A request
// that changes something goes through three steps:
//
//  1. The node catches up with the controller. A topic's name is then looked up
//     in an image that has every change acknowledged so far, through any node.
//  2. Each item of the request is checked and proposed on its own, and has an
//     error code of its own. Only what the metadata's apply says is final, since
//     another change may get in between.
//  3. The reply leaves when the changes are applied on this node, so the same
//     client's next request sees them.
//
// Descriptions come from the local image, and go on working with no controller.
// The list of reassignments and the state of the quorum are the exceptions.
//
// The coordinators keep their state in two internal topics, and find a key's
// partition by the number of partitions. So clients may tune those topics, but
// not make, delete or grow them, nor change what becomes of their records.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package admin
