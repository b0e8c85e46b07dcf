// Package assign has the server-side assignors of KIP-848, which compute a consumer group's
// target assignment. They are pure functions: they know nothing of epochs, or of how
// reconciliation moves a partition from one owner to the next.
//
// Both work on pools. A pool is the topics that have exactly the same subscribers, so any of
// its partitions can go to any of its members. In the usual group, where all subscribe alike,
// there is one pool, and the work grows with members plus partitions, not with their product.
//
// Both leave their own result unchanged when given it as the previous one. A new coordinator
// relies on that to take over without a rebalance.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package assign
