// Package history checks what clients saw of one partition.
//
// A [Partition] is a history in Jepsen's sense: every write, fetch and request for
// the latest offset, with its call time, its return time and its result. Every
// message is unique, so a record that is read can be traced to its write. The
// history ends with a read of the whole log, since a write that nobody looks for
// cannot be found lost.
//
// [Partition.Check] works in two stages. It first puts all reads together into one
// log, and checks its contents (contents.go): no offset has two values, and no write
// is lost, duplicated, reordered or invented. That settles which record is at which
// offset, so what is left for porcupine is time, with a model whose whole state is
// one number (model.go). A model that held the log itself would make the search far
// too slow for histories of this length.
//
// The other checkers of histories build on the types here.
package history
