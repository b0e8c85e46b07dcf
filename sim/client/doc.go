// Package client is a small Kafka client for the simulator.
//
// A real client library cannot run there: it starts goroutines and reads the
// clock. This one speaks the same bytes, through kmsg, and does what real ones
// do when things go wrong. It gives up a connection whose answer is late, asks
// any broker where the leader is now, and sends the batch again while the first
// attempt may still be on its way. Most of what a broker must get right is only
// put to the test by such retries.
//
// A [Client] belongs to one task, whose code is straight-line: Ask sends a
// request and waits. Under it each connection has a task of its own that reads
// the answers, so that [Producer] and [Consumer] can have many requests in
// flight. A client's [Versions] are drawn from its seed, and its [Cluster] is what
// it has heard of leaders and coordinators. [Admin] and [Offsets] hold the
// requests that need no state of their own.
//
// Nothing here judges the broker, except that an answer which no client could
// make sense of is reported through [Options].Complain.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package client
