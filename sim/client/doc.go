// Package client is a small Kafka client for the simulator.
//
// A real client library cannot run there: it starts goroutines and reads the
// clock. This one sends the same bytes, through kmsg, and does what real ones do
// when things go wrong. It closes a connection whose response is late, refreshes
// its metadata from any broker, and sends the batch again while the first attempt
// may still be in flight. Most of what a broker must get right is only put to the
// test by such retries.
//
// A [Client] belongs to one simulated task, whose code is straight-line:
// [Client.Request] sends a request and waits. Under it each connection has a task of
// its own that reads the responses, so that many requests can be in flight.
//
//	[Versions]     which version of each API the client speaks, drawn from the seed
//	[Metadata]     the cached leaders and coordinators
//	[Producer]     batches, retries and sequence numbers; [TxnProducer] adds transactions
//	[Consumer]     positions and fetch sessions
//	[Member]       membership of a group, by the classic protocol or by KIP-848
//	[Offsets]      ListOffsets, and a group's committed offsets
//	[Admin]        topics, configs, reassignments and elections
//
// Package workload records the history for the checkers. All that is checked here is
// each response on its own: one that breaks the protocol goes to [Options].OnBadResponse.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package client
