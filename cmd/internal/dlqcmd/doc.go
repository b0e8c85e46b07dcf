// Package dlqcmd is `quipu dlq`: it lists dead-letter topics, shows their letters, and
// replays or discards them. quipu/net/deadletter says how a replay reaches only its own group.
//
// Each letter is settled once, whatever interrupts the command. It writes the replays and
// its own progress in one transaction, so readers of committed records see both or
// neither. Its transactional id is fixed by the topic's name, so a later command
// fences an earlier one, and aborts what that left open, before it reads the progress.
// Only then are the settled letters deleted, up to the oldest record that still waits.
//
// The progress is in a compacted topic and not a group's offset. The offsets of a group
// without members expire, and then letters would be replayed again.
//
// A letter that is handed to its group still counts as waiting until a worker has taken it.
// By then only its copy in the replay topic may be left, so every command looks there too.
// A share group has taken the replays below its start offset there (share.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package dlqcmd
