// Package quorum drives etcd's Raft: it gives every node the same records in the
// same order, and knows nothing of what they mean.
//
// # Who votes
//
// Raft is safe only while a voter remembers its votes and its entries. That
// memory is in a data folder, so a Raft id belongs to a folder and not to a node:
// an empty folder draws a new one. A [Seat] ties a Raft id to its node.
//
// There is no format step. Nodes greet the listed voters, and when every one of
// them answers that it belongs to no cluster, the lowest-numbered founds one and
// durably fixes the founders' seats. Any other folder is seated by the leader as
// a learner. If its node is a voter, whose last folder was lost, it takes over
// that vote once it has caught up.
//
// # Time
//
// The library draws election timeouts from a source that cannot be seeded. So
// only a leader is given its ticks, and election.go keeps the time for the rest.
// Ticks are counted and never made up for, so a machine that stood still does
// not blame the others for the silence.
//
// # The disk
//
// Raft runs with asynchronous storage: it marks the messages that must wait for
// a sync, and the others leave at once. Heartbeats are among the others, so a
// disk that is busy with records causes no election.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package quorum
