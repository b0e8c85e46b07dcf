// Package fetch serves the Fetch API, which is where records leave Quipu.
//
// Every request is a delayed fetch (delayed.go). It reads each of its partitions in turn.
// If that gives less than fetch.min.bytes, it waits until a high watermark advances or
// its time is up, and tries again. The response holds no records, only sections of
// log files, which the network sends straight from the page cache (encode.go).
//
// A consumer of a thousand quiet partitions would name them all in every request,
// and get them all in every response. With a fetch session (KIP-227, session.go) both
// name only what has changed. Each partition of a session watches its replica, and puts
// itself on a short list when that changes, so a fetch costs what has changed and no more.
// A request without a session gets one that lasts for just that request.
//
// A leader may answer a consumer that gives its rack with a follower to read from (KIP-392, rack.go).
//
// Followers do not use this API: see package replicafetch.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package fetch
