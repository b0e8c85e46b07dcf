// Package simdisk is a disk in memory that keeps only the promises of [env.FS],
// and breaks every other expectation when it can.
//
// Each file and folder exists twice: as processes see it, and as it would be
// found after a power cut. A write changes the first and joins a list of pending
// changes; a sync moves that list into the second. A power cut keeps a random
// part of every list: whole writes, a prefix, or scattered sectors with holes
// between them. Names are treated alike, so a file whose bytes were synced can
// still vanish if its folder was not. A rename is kept or lost as a whole.
//
// The disk has no clock. Whoever mounts it passes a function that is called
// before each operation, and the simulator uses that to put a job to sleep. With
// no such function the disk is an ordinary synchronous file system for tests.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package simdisk
