// Package raftlog keeps Raft's memory on disk: its term and vote, its entries,
// and a snapshot of what came before them.
//
// All of it is in one file, a run of checksummed frames. Each frame is one of
// Raft's own requests to storage, so reading the file back is doing them again.
// The file is kept short by writing a new one that starts with a snapshot, and
// renaming it over the old.
//
// # A torn tail is not damage
//
// A power cut may garble frames that were not yet synced. Nobody was told of
// those, so they are dropped. A garbled frame that had been synced is another
// matter: dropping it would take back a vote or an acknowledgement. To tell the
// two apart, each frame says how much of the file was synced when it was
// written, and each sync is followed by an empty frame that says so. A bad frame
// is damage if any later one vouches for it. And since the file's end may itself be
// lost, the number of its last synced write is kept in a second file (point.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package raftlog
