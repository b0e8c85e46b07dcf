// Package imports is what a broker and an importer agree on: how the records of another cluster get into a
// partition with their offsets. The broker's side is package importer; quipu mirror and quipu restore are the other.
//
// An import is a Produce request with a tagged field (wire.go). For each partition it carries a [Chunk]: the committed
// records between two positions of the source. The leader appends a chunk only if its log ends where the chunk begins, and
// always answers with where the log ends. So a retry, or a second importer, can neither repeat a record nor leave
// one out, and an importer needs no state of its own: it asks the copy where to go on.
//
// A position is an offset and the source's leader epoch there. With it an importer can ask the source whether
// its log still is the one that was copied (KIP-320). Each imported batch keeps that epoch in its header.
//
// Everything here is pure, so the simulator's importers run the same code as the commands.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package imports
