// Package duration reads the lengths of time that commands take: Go's, and days.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package duration
