// Package produce serves the Produce API, which is where a record enters Quipu.
//
// Off the loop, [Prepare] checks every uncompressed batch down to its last record
// (prepare.go). The rest of the path is produce.go, from top to bottom. Each step
// is for all of the request's partitions:
//
//  1. Compressed batches are checked in a job, once the sender is known to be allowed to write.
//  2. Each batch finds its leader, and is checked against its topic's settings.
//  3. Slow work that few requests need is done: recompressing, or listing invalid records.
//  4. Transactional batches are verified with their coordinator.
//  5. The batches are appended, in the buffer that they arrived in. Now the
//     connection's next produce may start.
//  6. The response leaves when each is written or, for acks=all, below the high watermark.
//
// The other files hold what those steps call. A retry is told from a new batch in
// [replica.Leader.Append]. InitProducerId is here too (producerid.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package produce
