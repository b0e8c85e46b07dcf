// Package logstate is what a log's batches add up to: the next offset, where each
// leader epoch begins (Kafka's leader epoch cache, KIP-101), and the producer state.
//
// All of it follows from the batches' headers, in order. So a leader, a follower
// and recovery reach the same [State] with no message between them. A [Snapshot]
// saves reading the batches before it, and stands in for those that retention has
// deleted. The package does no I/O and reads no clock.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package logstate
