// Package segmenttest makes partitions' folders on a simulated disk, so that the
// packages under core/storage can each be tested without a live log.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package segmenttest
