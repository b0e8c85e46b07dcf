// Package peek reads part of a partition with one Fetch request, as a client of
// any broker. The worker and the commands share it.
//
// A consumer steps over aborted records, emptied batches and deleted segments, but
// does not say that it has. From outside, a partition whose tail is all of those
// looks like one that is slow. A peek tells them apart.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package peek
