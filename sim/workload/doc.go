// Package workload gives simulated clients something to do, and keeps what they
// were told for the checkers.
//
// A [Plan] is plain data: topics, and clients of several kinds, each on a host of
// its own. Every kind has a file here that says how it is drawn from a seed and
// what it does. Any client can be left out of a plan and the rest still run,
// which is how a failing plan shrinks.
//
// A [Run] has three stages. The clients work until [Run.Finish]. They then settle
// what they have in flight, and stop. Last, one reader goes through every
// partition from its start to its latest offset: a record that nobody looks for
// cannot be found missing.
//
// Each record's value is unique, so a read can be traced to its write.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package workload
