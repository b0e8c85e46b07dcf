// Package linearize runs porcupine, the linearizability checker, for the other checkers.
//
// A history is linearizable if each operation can be given an instant between its
// call and its return, so that the operations in that order are legal for a
// sequential model. The search for such an order can take exponential time.
// Porcupine's own limit on it is a timeout, which would let one seed pass on a fast
// machine and stay undecided on a slow one. [Check] counts the model's steps instead.
package linearize
