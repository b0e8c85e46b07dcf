// Package replicafetch is the two messages with which followers copy their leaders, over
// the peer port. They do the job of Kafka's Fetch API between brokers, and differ from it:
//
//   - A [Request] has no time limit. It stays with the leader until there is something
//     to say, so an idle partition sends nothing.
//   - Each partition is answered by itself, so one partition's records travel while
//     another's are being written. Messages only bundle whatever is ready.
//   - A request never gets an error. One that names another leader epoch than the leader's
//     just waits, since whichever node is behind will soon apply the other's metadata.
//
// Fields are encoded by position, so a new one can only be added at the end.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package replicafetch
