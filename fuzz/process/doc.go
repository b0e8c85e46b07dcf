// Package process tests the built binary from outside: its commands, and its
// promises on real processes that are killed, paused and restarted.
//
// The tests need only Go. With SOAK=1 they run at full size.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package process
