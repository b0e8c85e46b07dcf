// Package processcmd is `quipu process`: quipu/node/worker, with a program as the
// handler, so that any language gets its retries, deduplication and dead letters.
//
// Each attempt is a process group of its own. That keeps Ctrl-C at the terminal
// from failing the attempts that are running, and lets a timeout end all that an
// attempt has started. The price is that nothing would end those groups if the
// worker were killed, while another worker took up the same records. So a second,
// idle process, the sweeper, knows which are running and kills them when the
// worker is gone.
//
// With --stream one process serves every attempt, several at a time. If it ends with more than one
// record unanswered, any of them may be the cause. So none is blamed, and each is sent again with
// nothing beside it. stream.go has that rule, coprocess.go the process, and lines.go the JSON.
//
// The worker knows nothing of ends. --exit-at-end watches the group's committed
// offsets from outside, in the topic and among its replays, and then stops it.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package processcmd
