// Package grouprecord is how a group coordinator writes: what its records look like,
// and the order in which they become durable.
//
// Groups change their membership in memory at once, write the change here, and
// hold back the reply until the ledger has [Ledger.Settled]. So the next request
// is judged against the newest state, nothing is ever rolled back, and no client
// hears of a state that a failover could lose.
//
// Records reach the log strictly in the order written. One chunk is under way
// at a time, and what is written meanwhile forms the next, so load makes the
// batches and no timer does. A chunk that is refused is offered again. A new
// coordinator therefore finds a prefix of what the old one wrote, cut between
// two calls of [Ledger.Write]. Each protocol orders its writes so that any such
// prefix is a sound group, which is why a group may be larger than any batch.
//
// Every fact has a [Key] of its own, and a tombstone when it ends: compaction
// leaves exactly the live state.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package grouprecord
