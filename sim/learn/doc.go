// Package learn plays lessons: short scripts that put real brokers in a simulated
// world, do one thing to them at a time, and draw what comes of it.
//
// A script holds prose and actions, and no results. [Parse] checks all of it and
// turns each line into a function (script.go; the verbs are in verbs.go).
// [Script.Play] calls those in turn. After each action it lets the cluster come to
// rest, reads every replica's files, and tells what has changed since the last
// snapshot (changes.go). So a transcript says that a follower truncated its log
// only because the records have gone from that follower's disk.
//
// Telling changes between two moments of rest, rather than events as they come,
// also keeps chance out of a transcript. The order in which two followers answer
// teaches nothing, and does not show. A test plays each lesson under several seeds
// to hold it to that.
//
// Prose that interprets a result stands under a condition, such as "if lost:", and
// is left out when a changed script gives another result. An "expect" asks about the
// same facts, and fails the play (facts.go).
//
// A play can also end in a [Picture] of the scene, with the lines that could come
// next. Package playground makes a web page of that.
//
// To teach scripts a new kind of client, add its verbs to the table in verbs.go and its
// facts with newFact, and hand it to addClient. It then takes part in whatever it has
// a method for: narrateChanges, outcome, positionRows, picture and coordinatorKey.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package learn
