// Package answers judges what brokers tell clients while faults go on.
//
// An answer reflects some moment between the sending of its request and its own arrival. So the
// checker looks at the node at both ends of that time. What cannot have changed in between must be
// told exactly, and what only grows must lie between the two. Records and offsets are compared with
// the committed log that package replicas keeps from the files.
//
// Nothing is judged of a partition that has been allowed to lose records, since its committed log
// then started again, nor at a replica whose files a fault has damaged.
//
// Error codes, limits and the time that answers take can be known only without faults: see quipu/sim/conformance.
package answers
