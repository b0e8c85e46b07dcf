// Package plan holds all that decides a simulated run, as plain data: the cluster's
// shape and settings, the clients' work, and a list of faults. It runs nothing.
//
// A [Fault] names its target by role ("the leader of partition 2"), and may wait
// for a mark in core ("a leader proposes a larger ISR"). So a [Plan] keeps its
// meaning when a change to the broker shifts the timing.
//
// A plan can be saved as text that people read and edit (file.go). The syntax is
// in docs/debugging.md.
//
// [Generate] expands a seed into a plan, by swarm testing: each seed turns whole
// kinds of fault on or off and picks extreme settings, since a run that has a little
// of everything seldom has enough of any one thing. A seed has a focus
// (generate_focus.go), and its faults come in episodes (episodes.go). Any change to
// the order of the draws gives every seed another plan, and calls for "make sim-seeds".
//
// Like every package outside quipu/node, it is there to be read, not imported.
package plan
