// Package loop is the one goroutine on which a real node's core runs, and the
// clock that goes with it.
//
// A turn has four steps: every event that is waiting, the timers that are due,
// what those put off with Soon, and last the network's writes. The busier the
// node, the more events a turn finds, and the more of them share one disk
// write and one wake-up.
package loop
