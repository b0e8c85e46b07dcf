// Package assert stops a node whose own state has become impossible, before it
// can write something wrong. The checks run in production too.
//
// An invariant is written on the type that holds it, and checked where that state
// changes. What comes from a client, a peer or a disk is input, and gets an error instead.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package assert

import "fmt"

// Failf panics, and names the invariant that is broken. The caller tests the
// condition itself, so that the arguments cost nothing while it holds.
func Failf(format string, args ...any) {
	panic("broken invariant: " + fmt.Sprintf(format, args...))
}
