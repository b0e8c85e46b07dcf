// Package divergence finds where two logs of one partition diverge, from their leader epochs alone.
//
// Each leader epoch has one writer. So two logs that have the same epoch at the same
// offset are the same up to that offset, and no record has to be compared (KIP-101).
//
//	offset    0  1  2  3  4
//	leader    1  1  1  3  3    the epoch of each record
//	follower  1  1  2  2
//
// The follower fetches from offset 4, and names its last epoch, 2. The leader has no such epoch.
// It answers with the diverging epoch, the largest that it has below that: epoch 1, which ends at
// offset 3 ([Find]). The follower's own epoch 1 ends sooner, so it truncates to offset 2
// ([TruncationOffset]) and fetches again. That repeats until the leader finds no divergence.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package divergence
