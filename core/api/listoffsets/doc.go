// Package listoffsets serves the APIs that are about offsets in a log: ListOffsets,
// for the earliest, the latest, or the first at a timestamp; OffsetForLeaderEpoch,
// with which a consumer finds out whether records that it has read were truncated
// (KIP-320); and DeleteRecords, which advances the log start offset (KIP-107).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package listoffsets
