// Package produce serves the Produce API, which is where a record enters Quipu.
//
// A request goes through four steps, each for all of its partitions:
//
//  1. Off the loop, every batch is checked down to its last record (prepare.go). For a compressed
//     one that waits until its sender is known to be allowed to write, and is a job (inflate.go).
//  2. On the loop, each is checked against its topic's settings. The few that need
//     slow work first, such as another codec, wait for it (admit.go), and so does one
//     whose invalid records are being listed (records.go). Those of a transaction
//     are then checked with its coordinator (transaction.go).
//  3. They are appended, in the buffer that they arrived in. Now the connection's
//     next produce may start (produce.go).
//  4. The reply leaves when each has been written or, for acks=all, committed.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package produce
