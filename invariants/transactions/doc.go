// Package transactions checks the transactions of a run (KIP-98) against the final
// contents of their partitions.
//
// Whether a record is committed is worked out from the transaction markers in the log
// ([ReadMarkers]), never from a broker's list of aborted transactions, which is one of
// the things being checked. Each transaction must then be atomic, end as its producer
// was told, and be visible to read_committed readers only if committed.
//
// Two workloads add a check of their own. In Jepsen's bank workload each transaction
// moves money between accounts, so the total must stay the same. In a [Pipeline], which
// consumes, transforms and produces, each input must have exactly one output.
//
// Isolation is not promised: a reader may see a transaction in one partition before it
// can in another.
package transactions
