// Package interop tests Quipu with the clients and tools that people already use.
// Its tests have the build tag interop; `make interop` installs what they need
// and runs them.
//
// Each client library is wrapped in a small program, under clients/. They all take
// the same calls, so that one Go test can put every library through the same story:
//
//	produce BROKERS TOPIC
//
// writes each line of standard input as a record's key and value, with acks=all.
// Those that take part in failover tests also print each outcome as it comes, as
// "LINE PARTITION OFFSET" or "LINE failed REASON".
//
//	consume BROKERS TOPIC GROUP PROTOCOL
//
// joins a group with the classic or the consumer protocol, starts at its commit or
// else the earliest offset, prints "PARTITION OFFSET KEY VALUE" for each record,
// and commits as it goes. At SIGTERM it leaves the group and exits with 0.
//
//	pipeline BROKERS SOURCE SINK GROUP WORKER
//
// copies records from one topic to another in transactions that also commit the
// group's offsets. It prints "open" before each commit and "committed" after it.
//
//	dump BROKERS TOPIC,... GROUP,...
//
// is librdkafka's alone. It prints each partition's watermarks, the groups' commits and the committed records.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package interop
