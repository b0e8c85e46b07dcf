// Package txncmd is `quipu txn`: list, describe and abort.
//
// A transaction is known in two places. Its coordinator has its id, its state and
// its partitions, and each partition has the offset at which it begins there. The
// commands put the two together. Where a partition has an open transaction that
// no coordinator knows, it hangs: nothing will end it but an operator.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package txncmd
