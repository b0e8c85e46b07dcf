// Package simtest runs your own Go code, with a real client library, against a
// simulated Quipu cluster in virtual time, while seeded faults strike.
//
//	simtest.Explore(t, 40, func(t *testing.T, c *simtest.Cluster) { // 40 seeds, three nodes
//		c.CreateTopic("orders", 1)
//		client, _ := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial))
//		defer client.Close()
//		// ... work, while faults strike ...
//		c.Heal() // the faults end; now check the result
//	})
//
// With franz-go or quipu/node/worker, run it with `go test -tags synctests`. The
// manual is docs/testing.md.
//
// # Design
//
// Each seed runs in a [testing/synctest] bubble, whose clock advances only while all
// its goroutines wait. One of them drives the simulated world, with the real brokers in
// it, and sleeps in the bubble's time until the world's next event (loop.go). The
// program's connections are queues into and out of that world (conn.go).
//
// Requests and replies are decoded as they pass (traffic.go), so a fault can strike
// at the moment that hurts an application: just after a write has counted, or just
// before a commit. Which write or commit that is depends on the seed and on how many
// came before it, and not on the time (faults.go). Go still orders the program's
// goroutines, so two runs of a seed differ in their timing, and a schedule that went
// by the clock alone would miss its moment in the second.
//
// A goroutine that waits for anything outside the bubble stops its clock for good, and
// cannot be ended. So the test's own goroutine stays outside, watches the clock, and
// abandons a bubble that is stuck, with a sentence that names the cause (stuck.go).
package simtest
