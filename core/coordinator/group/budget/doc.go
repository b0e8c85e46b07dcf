// Package budget bounds what all of a node's groups take together: memory, and
// time on the loop. Limits on one member or one group cannot do that, since a
// client may make as many groups as it likes.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package budget
