// Package compact is log compaction: it rewrites a log's sealed segments so that
// each key keeps only its latest record.
//
//	log start          first dirty offset           last stable offset
//	    ├──── clean ────────┼────────── dirty ────────────┼─── not cleanable ───
//
// A [Pass] first reads the dirty part into an [OffsetMap], which gives each key's
// latest offset. It then copies the log from its start, and a record filter leaves out
// what a later record supersedes or a transaction aborted. Records keep their offsets,
// so a compacted log has gaps. filter.go has the rules for tombstones, transaction
// markers and producers' last batches, where other systems have lost data.
//
// The package works on files alone. The log cleaner in package log chooses the
// segments, runs each step of a pass as a job, and swaps the results into the live log.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package compact
