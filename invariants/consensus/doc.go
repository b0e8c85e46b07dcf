// Package consensus watches Raft from the outside: the messages that each node sends,
// and the bytes of its Raft log that would survive a power cut at that moment.
//
// Raft's library is trusted to decide correctly, but it counts on its host to store a vote
// or an entry before the message that tells of it leaves. A host that does not is unsafe only
// if the power then fails within a millisecond, and an election goes a certain way, which
// few runs would show. Here the first such message is a violation.
//
//	checker.go   the promises, checked at each message and each applied entry
//	log.go       a second reader of the Raft log's file
//
// Like every package outside quipu/node, it is there to be read, not imported.
package consensus
