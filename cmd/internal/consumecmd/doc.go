// Package consumecmd is `quipu consume`: a topic's records on standard output.
//
// It keeps one number for each partition, its position: every record below it has
// been printed, or was never meant to be. A position moves only after the write
// to standard output has returned. Both hard parts follow from that number.
//
// A group commits positions. So a closed pipe, --count or Ctrl-C commits what
// was printed, never what was only fetched.
//
// --exit-at-end and --until stop when each position has reached its partition's end,
// which bounds.go finds. To wait for the record just below that end would often be to
// wait for ever: the offset may hold a transaction's marker or an aborted record,
// or compaction or retention may have taken it. See gaps.go.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package consumecmd
