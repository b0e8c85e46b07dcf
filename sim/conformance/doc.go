// Package conformance holds a cluster without faults to an exact model of Kafka's protocol.
//
// Under faults almost any request may fail and any answer may be late or stale, so a checker
// there can say little about error codes, limits or time. Here one client has a cluster to
// itself, on fast hardware, and sends one request at a time, valid or not, at a random version.
// It therefore knows every field of the answer, and that the answer is due within [Prompt].
//
// A cluster has one subject, such as a log or the ACLs. A subject is a model and a list of steps,
// which the run takes in a random order. Some steps restart the nodes or cut their power just
// after an acknowledgement, and the model then goes on as it was: that is how a change that
// is reported as done is held to be durable.
//
// The models follow Kafka's documentation and Quipu's manual, and share no logic with the
// broker. Batches are built and read with franz-go. A broker's insides are looked at only to
// learn what no model can know, such as where a replica was placed, and when the cluster has settled.
//
// What a node says of itself, in its metrics and its log, is held to what the client has done (audit.go, messages.go).
//
// To add an API, list its versions in versions.go, its ACLs in authorization.go, and give a subject a step for it.
package conformance
