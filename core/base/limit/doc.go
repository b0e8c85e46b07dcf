// Package limit shares out what a node has only so much of. A [Budget] refuses what does not
// fit, and is for the state that clients leave behind. A [Semaphore] makes it wait, and is
// for work that ends by itself. A [Pacer] shares out the loop's time. All belong on the loop.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package limit
