// Package workload gives simulated clients something to do, and records their
// history for the checkers in package invariants.
//
// A [Plan] is plain data: topics, and clients of several kinds, each on a host of
// its own. kinds.go lists the kinds. Each has a file that says how it is generated from
// a seed and what it does. Any client can be left out of a plan and the rest still
// run, which is how a failing plan shrinks.
//
// A [Run] has three stages. The clients work until [Run.Finish], while the simulator
// injects faults. They then complete what they have in flight, drain their input, and
// stop. Last comes the final read of every partition, from its log start offset to its
// latest offset: a record that nobody looks for cannot be found lost.
//
// Each record's value is unique, so a read can be traced to its write.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package workload
