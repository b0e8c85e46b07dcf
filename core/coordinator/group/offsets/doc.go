// Package offsets holds the committed offsets of one coordinator partition's
// groups, whichever protocol they speak.
//
// The store follows the committed log and nothing else. A commit changes it only
// when its record comes back from the log, the same way as when a new
// coordinator loads, so the two cannot differ.
//
// An offset written in a transaction is pending until the producer's marker
// arrives. Among the writes to one partition that count, the one latest in the
// log wins, whatever the order of the markers. Compaction keeps that same one.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package offsets
