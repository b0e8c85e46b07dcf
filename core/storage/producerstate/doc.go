// Package producerstate is what one partition remembers about those who write to it.
//
// A producer that hears no answer sends its batch again. To tell such a retry
// from a new batch, it numbers its records, and the partition remembers where
// its last five batches went: five, because a producer has at most that many in
// flight. An epoch fences an earlier life of the same producer.
//
// A transaction is a run of a producer's batches that a marker ends. Until the
// marker is committed, readers who want only committed records must stop at the
// run's first offset. If it says abort, the batches stay in the log, and readers
// are told which ones to skip.
//
// All of this follows from the batches' headers. A leader calls [State.Check]
// before it appends; leader, follower and recovery alike call [State.Apply]
// after. So a new leader knows what the old one knew, with no message between
// them. The package does no I/O and reads no clock.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package producerstate
