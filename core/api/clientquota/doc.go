// Package clientquota holds clients to their quotas, as Kafka's ClientQuotaManager does. Package quota says
// which applies, and package wire makes connections wait. Followers use the peer port, and never come here.
//
// Whatever shares a quota shares a token bucket (bucket.go), which is kept as the time until which its use is
// paid for. Each connection has a meter (meter.go), which adds its requests to their buckets and keeps its
// throttle time: how far ahead of the clock they have taken a bucket.
//
// Kafka instead divides what was used by the time of its samples, and takes that to be ten seconds at least. So
// a client that has just come runs free until it has had ten seconds' worth, and what it owes is forgotten
// with the samples. Here a client saves up for a burst as large, but only by having used less than its quota.
//
// A throttle time alone would not stop a client that opens another connection, so:
//
//   - A Produce also waits for what is owed before it, on any connection.
//   - The first Fetch on a connection is answered without records while anything is owed. Later ones have
//     waited out a throttle time, and get one batch at least, so no consumer is stuck.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package clientquota
