// Package loop runs a real node's core, one event at a time, and is the clock
// that goes with it.
//
// A turn has four steps: every event that is waiting, the timers that are due,
// what those put off with Soon, and last the network's writes. The busier the
// node, the more events a turn finds, and the more of them share one disk
// write and one wake-up.
//
// Waking a thread costs more than a small write does. So a turn's short jobs run
// as one (shortjobs.go), and a goroutine that has nothing left to do for the loop
// gives it up and runs a job itself (idlejobs.go).
package loop
