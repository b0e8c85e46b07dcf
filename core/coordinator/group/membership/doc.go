// Package membership is what the two group protocols have in common: the
// interface through which the coordinator sees either, the stored header, and
// the deadlines that find dead members.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package membership
