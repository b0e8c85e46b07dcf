// Package rebalancecmd is `quipu rebalance`. Package mover does the work.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package rebalancecmd
