// Package expiry checks that what has a lifetime keeps it: a committed offset, a transactional
// id, a producer's state, a record under retention, a tombstone.
//
// Each is an [Item] with two times, which its owner works out from what clients did and from
// the plan's settings. Before the first it must be there. After the second, the cluster's next
// periodic check must remove it. In between, either is right.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package expiry
