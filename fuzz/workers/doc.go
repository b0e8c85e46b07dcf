// Package workers tests quipu/node/worker, `quipu process` and `quipu dlq` on real
// processes.
//
// The worker claims to use nothing but Kafka's protocol. So its tests are stories
// that take any cluster: `go test` tells them to Quipu, and `make interop-worker`
// tells the same ones to Apache Kafka.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package workers
