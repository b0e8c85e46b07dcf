// Package learncmd is the command "quipu learn".
//
// Like every package outside quipu/node, it is there to be read, not imported.
package learncmd
