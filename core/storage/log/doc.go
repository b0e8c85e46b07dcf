// Package log is the live log of each partition, and the log manager that holds all of
// a node's logs. It appends batches, finds them again, syncs them, and deletes or
// compacts them when they are old. It knows nothing of replicas: its owner tells it the
// high watermark.
//
// This package owns what is in memory, and decides when things happen. What happens to
// the files is in its siblings, none of which imports it:
//
//	segment      segments, indexes and snapshots
//	logstate     leader epochs and producer state, as they follow from the batches
//	checkpoint   the offsets that do not follow from the batches
//	wal          the write-ahead log, by which one fsync serves all logs
//	recovery     rebuilding a log from its folder, and truncating it
//	compact      one pass of compaction
//	offline      dump, verify and repair
//
// Read offsets.go first, for a log's offsets and their order. Then follow a batch:
//
//	writer.go   AppendAsLeader gives it offsets, on the loop and in constant time.
//	            One job then writes all that a turn of the loop appended.
//	frames.go   A small write is copied to the node's write-ahead log, whose fsync raises the recovery point.
//	syncer.go   For a large one, a job fsyncs the segment. Later it does so for the small ones too.
//	reader.go   Read finds it again, as a section of a file that goes to a socket unread.
//
// Each job takes whatever piled up while the one before it ran, so load turns into
// batching without any timer.
//
// Writes, fsyncs, reads, retention and compaction run side by side. Recovery, truncation
// and deletion wait until those have finished, and have the folder to themselves (lifecycle.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package log
