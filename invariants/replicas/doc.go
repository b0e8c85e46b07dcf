// Package replicas checks a cluster from the inside, all through a simulated run.
//
// A client's history shows a lost record only if the replica that lacks it is later
// elected, and somebody then reads. This checker does not wait for that. It is told what
// each node believes after every event, and compares that with the bytes on all disks,
// so it fails in the step in which an electable replica first lacks a record.
//
// Its model of a partition is the committed log: every batch that has ever been below any
// replica's high watermark. In this package "committed" always means that. Retention and
// compaction never shorten the model, so it also shows whether they removed too much.
//
// Faults complicate this in two ways. The metadata cannot know of a damaged replica at
// once, so the checker excuses that replica until the cluster has had the chance to find
// out. And if faults leave no complete copy, an election may lose records provided that it
// reports so. The model then starts again from the new leader's log.
//
//	state.go         the input: what nodes believe
//	checker.go       the Checker, and its state for each partition and replica
//	metadata.go      checks of each change of the metadata
//	replication.go   checks of leaders, high watermarks and electable replicas
//	committed.go     the model
//	producers.go     sequence numbers and the last stable offset
//	cleanup.go       compaction and retention
//	damage.go        faults: which the cluster must survive, and what they excuse
//	loss.go          elections that may lose records
package replicas
