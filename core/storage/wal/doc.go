// Package wal is a node's write-ahead log, by which one fsync serves all partitions.
//
// A small append is written to its segment, but that file is not synced. A copy of it, a
// [Frame], goes to the write-ahead log. All the frames that come during one fsync make up
// the next block, which is written and synced as one. So a node has one such fsync under
// way, however many partitions and producers it has. BookKeeper's journal does the same.
//
// A frame says "these bytes belong at this position of this segment". Replay writes them
// there again, and package recovery then reads the segments as if they had been synced.
// The rejected design was to store records here alone and move them later, which
// would have given readers two places to look in.
//
// The file is a ring. It grows to its capacity once, and is then written over, so an
// fsync changes no metadata. A place in it is a log sequence number (LSN): the count of
// bytes before it over all laps.
//
//	     Start                      synced        end          Start + capacity
//	───────┼── blocks with live frames ──┼─ next ──┼──── free ────────┼───
//
// A frame is live until its segment has been synced, or its log given up. The logs'
// checkpoint stores a [State], which says where each partition's live frames begin.
// Replay skips all others, and a log saves that checkpoint before it truncates,
// compacts or deletes anything. So no frame is ever replayed over other bytes.
//
// The write-ahead log is never needed for progress. When it is full, or after an error,
// [Log.HasRoom] says no, and each log syncs its own segment.
//
//	format.go       the bytes
//	header.go       which file this is, and whether it may be started anew
//	log.go          appending, group commit and reuse, on the loop
//	commitdelay.go  when a block waits for more frames
//	scan.go         reading it at startup, and telling a torn end from a loss
//	replay.go       writing frames to their segments
//	overlay.go      showing the offline tools the segments as replay would leave them
//
// Like every package outside quipu/node, it is there to be read, not imported.
package wal
