// Package visibility says which topics a member's pattern may match: those that
// its client may describe. Any other would be assigned to a member that cannot
// read it, and kept from one that can.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package visibility
