// Package grouprecord has the keys of the records in __consumer_offsets, and the [Writer] that
// appends a shard's records in order.
//
// A group changes its membership in memory at once, writes the change here, and holds its
// reply until [Writer.WhenCommitted]. So the next request is validated against the newest
// state, nothing is ever rolled back, and no client sees a state that a failover could lose.
//
// Records reach the log strictly in the order written. One chunk is in flight at a time, and
// what is written meanwhile forms the next, so batches grow with load and need no timer. A
// chunk whose append fails is retried. A new coordinator therefore loads a prefix of what the
// old one wrote, cut between two calls of [Writer.Write]. Each protocol orders its writes so
// that any such prefix is a valid group, which is why a group may be larger than any batch.
//
// Each offset, group and member has a [Key] of its own, and gets a tombstone when it is
// deleted, so compaction leaves exactly the live state.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package grouprecord
