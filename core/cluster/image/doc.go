// Package image is the cluster's state, and the one function that changes it.
//
// Every node holds an [Image], and feeds it the same [Record] values in the same
// order. [Image.Apply] does all the checking and all the choosing: whether a
// name is free, where replicas go, who leads next. So two records in flight
// cannot collide, and a record says what happened ("node 2 fell silent"), not
// what follows from it. Fencing a node is one small record, however many
// partitions it led. The price is that a record's meaning is fixed for good: a
// release that wants to choose differently needs a new record or a new field.
//
// # Who may lead
//
// A partition sorts its replicas by how far they can be trusted.
//
//   - The ISR. Each member is alive and has every committed record.
//   - Eligible. These left an ISR that was then under its minimum. The high
//     watermark has stood still since, so they too have every committed record.
//     A crash does not change that, but one that has restarted is checked first.
//   - All others. They fell behind, or their folders have lost something.
//
// An election takes the first list that is not empty. From the last it takes
// nobody until every replica has reported what its log holds, and then the best.
// The rules are in election.go, and are worth reading first. compare.go compares
// the logs, and initial.go has the rules of the first feature level.
//
// # Moves
//
// A partition changes nodes by gaining the new replicas, waiting until they are in
// the ISR, and then losing the old. No record asks for that last step: every change
// to a partition looks whether its [Move] can end (moves.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package image
