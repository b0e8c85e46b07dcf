// Package groupcmd is `quipu group`: list, describe, alter, reset and delete.
//
// Lag is worked out here, from what any broker tells: the committed offset, the
// ends of the partition, and the time of the first record that is still to be
// processed. Only the reason for the last rebalance is Quipu's own. It comes in
// a tagged field that other brokers leave out, and then so does the description.
// The same goes for the states of a share group's records (share.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package groupcmd
