// Package exit decides how a command ends: status 0 when it did its job, 1 with
// one line on standard error when it could not, and 2 when it was called wrongly.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package exit
