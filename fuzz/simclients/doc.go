// Package simclients tries sarama and kafka-go in quipu/node/simtest, to keep true what docs/testing.md says
// of them. Its tests need the tag interop, so that `make test` does not compile those libraries.
package simclients
