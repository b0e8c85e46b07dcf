// Package simnet is a network in memory that behaves like TCP over unreliable links.
//
// A connection is two endpoints. What a process writes in one turn of its loop
// becomes a packet, and an endpoint's packets arrive in order, each after a
// random delay. Nothing is ever lost from the middle of a stream: a cut link
// holds packets back until it is restored, as retransmission would, and a broken
// connection loses only a tail. Opening and closing are packets too, so they
// meet the same faults. A request can therefore arrive long after its sender
// has given up and retried elsewhere, which is where many real bugs live.
//
// The network also catches misuse. A file section is read only when the
// receiver takes it, a released frame is overwritten, and a second release
// panics.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package simnet
