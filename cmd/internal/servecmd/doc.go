// Package servecmd is `quipu serve` and `quipu cluster`. It turns flags, a
// properties file, variables and signals into a call of [node.Run].
//
// Like every package outside quipu/node, it is there to be read, not imported.
package servecmd
