// Package producecmd is `quipu produce`: a record for each line of standard input.
//
// A feeder joins three parts. A lineReader cuts the input into lines, a format
// makes a record of each, and a sender hands records to franz-go, which batches
// them, and counts the acknowledgements.
//
// The promise is that status 0 means every line was written. So the first line
// that cannot be stops the command, and the error names that line and says how
// many were written. A line that is refused here (too long, no key, bad JSON) is
// a clean cut: all before it are written and none after it.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package producecmd
