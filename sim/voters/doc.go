// Package voters plays an operator's runbooks for the quorum, each on a cluster of its own: growing one voter to
// three and then losing one for good, and recovering from a minority.
//
// These need what the faults of a plan never do: a node that does not come back, flags that differ between nodes,
// and the loss of a majority. Promotions and demotions under a plan's own faults, with every checker watching,
// are the work of a client in package workload.
//
// One task is the operator, and knows what the cluster has acknowledged and given out. The nodes are killed, lose
// power, pause and are cut off from each other while it works.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package voters
