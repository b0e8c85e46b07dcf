// Package listoffsets serves the APIs that are about places in a log: ListOffsets,
// for its ends and for the offset at a time; OffsetForLeaderEpoch, with which a
// consumer finds out whether it has read records that an election undid; and
// DeleteRecords, which moves its start.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package listoffsets
