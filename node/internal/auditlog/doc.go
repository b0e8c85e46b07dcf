// Package auditlog writes a node's audit log, a file with one JSON object on each line.
//
// Record only counts and queues, so a slow disk holds up no request. A goroutine encodes the
// events, writes and syncs them, and keeps them while the file cannot be written.
//
// A flood must neither fill the disk nor push the lines that matter out of the files that are
// kept. So each source has a number of lines in each window (limit.go), except for the changes
// that were made. Whatever is left out is counted, and the count is itself a line.
package auditlog
