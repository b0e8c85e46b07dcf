// Package raftlog is Raft's stable storage: its term and vote, its entries, and a snapshot of what came before them.
//
// All of it is in one file, a sequence of checksummed frames. Each frame is one of Raft's own MsgStorageAppend
// requests, so recovery is replaying them. The log is compacted by writing a new file that starts with a snapshot,
// and renaming it over the old.
//
// # A torn tail is not damage
//
// A power cut may garble frames that were not yet synced. Nobody was told of those, so they are dropped. Dropping
// a frame that had been synced would take back a vote or an acknowledgement. To tell the two apart, each frame
// records how much of the file was synced when it was written, and each fsync is followed by an empty frame.
// Since the file's end may itself be lost, a second file holds the sequence number of the last synced write.
//
//	What Open finds                                             Decision
//	a bad frame, and no later frame says that it was synced     a torn tail: drop it and all after it
//	a bad frame, and a later frame says that it was synced      ErrDamaged
//	a bad first frame (it is synced before the rename)          ErrDamaged
//	valid frames that end before the recovery point             ErrDamaged: cut short, or an older copy
//
// Like every package outside quipu/node, it is there to be read, not imported.
package raftlog
