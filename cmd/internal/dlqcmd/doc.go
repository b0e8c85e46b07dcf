// Package dlqcmd is `quipu dlq`: it lists dead-letter topics, shows their letters,
// and replays them to where they came from.
//
// A replay sends each letter once, whatever interrupts it. It writes the records and
// its own progress in one transaction, so readers of committed records see both or
// neither. Its transactional id is fixed by the topic's name, so a later replay
// fences an earlier one, and aborts what that left open, before it reads the progress.
//
// The progress is a record in a compacted topic and not a group's offset. The offsets
// of a group without members expire, perhaps before the letters do, and then those
// would be replayed again.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package dlqcmd
