// Package node runs a Quipu broker on real sockets and files, inside the
// calling process. It is what `quipu serve` is made of.
//
//	err := node.Run(ctx, node.Config{Data: "quipu-data", Listen: "127.0.0.1:9092"})
//
// Nothing here decides anything about records. The package builds the world
// that the broker lives in (an event loop with a clock, a network and a disk),
// starts the broker on that loop, and takes the world down when it has stopped.
package node
