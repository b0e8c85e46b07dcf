// Package delivery makes a consumer's decisions: what to process next, when to retry, which
// record becomes a dead letter, and what to commit. It does no I/O. A driver tells a [Machine]
// what has happened and asks it for the next [Step]; quipu/node/worker is one driver, and the
// simulator is another.
//
// # The three delivery guarantees
//
// Records are processed in runs, each in one partition. What a run leaves, which is progress,
// output records and dead letters, is saved by a [Commit]. The modes differ only in how the
// two are ordered:
//
//   - at most once: the offset is committed first, which claims the records, and a run follows.
//   - at least once: a run comes first. Its commit writes the outputs, then the offset.
//   - exactly once: the same, but the driver writes both in one transaction.
//
// No transaction is open while a handler runs or a retry waits.
//
// # A record that kills the process
//
// Such a record leaves no error to count, so the evidence must be stored before it runs. Doing
// that for every record would be slow. Instead each commit takes a lease: it notes, beside the
// offset, how far the worker may go before the next commit. That one goes out while the lease
// still has room, so nothing waits for it. A worker that stops cleanly gives the lease back.
//
// A successor that finds a lease knows that a process died, and within which records. It runs
// those, up to a limit, in isolation: one at a time in the whole process, each after a commit
// that announces the attempt. If it dies again, its own successor knows on which record.
// Enough deaths in a row make that record a dead letter.
//
// # Replays
//
// A replay copies a dead letter to a partition that only its own group reads, which the machine
// treats like any other: see [Machine.AssignReplays]. Whoever replays keeps a [Progress], and
// stores it in the transaction that writes the copies. So each letter is copied once, and each
// copy is then processed as the mode promises.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package delivery
