// Package producerstate is what one partition remembers of its idempotent and
// transactional producers (KIP-98), as Kafka's ProducerStateManager does.
//
// A producer that gets no response sends its batch again. So that a retry can be told from
// a new batch, it gives its records sequence numbers, and the partition remembers the
// sequence numbers and offsets of its last five batches: five, because a producer has at
// most that many in flight. [State.CheckBatch] has the table of cases.
//
// A transaction is a run of a producer's batches that a marker ends. Until the marker is
// below the high watermark, read_committed consumers must stop at the run's first offset:
// that is the last stable offset. If the marker says abort, the batches stay in the log,
// and consumers are told which ones to skip.
//
// All of this follows from the batches' headers. A leader calls [State.CheckBatch]
// before it appends; leader, follower and recovery alike call [State.Apply] after. So a
// new leader knows what the old one knew, with no message between them. The package
// does no I/O and reads no clock.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package producerstate
