// Package timetext reads times and lengths of time as people write them, for the commands and the console.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package timetext
