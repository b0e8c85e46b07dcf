// Package runtime makes a coordinator out of a partition.
//
// Consumer groups and transactions need state that survives a node. They keep it
// as records in a replicated topic, and whichever node leads a partition of that
// topic is the coordinator for the keys that hash to it. So a coordinator needs no
// election and no replication of its own: it fails over when its partition does.
//
// A coordinator is a [Machine]. Its durable state changes only in Apply, which is
// given each committed batch in order: first those in the log, then those that the
// machine itself appends. It therefore holds exactly what its successor will load.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package runtime
