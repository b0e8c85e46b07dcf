// Package decompress bounds the memory in which a node decompresses record batches
// for its clients. A few kilobytes of zstd can ask for a window of 128 MiB, so one
// decompressor for each request would let a few clients exhaust the node.
//
// A [Pool] tries work with one of a few ordinary decompressors first. What is too much
// for those waits for the one large decompressor, and so delays no ordinary batch.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package decompress
