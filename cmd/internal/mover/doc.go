// Package mover is what `quipu rebalance` and `quipu node` share. It looks at a
// cluster (survey.go), works out where replicas should be (plan.go), and sees the
// moves through (carry.go).
//
// It keeps no state. The cluster carries out a move by itself once it has been
// asked, so a command can be interrupted at any moment, and picks up where the
// cluster is when it is run again.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package mover
