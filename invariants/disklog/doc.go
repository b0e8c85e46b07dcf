// Package disklog reads a replica's segment files, and its node's write-ahead log, for the checkers.
//
// It is a second parser of Kafka's record batch format, written from Kafka's description
// of it, and it decodes records with franz-go. With the broker's own parser a checker would
// misread a file in just the way that the broker had miswritten it.
//
// The checkers look at every disk after almost every event, so a [Reader] and an [Outliner]
// parse each byte only once, unless a file changes other than by growing.
package disklog
