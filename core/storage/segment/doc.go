// Package segment is the files of one partition: segments, their indexes, and
// the snapshots between them. It decides nothing about when they are written.
//
//	N.log        record batches from offset N on, exactly as they were on the wire
//	N.index      where in N.log an offset or a timestamp lies
//	N.snapshot   the log's state at offset N (package logstate)
//
// The batches are the truth. An index can be rebuilt from them, and so can any
// snapshot but the oldest. An index or snapshot is written only after the batches
// that it covers are synced, so its presence also proves that they were.
//
// Kafka keeps an offset index and a time index, and maps both into memory. Here one
// [IndexEntry] serves as both, since offset, position and largest timestamp all
// only rise. Nothing is mapped, since a page fault would block the event loop.
//
// Some types do I/O, and belong in a job: [Dir] is a partition's folder, a
// [Scanner] reads a segment's batches, and a [Replacement] swaps segments for a
// rewritten one. The others are memory, and belong on the loop: a [Segment] is what
// the live log knows of a file, and the [Cache] bounds how many are open.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package segment
