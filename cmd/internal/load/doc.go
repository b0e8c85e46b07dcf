// Package load puts measured work on any cluster that speaks Kafka's protocol.
//
// The load usually shares its cores with the brokers, and a client library
// spends more on a request than a broker does. So the workloads that count
// requests send frames that were built beforehand, over bare sockets. Those that
// stand for an application use franz-go. A figure counts only if the work was
// really done: each round ends by reading back all that was acknowledged, from
// the offsets that the acknowledgements named.
//
// A workload is a row in [Workloads]: a function that prepares what it needs on
// a fresh topic, and wraps each part that is to be timed in a call of measure.
// A [Probe] and a [Population] are for callers that also start and kill the brokers.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package load
