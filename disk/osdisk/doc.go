// Package osdisk is [env.Disk] on the operating system's files.
//
// A job is an opaque function, so nobody can tell beforehand whether it will
// append a hundred bytes or recover a gigabyte. In a fixed pool of workers, a
// few slow fsyncs would take every worker and the appends would queue behind
// them. So every job starts at once, on a new worker if none is idle, and the
// system calls are limited instead, by one semaphore for each kind. The semaphores
// bound the threads that the kernel can block, and a full one delays only calls
// of its own kind.
//
// A node can have more files than the process may keep open: see descriptors.go.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package osdisk
