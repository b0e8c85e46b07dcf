// Package sharefetch serves ShareFetch and ShareAcknowledge (KIP-932), with which the members of a
// share group get records from a partition's leader, and say what has become of them.
//
// Each member has one share session with each node (session.go), which lasts as long as its connection. When
// it closes, all that the member holds is released. A request goes through these steps:
//
//  1. Its acknowledgements are applied, and it waits until they are committed (acknowledge.go).
//  2. A fetch then acquires records, or waits for some (fetch.go). It does not acquire before: the locks
//     would be held for the time of a commit, and under order by key the next records are not free until then.
//  3. The response has the acquired ranges, beside whole batches that go straight from their files (encode.go).
//
// The records' states are in core/share, and who is a member is up to the group's coordinator.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package sharefetch
