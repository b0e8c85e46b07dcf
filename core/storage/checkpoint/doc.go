// Package checkpoint stores what has to be known of each log, and does not follow from
// its files: the log start offset, the high watermark, the recovery point and the first
// dirty offset. Kafka has a checkpoint file for each of those. Here one file has an
// [Entry] for every log, so that ten thousand logs cost one fsync.
//
//	logs/checkpoint, logs/checkpoint.copy   saved within seconds of a change
//	logs-checkpoint                         a third copy, outside logs/
//	recovery-points                         a slot for each log, written after each of its fsyncs
//
// The last two outlive logs/, so a node can tell when that folder was removed or
// replaced by an older copy. [Load] merges all four into the most that each log must hold.
//
// The functions here do I/O, and belong in a job. Package log decides when to call them.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package checkpoint
