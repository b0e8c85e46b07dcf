// Package simcmd is the command "quipu sim".
//
// Like every package outside quipu/node, it is there to be read, not imported.
package simcmd
