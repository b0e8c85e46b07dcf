// Package core is the broker: everything that decides something, and nothing that
// touches the world. It starts no goroutine and reads no clock of its own. Given
// the same events from its [env.Env], it does the same things, on sockets and
// files as in the simulator.
//
// This package only wires the parts together. broker.go starts and stops them in
// order, handlers.go joins them, and apis.go says which serves which request, and how
// to add an API. To follow a record, read protocol/wire, api/produce, replication/replica,
// storage/log and api/fetch, in that order; docs/architecture.md names each function on the way.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package core
