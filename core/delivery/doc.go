// Package delivery makes a consumer's decisions: what to process next, when to
// try again, whom to blame, and what to commit. It does nothing itself. A driver
// tells a [Machine] what has happened and asks it for the next [Step];
// quipu/node/worker is one driver, and the simulator is another.
//
// # Three modes, one shape
//
// Records are processed in runs, each in one partition. What a run leaves, which
// is progress, output records and dead letters, is saved by a [Commit]. The
// modes differ only in how the two are ordered:
//
//   - at most once: a commit first claims the records, and a run then takes them.
//   - at least once: a run comes first. Its commit writes the outputs, then the offset.
//   - exactly once: the same, but the driver writes both in one transaction.
//
// No transaction is open while a handler runs or a retry waits.
//
// # A record that kills the process
//
// Such a record leaves no error to count, so the evidence must be stored before
// it runs. Doing that for every record would be slow. Instead each commit takes a
// lease: it notes, beside the offset, how far the worker may go before the next
// one. That commit goes out while the lease is still good, so nothing waits for it.
// A worker that leaves in order gives the lease back.
//
// A successor that finds a lease knows that someone died, and within which
// records. It goes through those, up to a limit, carefully: one at a time in the
// whole process, each after a commit that says "I am running this one". If it dies
// again, its own successor knows on which. Enough deaths in a row make the record a
// dead letter.
//
// # Replays
//
// A replay copies a dead letter to a partition that only its own group reads, which the
// machine treats like any other: see [Machine.AssignReplays]. Whoever replays keeps a
// [Progress], and stores it in the transaction that writes the copies. So each letter is
// copied once, and each copy is then processed as the mode promises.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package delivery
