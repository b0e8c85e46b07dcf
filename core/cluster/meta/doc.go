// Package meta is a node's membership of its cluster: its copy of the cluster's metadata, and its way of asking
// for changes. It is Quipu's counterpart of KRaft (KIP-500). The rest of core reaches the metadata through a
// [Manager]. The work is done by four packages beside this one, best read in this order:
//
//   - image: the metadata, the records that change it, and every rule of leader election.
//   - controller: what the Raft leader does by the clock, such as expiring broker sessions.
//   - quorum: the Raft group, from its bootstrap on.
//   - raftlog: Raft's storage.
//
// # The path of a request
//
// A [Manager] gives each request a sequence number and sends it to the controller, which proposes it without
// validating it (requests.go). Every node applies it, and keeps the result under that number. The sender finds the
// result in its own image (statemachine.go). So a result always comes after its effect is visible on this node,
// there is no response to lose, and the sender can retry freely: a number that has a result is skipped.
//
// # The lifecycle of a broker
//
// A starting node registers (KIP-631), which ends its previous incarnation at once and gives this one a new broker
// epoch. Until it has applied that record, its image may be of any age, and is not published. It then sends
// heartbeats. If its session expires, the controller fences it, and a node that finds itself fenced asks to be
// unfenced. A node that is told to stop first hands over what it leads, in a controlled shutdown. All of this is
// in lifecycle.go.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package meta
