// Package groups checks the history of one consumer group, under the classic
// protocol or that of KIP-848.
//
// Of its members it checks that a partition has one owner in a generation or epoch,
// and that a zombie cannot commit (groups.go). Of its committed offsets it checks
// that each is a linearizable register (offsets.go). From those two follow at-least-once
// and at-most-once processing, which are checked as well, from what the members processed.
package groups
