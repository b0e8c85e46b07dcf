// Package invariants judges a run. It takes plain data, what clients were told
// and what replicas held, and names the first promise that was broken.
//
// It imports nothing from the broker. A checker that shared the broker's
// arithmetic would share its mistakes. For the same reason each checker has
// tests that feed it a wrong run, and see it fail.
//
// The data may come from the simulator or from real processes. Times need only
// be from one clock.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package invariants
