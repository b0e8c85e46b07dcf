// Package world is the deterministic environment in which simulated brokers run:
// one thread, one queue of events, and a clock that jumps from each event to
// the next.
//
// A [Machine] has a disk and a place on the network, and boots processes. A
// process is an event loop like the real one. Events wait in its inbox, a turn
// takes all of them, then the functions put off with Soon, and only then do its
// writes leave. A turn takes a little time, in which more events pile up, so
// batching happens here for the same reason as on a real machine.
//
// Disk jobs and clients ([Task]) are straight-line code on coroutines. Control
// passes to a coroutine and back by hand, never through Go's scheduler, so the
// order of everything is the queue's. A job sleeps before each file operation:
// that is where other jobs get ahead of it, and where a crash finds it.
//
// All chance comes from the seed, through named streams. Each link, disk and
// client has its own, so a change to one does not reshuffle the others.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package world
