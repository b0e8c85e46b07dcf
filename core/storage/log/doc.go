// Package log keeps partitions on disk: it appends batches, finds them again,
// recovers them after a crash, and deletes or compacts them when they are old.
// It knows nothing of replicas. Its owner tells it what is committed.
//
// A [Log] is a folder of segments, each a file of batches exactly as they were
// on the wire. Only the last one grows. A log has three ends:
//
//	start      committed    synced      written     assigned
//	  ├────────────┼───────────┼───────────┼───────────┤
//	                 safe from   safe from    has its
//	                 power loss  a crash      offsets
//
// (Under write.caching, committed may lie past synced.) An append moves only the last,
// on the loop, in constant time. One job then writes all that a turn appended,
// and another syncs all that has been written: at once, or under write.caching later.
// Each takes whatever piled up while the one before it ran, so load turns into
// batching without any timer.
//
// The batches are the truth, and most other files can be made again from them.
// An index says where in a segment an offset or a time lies. A snapshot holds
// what the batches before a segment add up to: producers, transactions and
// leader epochs. It is written only when those batches are synced, so it is also
// proof that they were. What does not follow from the batches, such as the log's
// start and how far it is synced, is in one checkpoint for the whole [Store]. Each
// sync is also noted at once, as the log's recovery point (points.go). Both are kept
// outside the folder of all logs too, as evidence of what that must hold (evidence.go).
//
// Recovery starts at the newest snapshot and reads on until something is wrong.
// Past the recovery point that is a torn tail, and is set aside (aside.go). Before it,
// it is [Damage], and the log refuses to open. A truncation is a recovery that
// stops early, so there is one way to rebuild a log, and every failover exercises it.
//
// Writes, syncs, reads and cleaning run side by side. Whatever rebuilds or
// removes a log waits until they have all finished, and has the folder to itself.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package log
