// Package replica keeps a partition's promise: a record that was acknowledged
// with acks=all is on every replica that could ever be elected.
//
// The controller names one replica the [Leader], for one leader epoch, and lists
// the in-sync replicas, the ISR. From there:
//
//  1. The leader appends a batch to its log, stamped with its epoch (leader.go).
//  2. Each follower asks for what comes after its own last batch (follower.go).
//     That fetch also tells the leader how much the follower has synced.
//  3. The high watermark is the least of that in the ISR (watermark.go). Records
//     below it are committed: producers are answered, and consumers may read.
//  4. A follower that lags would hold everyone up, so the leader asks the
//     controller to take it out of the ISR, and later to put it back (isr.go).
//  5. After an election, a follower may have a tail that the new leader never
//     got. Its fetch names its last epoch, the leader sees where the two logs
//     part, and the follower cuts there (fetch.go).
//
// A fetch has no time limit. It stays with the leader until there is something
// to say, so an idle partition sends nothing. Nor is a fetch ever refused: one
// that names another epoch than the leader's just waits, since whichever node is
// behind will soon apply the metadata that the other has. All fetches between
// two nodes share a link, which is a source at the follower's end (source.go)
// and a feed at the leader's (feed.go).
//
// Fetches and replies also carry what retention and compaction need: the log's
// start, and how far every replica has been cleaned (cleaning.go).
//
// A replica that a move adds is a follower like any other, which happens to start
// empty. It may be slowed, but only while no write waits for it (throttle.go).
//
// The [Set] holds a node's replicas, and gives each its role from the metadata.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package replica
