// Package image is the cluster's metadata, and the one function that changes it.
//
// Every node holds an [Image], and applies the same [Record] values to it in the same order. [Image.Apply]
// does all the validating and all the deciding: whether a name is free, where replicas go, who leads next.
//
// KRaft (KIP-631) divides the work differently: its active controller decides, and logs the results, one record
// for each partition that changes. Here a record logs the cause ("node 2 is fenced"), and every node derives the
// results. So two records in flight cannot conflict, the controller has no uncommitted state to roll back, and
// fencing a node is one small record however many partitions it led. The price is that a record's meaning is
// fixed for good: to decide differently, a release needs a new record, field or feature level.
//
// # Leader election
//
// A partition sorts its replicas by what is known of their logs (KIP-966).
//
//   - The ISR. Each member is available, and has every record below the high watermark.
//   - The ELR, or eligible leader replicas. These left an ISR that was then under its minimum. The high watermark
//     has not advanced since, so they too have every record below it. A crash does not change that, but after
//     a restart a member's log is first compared with the others.
//   - All other replicas. They fell behind, or have lost data.
//
// An election chooses from the first of these that is not empty. Choosing from the last is an election of last
// resort: it waits until every replica has reported its log, takes the best, and counts as possible loss. An
// unclean election is one that does not wait.
//
// # Reading order
//
//   - image.go and apply.go: the state, and the records.
//   - change.go: the steps that every change to a partition goes through. invariants.go checks the result.
//   - election.go: the ELR, and who leads. compare.go has the elections that compare logs, and initial.go
//     those of the first feature level.
//   - registration.go, isr.go and failure.go: what registering, fencing, AlterPartition and a disk error do.
//   - topics.go, placement.go and reassignment.go: where replicas go.
//   - voters.go, internal.go and recover.go: who votes, the replicas that follow from that, and the loss of a majority.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package image
