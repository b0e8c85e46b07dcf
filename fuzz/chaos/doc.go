// Package chaos does to real processes what the simulator does to simulated ones,
// and hands what the clients saw to the same judges, in quipu/invariants.
//
// The nodes are `quipu serve`, the clients are franz-go, and the faults are SIGKILL,
// SIGSTOP, links that are cut and power cuts. Every connection passes through a gate in
// the test's process, so cutting a link needs no privileges. A power cut does: each node
// then has a file system of its own on a loop device.
//
// A seed fixes a round's cluster and faults, but not the kernel's scheduling. So a
// seed that has failed is likelier than another to fail again, and no more.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package chaos
