// Package mover is what `quipu rebalance` and `quipu node` share. It describes a
// cluster (describe.go), works out where replicas should be (plan.go), and asks for the
// partition reassignments (execute.go, KIP-455). The commands' output calls those moves.
//
// It keeps no state. The cluster carries out a reassignment by itself once it has been
// asked, so a command can be interrupted at any moment, and picks up where the
// cluster is when it is run again.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package mover
