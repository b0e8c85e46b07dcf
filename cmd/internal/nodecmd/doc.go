// Package nodecmd is `quipu node`: list, drain and remove.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package nodecmd
