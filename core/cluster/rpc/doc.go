// Package rpc is request and response between nodes, over the links of package peer.
// It carries transaction markers, the verification of transactional writes, and the
// queries behind the console and the metrics.
//
// Each user has a [peer.Channel] and one pair of message types, and makes an [Endpoint]
// for them on every node. The endpoint is both client and server. A call to its own node
// takes the same path without a link, so no user needs a second one.
//
// Every call ends once, with a response or an error. An error is an unknown outcome:
// the other node may have served the request, or may yet do so. What happens when a
// connection is lost is the one choice that a user makes: see [Mode].
//
// Raft and replication do not come this way. Their messages are streams, and a node
// that asks the controller for a change finds the result in its own metadata.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package rpc
