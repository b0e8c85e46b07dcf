// Package queues checks what the members of a share group saw: each delivery, each acknowledgement
// with its outcome, and at the end the log and the dead letters.
//
// A broker acts at some moment between a request's call and its return. So one operation counts as after
// another only if it was sent after the other's answer came, and a request without an answer
// may have taken effect at any later time, or never.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package queues
