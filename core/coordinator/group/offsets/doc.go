// Package offsets holds the committed offsets of one shard's groups, whichever protocol they use.
//
// The store changes only when a record is replayed, once it is below the high watermark. That
// is also how a new coordinator loads it, so the two cannot differ.
//
// An offset written in a transaction is pending until the producer's marker is replayed. Among
// the writes to one partition that are not aborted, the latest in the log wins, whatever the
// order of the markers. Compaction keeps that same one.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package offsets
