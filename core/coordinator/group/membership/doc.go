// Package membership is what the classic and the consumer protocol have in common: the
// interface through which a shard sees either kind of group, the stored group metadata, and
// the timer behind session and rebalance timeouts.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package membership
