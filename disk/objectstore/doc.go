// Package objectstore keeps named objects in a folder or in an S3 bucket.
//
// It asks little of a store: an object is written once, whole or not at all, and from then on can be
// listed and read. Nothing is renamed, appended to or written under a condition, since S3's imitations differ in those.
// So callers that must not collide choose names that differ.
//
// Every call has a deadline of its own. A store that hangs gives an error, and never holds its caller for good.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package objectstore
