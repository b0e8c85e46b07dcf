// Package letter makes a share group's dead letters, and writes them to their topic (KIP-1191).
//
// A letter has the headers that a worker's has, so `quipu dlq` and the console take it like any other.
// Unless the group names a topic, it goes to dlq.GROUP. The broker has no rights of its own there: it
// acts with those of the member that last held the record, or rejecting a record would be a way
// to write to a topic without an ACL. A topic that the group names is guarded as in Kafka instead,
// by its prefix and by its errors.deadletterqueue.group.enable.
//
// Each error here is a sentence for an operator, since the record waits until it is mended.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package letter
