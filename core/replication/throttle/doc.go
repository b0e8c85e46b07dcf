// Package throttle limits the bytes a second that a node sends or receives for
// replicas that are far behind (KIP-73). Package replica decides which those are.
//
// The size of a fetch is known only afterwards. So bytes are reserved in advance as a
// debt, the reservation is corrected later, and no more go until time has paid the debt.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package throttle
