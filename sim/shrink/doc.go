// Package shrink reduces a plan that breaks a promise to the few faults, clients
// and settings that matter.
//
// [Minimize] is the search, which runs each candidate in the simulator. The ways in
// which a plan can be made simpler are in edits.go.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package shrink
