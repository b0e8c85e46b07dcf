// Package quorum drives etcd's Raft: it gives every node the same records in the same order, and knows nothing of
// what they mean. It stands where KIP-595 does in Kafka. Raft's learners are KRaft's observers, and its terms
// KRaft's epochs. Start with driver.go.
//
// # Who votes
//
// Raft is safe only while a voter keeps its votes and its entries. Those are in a data folder, so a Raft id belongs
// to a folder and not to a node: an empty folder draws a new one. A [ReplicaKey] ties a Raft id to its node, as a
// directory id does in KIP-853.
//
// There is no format step. Nodes send join requests to the listed voters. When every voter responds that it belongs
// to no cluster, the lowest-numbered founds one, and stores their replica keys as the initial voters (bootstrap.go).
// The leader adds any other folder as a learner. If its node is a voter whose previous folder was lost, it is promoted
// in that one's place once it has caught up (membership.go).
//
// From then on the state machine says which nodes are meant to vote, and the leader changes Raft's members to match,
// one at a time. --voters is then only where to look: nodes tell each other of later voters in their join
// requests, and the leader dials every node, so one finds its cluster even if all that it lists are gone (voters.go).
//
// # Without a majority
//
// An operator can make one copy of the log the only voter (solevoter.go). After `quipu recover` that is a new Raft
// group, with the old cluster id. It exchanges no message with the old group, whose members stop for good when they
// meet it (recovery.go).
//
// # Time
//
// The library draws election timeouts from a source that cannot be seeded. So only a leader is given its ticks, and
// election.go has the election timer of the others. Missed ticks are never made up for, so a process that was paused
// does not conclude that the others have gone silent.
//
// # The disk
//
// Raft runs with asynchronous storage: it holds back only the messages that must wait for an fsync. Heartbeats need
// not, so a disk that is busy with records causes no election.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package quorum
