// Package recovercmd is `quipu recover`. It locks the folders, shows what package recovery has worked out, and asks.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package recovercmd
