// Package worker is the consumer loop that every team ends up writing: it hands a
// group's records to a function, tries again when that fails, sets aside the
// records that keep failing, and commits in the order that its [Mode] needs.
//
// It uses only Kafka's protocol, so it works with Apache Kafka as with Quipu. Only [Config.Queue] needs Quipu.
//
// Partitions run in parallel, each in order. A record that fails is retried with
// backoff while the other partitions go on. After its last attempt it is written to
// a dead-letter topic, and its partition moves on. So is a record that kills the
// whole process, once it has done so as many times in a row. A dead letter that
// `quipu dlq replay` hands back reaches this group's workers, and no other reader.
//
// With [Config.Queue] the group is a share group. Records then run in parallel within a partition too, in
// any number of workers, and only those of one key wait for each other.
//
// No mode delivers a record exactly once: a process can always die after the
// handler has run and before anyone knows. [ExactlyOnce] makes the records that the
// handler emits count once. For effects elsewhere, see [Dedupe] and [SQL].
//
// # Inside
//
// Every decision (what runs next, when to commit, when to give up) is made by the
// state machine in quipu/core/delivery, which the simulator tests. This package does
// its input and output. session.go has the loop that drives the machine, group.go the
// rebalance callbacks, run.go the calls of the handler, and commit.go the commits.
//
// In a queue the broker decides what runs next. queue.go has the membership, which quipu/net/sharemember
// keeps, and job.go the attempts at one record. runner.go makes an attempt for both kinds of group.
package worker
