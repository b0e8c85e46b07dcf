// Package importer serves imports: Produce requests whose batches name their own offsets. Package imports has the protocol.
//
// A topic takes them while its quipu.import.state is set. For each partition of a request:
//
//  1. Off the loop, [Prepare] checks the chunk, and every uncompressed batch down to its last record.
//  2. Jobs check the compressed ones, once the sender is known to be allowed.
//  3. If the log ends where the chunk begins, the batches are appended. From there on they are
//     replicated, synced and recovered like any others.
//  4. When all of the log is committed, its start is raised to the source's.
//  5. The answer says where the log ends.
//
// The topic's limits on producers do not apply: the source has taken these records, and a copy that lacked some would be none.
//
// The rest of the importing state is a line each elsewhere: [replica.Leader.Append] refuses producers, the transaction
// coordinator's markers are dropped, and the log's retention and compaction wait. fence.go is for groups' offsets.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package importer
