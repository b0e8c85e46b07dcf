// Package client holds what the commands that talk to a cluster have in common:
// their flags, the first contact, places in a log, and printing.
//
// The commands are ordinary Kafka clients, on franz-go. They use nothing that is
// peculiar to Quipu, so they work against any broker that speaks the protocol.
//
// A client library is built to wait out an outage, but a person at a terminal
// wants to hear that the address is wrong. So [Options.Connect] first makes sure
// that some broker answers, and only then hands over a client that retries.
//
// Names and records come from other people. Whatever is printed for a person
// goes through [Safe], so that it cannot drive their terminal.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package client
