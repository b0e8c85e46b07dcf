// Package scenario holds the stories that are played with more than one client.
//
// A story is written once against a small interface, such as [Producer]. The
// tests in fuzz/process play it with franz-go and need only Go; those in
// fuzz/interop play it with clients in other languages, as separate processes.
//
// The records are the numbers 0, 1, 2... in the order of sending, so that what
// is lost, doubled or out of order shows without any bookkeeping in the client.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package scenario
